"""The one way from audio to features, and the record of which options made a data directory's."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..core.errors import Error
from ..core.files import read_table, write_lines
from ..core.step import Work
from .data import DataDir
from .jobs import sh, writing
from .options import Options, read_options, values

if TYPE_CHECKING:
    from numpy import ndarray

IMPORTED = "imported.scp"  # a corpus's own features, in a data directory of ours
# audio.with_noise_floor takes the place of dither, and channels are chosen before Kaldi sees the audio.
FORCED = "--dither=0", "--allow-downsample=true", "--channel=-1", "--min-duration=0", "--output-format=kaldi"

# Kaldi's defaults for every option that changes the values.
COMMON = {
    "sample-frequency": 16000, "frame-length": 25, "frame-shift": 10, "preemphasis-coefficient": 0.97,
    "remove-dc-offset": True, "window-type": "povey", "blackman-coeff": 0.42, "round-to-power-of-two": True,
    "snip-edges": True, "num-mel-bins": 23, "low-freq": 20, "high-freq": 0, "vtln-low": 100, "vtln-high": -500,
    "vtln-warp": 1, "energy-floor": 0, "raw-energy": True, "htk-compat": False, "subtract-mean": False,
}  # fmt: skip
CEPSTRA = {"num-ceps": 13, "use-energy": True, "cepstral-lifter": 22}
DEFAULTS: dict[str, dict] = {
    "mfcc": COMMON | CEPSTRA,
    "fbank": COMMON | {"use-energy": False, "use-log-fbank": True, "use-power": True},
    "plp": COMMON | CEPSTRA | {"lpc-order": 12, "compress-factor": 0.33333, "cepstral-scale": 1},
}


@dataclass(frozen=True)
class FrontEnd:
    """One of Kaldi's feature programs with its options."""

    options: Options
    kind: str = "mfcc"

    @classmethod
    def recorded_in(cls, folder: Path, dim: int | None = None) -> "FrontEnd | None":
        """By folder/conf, where Kaldi's scripts keep the options. With `dim`, only if they give that many features."""
        for kind in DEFAULTS:
            if (path := folder / f"conf/{kind}.conf").exists():
                found = cls(read_options(path), kind)
                if dim in (None, found.dim):
                    return found
        return None

    @classmethod
    def of(cls, data: DataDir, dim: int | None = None) -> "FrontEnd | None":
        """What made a data directory's features: by its own copy of the options, or else by its setup's."""
        return cls.recorded_in(data.path if data.has("conf") or data.has(IMPORTED) else data.root, dim)

    def record_in(self, folder: Path) -> None:
        write_lines(folder / f"conf/{self.kind}.conf", self.options)

    @property
    def values(self) -> dict:
        found = values(self.options, DEFAULTS[self.kind])
        if found["high-freq"] <= 0:  # counted down from half the sample rate
            found["high-freq"] += found["sample-frequency"] / 2
        return found

    @property
    def dim(self) -> int:
        found = self.values
        return int(found["num-mel-bins"] + found["use-energy"] if self.kind == "fbank" else found["num-ceps"])

    @property
    def rate(self) -> float:
        return float(self.values["sample-frequency"])

    @property
    def channel(self) -> int | None:
        channel = int(values(self.options, {"channel": -1})["channel"])
        return None if channel < 0 else channel

    def for_rate(self, rate: float | None) -> "FrontEnd":
        """Lowered, if need be, to the rate of a corpus."""
        if not rate or rate >= self.rate:
            return self
        others = [option for option in self.options if not option.startswith("--sample-frequency")]
        return replace(self, options=(*others, f"--sample-frequency={rate:g}"))

    def differences(self, other: "FrontEnd") -> str:
        """Empty if the two give the same features."""
        if self.kind != other.kind:
            return f"{self.kind}, not {other.kind}"
        mine, theirs = self.values, other.values
        names = [name for name in mine if mine[name] != theirs[name]]
        return "; ".join(f"--{name}={_typed(mine[name])}, not {_typed(theirs[name])}" for name in names)

    def compute(
        self, work: Work, audio: Iterable[tuple[str, "ndarray", int]], folder: Path, name: str
    ) -> dict[str, str]:
        """From keys, samples and rates to folder/name.ark. Returns its index."""
        from .audio import riff, with_noise_floor

        program = sh(f"compute-{self.kind}-feats {{}} ark:- ark:-", [*self.options, *FORCED])
        keys = []
        with writing(work, name, f"{program} | {indexed(folder, name)}", may_be_empty=True) as stream:
            for key, samples, rate in audio:
                stream.write(f"{key} ".encode() + riff(with_noise_floor(samples), rate))
                keys.append(key)
        table = index(folder, [name])
        if missing := [key for key in keys if key not in table]:
            raise Error(f"Kaldi made no features for {missing[0]}; check its options\nThe log is {work.log / name}.log")
        return table


def _typed(value: object) -> str:
    return str(value).lower() if isinstance(value, bool | str) else f"{value:g}"


def indexed(folder: Path, name: str) -> str:
    """A command that saves an archive with its index. Names are relative, as "ark,scp:" cannot take a comma."""
    return sh("(cd {} && copy-matrix ark:- ark,scp:{}.ark,{}.scp)", folder, name, name)


def index(folder: Path, names: Sequence[str]) -> dict[str, str]:
    table = {key: f"{folder}/{entry}" for name in names for key, entry in read_table(folder / f"{name}.scp").items()}
    for name in names:
        (folder / f"{name}.scp").unlink()
    return table
