import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.errors import Error
from ..core.progress import say
from ..corpora.folder import TEXT, read_transcript
from ..steps.align import Alignment as AlignmentStep
from .common import Invocation, add_code_option, code_of, path, resources
from .recordings import audio_files, keys_of, lasting_objects

if TYPE_CHECKING:
    from ..recognizer import Alignment, Recognizer


def main(invocation: Invocation) -> None:
    about = "Find the times of words and phones, and print them as CTM. Each transcript lies beside its audio."
    parser = invocation.parser(about, "model-dir", "lang", settings=False)
    parser.add_argument(
        "audio", type=path, nargs="+", metavar="<audio or folder>", help="each with a .txt, .lab or .TextGrid"
    )
    parser.add_argument("--phones", action="store_true", help="print the phones, silences included, and not the words")
    parser.add_argument("--textgrids", type=path, metavar="DIR", help="also write a TextGrid of each file here")
    meaning = "align one Kaldi data directory, given in place of the audio, into this alignment directory"
    parser.add_argument("--kaldi", type=path, metavar="ALI_DIR", help=meaning)
    parser.add_argument(
        "--transform-dir", type=path, metavar="DIR", help="with --kaldi: fMLLR transforms for that data"
    )
    add_code_option(parser)
    args = parser.parse_args(invocation.arguments)
    if args.kaldi:
        if len(args.audio) > 1 or args.textgrids or args.phones:
            raise Error("--kaldi takes one data directory, and neither --textgrids nor --phones")
        step = AlignmentStep(
            dir=args.kaldi,
            data=args.audio[0],
            lang=args.lang,
            model=args.model_dir,
            transforms=args.transform_dir,
            code=code_of(args),
        )
        step.run(resources(args))
        return
    from ..recognizer import Recognizer
    from ..recognizer.spans import ctm

    files = audio_files(args.audio)
    grids = _textgrid_paths(files, args.textgrids) if args.textgrids else {}
    with lasting_objects():
        model = Recognizer(args.model_dir, lang=args.lang, code=args.code, resources=resources(args))
    aligned, faults = _align_files(model, files)
    for file, key in zip(files, keys_of(files), strict=True):
        if result := aligned.get(file):
            sys.stdout.writelines(f"{line}\n" for line in ctm(key, result.phones if args.phones else result.words, 4))
            if grids:
                grids[file].parent.mkdir(parents=True, exist_ok=True)
                result.write_textgrid(grids[file])
    for fault in faults:
        say(f"error: {fault}")
    if faults:
        raise Error(f"{len(faults)} of the transcripts could not be aligned")


def _textgrid_paths(files: list[Path], folder: Path) -> dict[Path, Path]:
    """In the same subfolders as the audio. People correct TextGrids by hand, so none is ever replaced."""
    top = os.path.commonpath([os.path.dirname(os.path.abspath(file)) for file in files])
    grids = {file: folder / Path(os.path.relpath(file, top)).with_suffix(".TextGrid") for file in files}
    if taken := next((grid for grid in grids.values() if os.path.lexists(grid)), None):
        raise Error(f"{taken} exists; choose another --textgrids folder, or move it away")
    if len(set(grids.values())) < len(grids):
        raise Error("two recordings differ only in their suffix, and would share a TextGrid; give one of them")
    return grids


def _align_files(model: "Recognizer", files: list[Path]) -> tuple[dict[Path, "Alignment"], list[Error]]:
    """A TextGrid's utterances are aligned one by one, and then joined."""
    from ..recognizer import Alignment, Audio

    utterances, faults = [], []
    for file in dict.fromkeys(files):
        suffixes = (
            form for suffix in TEXT for form in (suffix, suffix.upper(), suffix.replace("textgrid", "TextGrid"))
        )
        beside = (name for suffix in suffixes for name in (file.with_suffix(suffix), Path(f"{file}{suffix}")))
        try:
            if not (text := next((name for name in beside if name.exists()), None)):
                raise Error(f"{file} has no transcript beside it, such as {file.with_suffix('.txt').name}")
            utterances += sorted(read_transcript(file, text), key=lambda each: each.start)
        except Error as error:
            faults.append(error)
    pairs = [(Audio(each.audio, start=each.start, end=each.end), each.text) for each in utterances]
    aligned: dict[Path, Alignment] = {}
    for utterance, result in zip(utterances, model.align_all(pairs), strict=True):
        whole = aligned.get(utterance.audio, Alignment([]))
        if isinstance(result, Error):
            faults.append(result)
        elif whole.phones and result.phones[0].start < whole.phones[-1].end - 0.001:
            faults.append(Error(f"{utterance.name} overlaps the utterance before it; align each speaker's tier apart"))
        else:
            start = result.phones[0].start  # rounding to samples may have taken the utterance before just past it
            words, phones = (
                [*each[:-1], *(replace(s, end=min(s.end, start)) for s in each[-1:])]
                for each in (whole.words, whole.phones)
            )
            aligned[utterance.audio] = Alignment(words + result.words, phones + result.phones)
    return aligned, faults
