#!/usr/bin/env python3
"""How near each model's phone boundaries are to TIMIT's own, on the sample's held-out speakers."""

import argparse

import numpy as np

from sparse_dropout.corpora.timit import SAMPLE_SPLIT
from sparse_dropout.corpora.timit_sample import sample_dir
from sparse_dropout.recognizer import Audio, Recognizer


def share_within_20_ms(model, speakers):
    wavs = [wav for speaker in speakers for wav in sorted(sample_dir().glob(f"dr*-{speaker}/s[ix]*.wav"))]
    labels = [[line.split() for line in wav.with_suffix(".phn").read_text().splitlines()] for wav in wavs]
    pairs = [(Audio(wav), " ".join(row[2] for row in rows)) for wav, rows in zip(wavs, labels, strict=True)]
    truth = np.array([int(row[1]) / 16000 for rows in labels for row in rows[:-1]])
    found = [phone.end for each in model.align_all(pairs) for phone in each.phones[:-1]]
    return f"{np.mean(np.abs(found - truth) <= 0.02):.1%} of {len(truth)}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", help="trained by ./run.sh on the sample")
    for name in parser.parse_args().models:
        model = Recognizer(name)
        print(name, *(f"{part}: {share_within_20_ms(model, speakers)}" for part, speakers in SAMPLE_SPLIT.items()))
