#!/usr/bin/env python3
"""How often `align` doubts a right transcript, and how often one of another recording of like length."""

import argparse
import random
from pathlib import Path

from sparse_dropout import Error
from sparse_dropout.core.files import read_table
from sparse_dropout.recognizer import Audio, Recognizer

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a network")
    parser.add_argument("data", type=Path, help="a held-out data directory, whose wav.scp lists files")
    parser.add_argument("--count", type=int, default=100, help="of utterances (100)")
    args = parser.parse_args()
    wavs, texts = read_table(args.data / "wav.scp"), read_table(args.data / "text")
    keys = sorted(random.Random(0).sample(list(wavs), min(args.count, len(wavs))), key=lambda key: len(texts[key]))
    right = [(key, texts[key]) for key in keys]
    wrong = [(key, texts[other]) for key, other in zip(keys, keys[1:], strict=False) if texts[other] != texts[key]]
    model = Recognizer(args.model)
    for name, pairs in ("right", right), ("wrong", wrong):
        results = model.align_all([(Audio(wavs[key]), text) for key, text in pairs])
        named = sum(isinstance(result, Error) or result.doubtful for result in results)
        print(f"{named} of {len(pairs)} {name} transcripts are named")
