"""The feature pipeline between feats.scp and a model: CMVN, deltas or LDA, fMLLR. Kaldi computes all of it."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..core.errors import Error, some
from ..core.files import digest, fields, write_lines, write_table
from ..core.step import Work
from .archives import Utterances, read_matrices
from .data import DataDir, write_speakers
from .jobs import run, sh
from .models import is_gmm, job_files
from .options import Options, checked, read_options

# What Kaldi's scripts look for in a GMM or alignment directory.
PIPELINE_FILES = ("cmvn_opts", "delta_opts", "splice_opts", "final.mat")


@dataclass(frozen=True)
class Pipeline:
    """None skips a stage, so Pipeline() takes features as they are."""

    cmvn: Options | None = None
    deltas: Options | None = None
    splice: Options | None = None
    lda: Path | None = None
    fmllr: bool = False

    @staticmethod
    def is_known(folder: Path) -> bool:
        return is_gmm(folder) and not (folder / "raw_trans.1").exists()

    @classmethod
    def of_gmm(cls, folder: Path) -> "Pipeline":
        """That of a GMM or alignment directory, where an absent option file means Kaldi's defaults."""
        if not cls.is_known(folder):
            raise Error(
                f"{folder} is not from a GMM on deltas, LDA+MLLT or fMLLR, so we cannot copy its feature pipeline; "
                "name a GMM that is (--feats-like), or use the features as they are (--raw-feats)"
            )
        cmvn = read_options(folder / "cmvn_opts")
        fmllr = (folder / "trans.1").exists() or (folder / "final.alimdl").exists()
        if (folder / "final.mat").exists():
            return cls(cmvn, None, read_options(folder / "splice_opts"), folder / "final.mat", fmllr)
        return cls(cmvn, read_options(folder / "delta_opts"), fmllr=fmllr)

    @classmethod
    def from_json(cls, saved: dict[str, Any], source: Path) -> "Pipeline":
        cmvn, deltas, splice = (None if saved[k] is None else checked(saved[k], source) for k in cls._OPTIONS)
        lda = source.parent / "final.mat" if saved["lda"] else None
        if lda and (not lda.exists() or digest(lda) != saved["lda"]):
            raise Error(f"{lda} is not the LDA that this model was trained with; copy or train the model again")
        return cls(cmvn, deltas, splice, lda, bool(saved["fmllr"]))

    _OPTIONS = ("cmvn", "deltas", "splice")

    def to_json(self) -> dict[str, Any]:
        options = {name: getattr(self, name) for name in self._OPTIONS}
        return {**options, "lda": self.lda and digest(self.lda), "fmllr": self.fmllr}

    def write(self, folder: Path) -> None:
        """The files that Kaldi's scripts look for in a GMM directory."""
        write_lines(folder / "cmvn_opts", [" ".join(self.cmvn or ())])
        if self.lda:
            write_lines(folder / "splice_opts", [" ".join(self.splice or ())])
            shutil.copyfile(self.lda, folder / "final.mat")

    def linear_stages(self) -> str:
        """The stages that are the same linear filter for every speaker, to append to a command."""
        if self.lda:
            return sh(" | splice-feats {} ark:- ark:- | transform-feats {} ark:- ark:-", self.splice or (), self.lda)
        return "" if self.deltas is None else sh(" | add-deltas {} ark:- ark:-", self.deltas)


def frame_counts(work: Work, feats: dict[str, str]) -> dict[str, int]:
    listing = run(work, "features", sh("feat-to-len scp:{} ark,t:-", write_table(work.folder() / "feats.scp", feats)))
    return {key: int(length) for key, length in map(fields, listing.split("\n")[:-1])}


def with_frames(work: Work, feats: dict[str, str]) -> dict[str, str]:
    """Audio shorter than a frame gives an empty matrix, which stops Kaldi's CMVN programs."""
    return {key: feats[key] for key, count in frame_counts(work, feats).items() if count}


def transformed_speakers(work: Work, folder: Path) -> set[str]:
    return set(fields(run(work, "fmllr", sh("cat {} | feat-to-len ark:- ark,t:-", job_files(folder, "trans.{}"))))[::2])


def cmvn_command(folder: Path, feats: dict[str, str]) -> str:
    """Writes statistics for the speakers of folder/spk2utt to standard output."""
    scp = write_table(folder / "for_cmvn.scp", feats)
    return sh("compute-cmvn-stats --spk2utt=ark:{} scp:{} ark:-", folder / "spk2utt", scp)


