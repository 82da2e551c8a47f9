import argparse
import json
import sys
from dataclasses import asdict

from ..core.errors import Error
from ..core.progress import say
from .common import Invocation, add_code_option, path, resources
from .recordings import audio_files, keys_of, lasting_objects


def _weight(text: str) -> float:
    if not 0.1 <= float(text) <= 100:
        raise argparse.ArgumentTypeError("must be from 0.1 to 100")
    return float(text)


def main(invocation: Invocation) -> None:
    parser = invocation.parser("Print the phones or words in audio files.", "model-dir", settings=False)
    meaning = "a graph directory, unless it is the one that the model was tuned with; then files or folders of audio"
    parser.add_argument("audio", type=path, nargs="+", metavar="[<graph-dir>] <audio>", help=meaning)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--ctm", action="store_true", help="a line a word: file, channel, start, duration, word")
    form.add_argument("--json", action="store_true", help="a line of JSON a file, with its words and their times")
    parser.add_argument("--lm-weight", type=_weight, metavar="W", help="(the one that was best on dev)")
    meaning = "the files of each folder are one speaker's, which helps with short files"
    parser.add_argument("--by-speaker", action="store_true", help=meaning)
    add_code_option(parser)
    args = parser.parse_args(invocation.arguments)
    graph = args.audio.pop(0) if len(args.audio) > 1 and (args.audio[0] / "words.txt").exists() else None
    from ..recognizer import Audio, Recognizer
    from ..recognizer.spans import ctm

    files = audio_files(args.audio)
    with lasting_objects():
        model = Recognizer(args.model_dir, graph, lm_weight=args.lm_weight, code=args.code, resources=resources(args))
    recordings = [Audio(file, speaker=str(file.parent) if args.by_speaker else None) for file in files]
    results, failed = model.transcribe_all(recordings, with_times=args.ctm or args.json), 0
    for file, key, result in zip(files, keys_of(files), results, strict=True):
        if isinstance(result, Error):
            say(f"error: {result}")
            failed += 1
        elif args.json:
            print(json.dumps({"file": str(file), "text": result.text, **asdict(result)}, ensure_ascii=False))
        elif args.ctm:
            sys.stdout.writelines(f"{line}\n" for line in ctm(key, result.words))
        else:
            print(key, *(word.text for word in result.words))
    if failed:
        raise Error(f"{failed} of {len(files)} files could not be transcribed")
