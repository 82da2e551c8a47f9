#!/usr/bin/env python3
from pathlib import Path

from sparse_dropout import cli
from sparse_dropout.hybrid import Hybrid
from sparse_dropout.stamps import temporary_work


def main() -> None:
    parser = cli.parser("Print the phones or words in audio files.", "model-dir", "graph-dir", settings=False)
    parser.add_argument("audio", type=Path, nargs="+", metavar="<audio>", help="WAV, FLAC, SPHERE, Ogg or MP3")
    parser.add_argument("--ctm", action="store_true", help="a line a word: file, channel, start, duration, word")
    args = parser.parse_args()
    from sparse_dropout.transcribe import transcribe

    with temporary_work(cli.resources(args)) as work:
        results = transcribe(work, Hybrid(args.model_dir), args.graph_dir, args.audio, args.ctm)
    distinct = len({path.stem for path in args.audio}) == len(args.audio)
    for path, words in zip(args.audio, results, strict=True):
        key = "_".join((path.stem if distinct else str(path)).split())
        if args.ctm:
            for word in words:
                print(f"{key} 1 {word.start:.2f} {word.duration:.2f} {word.text}")
        else:
            print(key, *(word.text for word in words))


if __name__ == "__main__":
    cli.run(main)
