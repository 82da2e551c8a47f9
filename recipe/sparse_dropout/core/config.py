"""Settings: their types, ranges and defaults. conf/paper.toml says what each one means."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, fields
from itertools import pairwise
from typing import Any

PAPER_UNITS = 2048  # the width that the learning rates are meant for
MAX_SEED = 2**31 - 1


def within(default: Any, low: float, high: float, late: bool = False) -> Any:
    """A number. See `stamped` for `late`."""
    return field(default=default, metadata={"range": (low, high), "late": late})


def one_of(*choices: str, code: bool = False, late: bool = False) -> Any:
    """The first choice is the default. With `code`, FILE.py:Class is a choice too."""
    return field(default=choices[0], metadata={"choices": choices, "code": code, "late": late})


def stamped(section: Any) -> dict[str, Any]:
    """A section as a step's input.

    A setting that is added to the recipe must be marked `late`. It then counts only when it is not at its default, so
    that it makes no finished work stale.
    """
    values = {spec: getattr(section, spec.name) for spec in fields(section)}
    return {
        spec.name: value for spec, value in values.items() if not (spec.metadata.get("late") and value == spec.default)
    }


def per_layer(value: Any, layers: int) -> list[Any]:
    """A setting that is one value for all layers, or a list with one for each."""
    return list(value) if isinstance(value, tuple) else [value] * layers


@dataclass(frozen=True)
class Gmm:
    system: str = one_of("mono", "tri", "lda", "sat", late=True)
    gaussians: int = within(1000, 1, 100_000)
    passes: int = within(50, 2, 200)
    tied_states: int = within(0, 0, 100_000, late=True)
    tied_gaussians: int = within(0, 0, 1_000_000, late=True)
    tied_passes: int = within(16, 4, 200, late=True)


@dataclass(frozen=True)
class Inputs:
    kind: str = one_of("gmm", "pretrained")
    model: str = "facebook/wav2vec2-base-960h"
    layers: tuple[int, ...] = within((8, 10), 1, 100)


@dataclass(frozen=True)
class Shape:
    kind: str = one_of("mlp", "tdnn", "lstm", code=True, late=True)
    hidden_layers: int = within(4, 1, 32)
    hidden_units: int | tuple[int, ...] = within(PAPER_UNITS, 1, 1_000_000)
    activation: str = one_of("sigmoid", "relu")
    context: int = within(5, 0, 100)
    stride: int = within(1, 1, 10)

    @property
    def units(self) -> list[int]:
        """The width of each hidden layer."""
        return per_layer(self.hidden_units, self.hidden_layers)

    def sizes(self, dim: int, pdfs: int) -> list[int]:
        """The widths of an MLP, from its input to its output."""
        return [dim * (2 * self.context + 1), *self.units, pdfs]

    def weights(self, dim: int, pdfs: int) -> int:
        return sum(inputs * outputs for inputs, outputs in pairwise(self.sizes(dim, pdfs)))


@dataclass(frozen=True)
class Pretrain:
    enabled: bool = True
    gaussian_epochs: int = within(60, 1, 10_000)
    binary_epochs: int = within(30, 1, 10_000)
    batch_size: int = within(256, 1, 16_384)
    learning_rate: float = within(0.08, 1e-9, 1000)
    final_learning_rate: float = within(0.01, 0, 1000)
    gaussian_learning_rate: float = within(0.004, 1e-9, 1000)
    momentum: float = within(0.5, 0, 0.999)
    final_momentum: float = within(0.9, 0, 0.999)


@dataclass(frozen=True)
class Finetune:
    max_epochs: int = within(100, 1, 10_000)
    max_frames: int = within(0, 0, 10**13, late=True)
    batch_size: int = within(256, 1, 16_384)
    stretch_frames: int = within(32, 1, 2000, late=True)
    optimizer: str = one_of("sgd", "adamw")
    learning_rate: float = within(0.016, 1e-9, 1000)
    momentum: float = within(0.2, 0, 0.999)
    weight_decay: float = within(0.0, 0, 10)
    warmup_epochs: float = within(1.0, 0, 10_000)
    schedule: str = one_of("plateau", "linear")
    plateau_factor: float = within(0.9, 0.01, 1)
    plateau_gain: float = within(0.1, 0, 100)
    realign_after: tuple[int, ...] = within((), 1, 10_000)
    prior_scale: float = within(1.0, 0, 2)


@dataclass(frozen=True)
class Dropout:
    gamma: float | tuple[float, ...] = within(1.2, 0, 4)
    rate: float = within(0.0, 0, 0.95)
    rule: str = one_of("", code=True, late=True)

    @property
    def effective(self) -> "Dropout":
        """What one network is trained with: a rate takes the place of gamma."""
        return Dropout(0.0, self.rate, self.rule) if self.rate else self

    def __str__(self) -> str:
        amount = f"rate {self.rate:g}" if self.rate else f"gamma {shown(self.gamma)}"
        if self.rule:
            return f"{self.rule.rpartition(':')[2]} ({amount})"
        if self.rate:
            return f"dropout {self.rate:g}"
        return f"sparse dropout ({amount})" if self.gamma else "no dropout"


@dataclass(frozen=True)
class Noise:
    input_dropout: float = within(0.0, 0, 0.9)
    stretch: float = within(0.0, 0, 0.9)
    mix: float = within(0.0, 0, 2)
    time_masks: float = within(0.0, 0, 0.9, late=True)


@dataclass(frozen=True)
class Data:
    memory_gib: float = within(2.0, 0.001, 10_000)


@dataclass(frozen=True)
class BestPath:
    lm_weights: tuple[float, ...] = within((1.0, 1.5, 2.0, 3.0, 4.0, 5.0, 6.0, 8.0, 10.0), 0.1, 100)
    beam: float = within(8.0, 1, 1000)


@dataclass(frozen=True)
class Decode:
    acoustic_scale: float = within(0.1, 0.01, 10)
    beam: float = within(13.0, 1, 1000)
    lattice_beam: float = within(8.0, 0.1, 100)
    max_active: int = within(7000, 201, 2**31 - 1)
    min_lmwt: int = within(2, 1, 100)
    max_lmwt: int = within(20, 1, 100)


@dataclass(frozen=True)
class Config:
    seed: int = within(1, 0, MAX_SEED)
    systems: tuple[str, ...] = ("dnn", "dropout0.4", "dropout0.5", "sparse")
    precision: str = one_of("auto", "fp32", "bf16", late=True)
    gmm: Gmm = Gmm()
    features: Inputs = Inputs()
    network: Shape = Shape()
    pretrain: Pretrain = Pretrain()
    finetune: Finetune = Finetune()
    dropout: Dropout = Dropout()
    noise: Noise = Noise()
    data: Data = Data()
    best_path: BestPath = BestPath()
    decode: Decode = Decode()

    def inputs(self, *names: str) -> dict[str, Any]:
        """These settings and sections, as a step's inputs."""
        values = {name: value for name, value in stamped(self).items() if name in names}
        return {name: value if isinstance(value, int | str) else stamped(value) for name, value in values.items()}

    @property
    def on_encoder(self) -> bool:
        return self.features.kind == "pretrained"

    @property
    def own_code(self) -> dict[str, str]:
        """The settings that name a FILE.py:Class."""
        named = {"dropout.rule": self.dropout.rule, "network.kind": self.network.kind}
        return {key: value for key, value in named.items() if ":" in value}

    def flat(self) -> dict[str, Any]:
        return dict(flatten(asdict(self)))


def flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def shown(value: Any) -> str:
    """A setting's value, short enough for a label."""
    if isinstance(value, tuple | list):
        return "/".join(map(shown, value))
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:g}" if isinstance(value, float) else str(value)
