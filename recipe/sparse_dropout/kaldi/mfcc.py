"""MFCCs and CMVN statistics, and finding out which options made a data directory's features."""

import os
from collections.abc import Sequence
from pathlib import Path

from ..errors import Error, some
from ..files import digests, read_table, signature, write_lines, write_table
from ..stamps import Step, Work
from .data import DataDir, shards, write_speakers
from .features import Features, cmvn_command
from .jobs import run, run_all, sh
from .options import Options, number, read_options

IMPORTED, IMPORTED_CONF = "imported.scp", "imported.conf"  # a corpus's own features, and the options that made them
# Dither would make the features depend on how the list is split. Kaldi floors energies, so silence stays finite.
FORCED = "--dither=0", "--allow-downsample=true"
# Kaldi's defaults, for the options that make one kind of MFCC differ much from another.
KIND = {"num-ceps": 13, "num-mel-bins": 23, "sample-frequency": 16000, "frame-shift": 10, "cepstral-lifter": 22}


def conf_of(data: DataDir) -> Path | None:
    """The copy that make_mfcc.sh leaves in a data directory, or else the setup's."""
    conf = (data.path if data.has("conf") or data.has(IMPORTED) else data.root) / "conf/mfcc.conf"
    return conf if conf.exists() else None


def options_of(data: DataDir, dim: int) -> list[str] | None:
    options = read_options(conf) if (conf := conf_of(data)) else None
    return list(options) if options is not None and number(options, "num-ceps", 13) == dim else None


def same_kind(first: Sequence[str], second: Sequence[str]) -> bool:
    def kind(options: Options) -> list[object]:
        energy = not {option.lower() for option in options} & {f"--use-energy={no}" for no in ("false", "f", "0")}
        return [energy, *(number(options, name, value) for name, value in KIND.items())]

    return kind(tuple(first)) == kind(tuple(second))


def command(options: Sequence[str]) -> str:
    return sh("compute-mfcc-feats {}", [*options, *FORCED])


def features_step(data_root: Path, name: str, conf: Path) -> Step:
    """feats.scp and cmvn.scp for data_root/name."""
    home = (data_root / name).absolute()

    def inputs() -> dict[str, object]:
        data = DataDir(home)
        if data.has(IMPORTED):
            source: object = [data.scp(IMPORTED), data.contents(IMPORTED), digests(home, IMPORTED_CONF)]
        else:
            entries = data.scp("wav.scp")
            signatures = [signature(Path(entry)) for entry in entries.values() if os.path.isfile(entry)]
            segments = data.has("segments") and read_table(home / "segments")
            source = [entries, signatures, segments, read_options(conf)]
        return {"audio or MFCC options": source, "speakers": data.utt2spk, "place": str(home)}

    def make(work: Work) -> None:
        data, out = DataDir(home), work.out / name
        (out / "data").mkdir(parents=True)
        if data.has(IMPORTED):
            feats = data.matched(IMPORTED, data.scp(IMPORTED))
            if data.has(IMPORTED_CONF):
                write_lines(out / "conf/mfcc.conf", read_options(home / IMPORTED_CONF))
        else:
            feats = _compute(work, data, read_options(conf), out / "data")
            write_lines(out / "conf/mfcc.conf", read_options(conf))
        draft = work.folder()
        write_speakers(draft, data.utt2spk)
        write_table(draft / "feats.scp", feats)
        usable = {key: feats[key] for key, _ in Features(DataDir(draft, shown=home)).read(work)}
        run(work, f"cmvn_{name}", f"{cmvn_command(draft, usable)} | {indexed(out / 'data', 'cmvn')}")
        for file, table in ("feats.scp", feats), ("cmvn.scp", index(out / "data", ["cmvn"])):
            write_table(out / file, {key: entry.replace(str(out), str(home), 1) for key, entry in table.items()})

    return Step(f"features_{name}", data_root, inputs, make, guest=True)


def indexed(folder: Path, name: str) -> str:
    # Relative names, because "ark,scp:" cannot take a path with a comma.
    return sh("(cd {} && copy-matrix ark:- ark,scp:{}.ark,{}.scp)", folder, name, name)


def index(folder: Path, names: Sequence[str]) -> dict[str, str]:
    table = {key: f"{folder}/{entry}" for name in names for key, entry in read_table(folder / f"{name}.scp").items()}
    for name in names:
        (folder / f"{name}.scp").unlink()
    return table


def _compute(work: Work, data: DataDir, options: Options, target: Path) -> dict[str, str]:
    folder, wavs = work.folder(), data.scp("wav.scp")
    listing = "segments" if data.has("segments") else "wav.scp"
    table = data.matched(listing, read_table(data.path / listing) if data.has("segments") else wavs)
    parts, recordings, scripts = shards(list(table), 100), write_table(folder / "wav.scp", wavs), []
    for job, part in enumerate(parts):
        listed = write_table(folder / str(job), {key: table[key] for key in part})
        source = "extract-segments scp:{1} {0} ark:-" if data.has("segments") else "wav-copy scp:{0} ark:-"
        scripts.append(
            f"{sh(source, listed, recordings)} | {command(options)} ark:- ark:- | {indexed(target, f'mfcc.{job}')}"
        )
    run_all(work, f"mfcc_{data.path.name}", scripts, len(parts))
    feats = index(target, [f"mfcc.{job}" for job in range(len(parts))])
    if missing := [key for key in table if key not in feats]:
        raise Error(
            f"no MFCCs for {some(missing)} of {data.path}: the audio is unreadable, too short, or of a lower sample "
            f"rate than conf/mfcc.conf asks for\nThe logs are {work.log}/mfcc_{data.path.name}.*.log"
        )
    return feats