@dataclass(frozen=True)
class Features:
    """A data directory seen through a pipeline."""

    data: DataDir
    pipeline: Pipeline = Pipeline()
    transform_dir: Path | None = None
    _prepared: dict[Path, tuple[str, str, dict[str, str]]] = field(default_factory=dict, init=False, compare=False)

    def transforms(self) -> list[Path]:
        if not self.pipeline.fmllr:
            return []
        if not self.transform_dir:
            raise Error(
                f"this model reads fMLLR features: give --transform-dir, the GMM's decoding or alignment "
                f"directory for {self.data}"
            )
        return job_files(self.transform_dir, "trans.{}")

    def inputs(self) -> list[object]:
        return [self.data.feature_inputs(), self.pipeline.to_json(), [digest(path) for path in self.transforms()]]

    def commands(self, work: Work, parts: Iterable[Iterable[str]]) -> list[str]:
        """For each list of utterances, a command that writes their features to standard output."""
        if work.tmp not in self._prepared:
            self._prepared[work.tmp] = self._prepare(work)
        (first, rest, feats), folder = self._prepared[work.tmp], work.folder()
        scps = (
            write_table(folder / f"{number}.scp", {key: feats[key] for key in part if key in feats})
            for number, part in enumerate(parts)
        )
        # Kaldi's programs fail on an empty list.
        return [first + sh(" scp:{} ark:-", scp) + rest if scp.stat().st_size else "true" for scp in scps]

    def _prepare(self, work: Work) -> tuple[str, str, dict[str, str]]:
        """The command before and after its list of utterances, and the entries that may be listed."""
        folder, first, feats = work.folder(), "copy-feats", self.data.feats
        write_speakers(folder, self.data.utt2spk)
        if self.pipeline.cmvn is not None:
            feats = with_frames(work, feats)
            if self.data.has("cmvn.scp"):
                statistics = self.data.scp("cmvn.scp")
                self._require_speakers(feats, statistics, f"{self.data.path / 'cmvn.scp'} has no statistics")
                table = f"scp:{write_table(folder / 'cmvn.scp', statistics)}"
            else:
                run(work, "cmvn", cmvn_command(folder, feats) + sh(" >{}", folder / "cmvn.ark"))
                table = f"ark:{folder / 'cmvn.ark'}"
            first = sh("apply-cmvn {} --utt2spk=ark:{} {}", self.pipeline.cmvn, folder / "utt2spk", table)
        rest = self.pipeline.linear_stages()
        if transforms := self.transforms():
            joined = folder / "trans.ark"
            joined.write_bytes(b"".join(path.read_bytes() for path in transforms))
            self._require_speakers(
                feats, transformed_speakers(work, transforms[0].parent), f"{self.transform_dir} has no fMLLR transform"
            )
            rest += sh(" | transform-feats --utt2spk=ark:{} ark:{} ark:- ark:-", folder / "utt2spk", joined)
        return first, rest, feats

    def _require_speakers(self, keys: Iterable[str], found: Iterable[str], fault: str) -> None:
        # Kaldi would only warn, and leave their utterances out.
        if missing := sorted({self.data.utt2spk[key] for key in keys} - set(found)):
            raise Error(f"{fault} for speaker {some(missing)} of {self.data}; was it made for other data?")

    def read(self, work: Work, keys: Iterable[str] | None = None) -> Utterances:
        """Every utterance that has frames, or every one of `keys`, in order."""
        import numpy as np

        (command,) = self.commands(work, [self.data.feats if keys is None else keys])
        width = 0
        for key, matrix in read_matrices(work, "features", command):
            if not len(matrix):
                continue
            if not np.isfinite(matrix).all():
                if self.pipeline != Pipeline():  # CMVN spreads one bad value over a speaker: find its origin
                    Features(self.data).check(work)
                raise Error(f"utterance {key} of {self.data} has NaN or infinite features; compute them again")
            if width not in (0, matrix.shape[1]):
                raise Error(f"utterance {key} of {self.data} has {matrix.shape[1]} features, and others {width}")
            width = matrix.shape[1]
            yield key, matrix
        if not width and keys is None:
            raise Error(
                f"no features came from {self.data}; are they of another kind or size than the model's?\n"
                f"The log is {work.log / 'features.log'}"
            )

    def check(self, work: Work) -> None:
        for _ in self.read(work):
            pass


def unnormalised_dims(work: Work, data: DataDir) -> list[int]:
    """Those that cmvn.scp leaves alone, as after compute_cmvn_stats.sh --fake or --fake-dims."""
    import numpy as np

    if not data.has("cmvn.scp"):
        return []
    scp = write_table(work.folder() / "cmvn.scp", data.scp("cmvn.scp"))
    statistics = np.stack([matrix for _, matrix in read_matrices(work, "cmvn", sh("copy-matrix scp:{} ark:-", scp))])
    sums, squares, counts = statistics[:, 0, :-1], statistics[:, 1, :-1], statistics[:, 0, -1:]
    return [int(dim) for dim in np.flatnonzero(((sums == 0) & (squares == counts)).all(axis=0))]
