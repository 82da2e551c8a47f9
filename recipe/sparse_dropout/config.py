"""Settings: their types, ranges and defaults. conf/paper.toml says what each one means."""

import difflib
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, is_dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, get_args, get_origin

from .errors import Error
from .files import read_text

PAPER_UNITS = 2048  # the width that the learning rates are meant for


def within(default: Any, low: float, high: float) -> Any:
    return field(default=default, metadata={"range": (low, high)})


def one_of(*choices: str) -> Any:
    return field(default=choices[0], metadata={"choices": choices})


@dataclass(frozen=True)
class Gmm:
    gaussians: int = within(1000, 1, 100_000)
    passes: int = within(50, 2, 200)


@dataclass(frozen=True)
class Shape:
    hidden_layers: int = within(4, 1, 32)
    hidden_units: int = within(PAPER_UNITS, 1, 1_000_000)
    activation: str = one_of("sigmoid", "relu")
    context: int = within(5, 0, 100)
    stride: int = within(1, 1, 10)

    def sizes(self, dim: int, pdfs: int) -> list[int]:
        return [dim * (2 * self.context + 1), *[self.hidden_units] * self.hidden_layers, pdfs]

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
    batch_size: int = within(256, 1, 16_384)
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
    gamma: float = within(1.2, 0, 4)
    rate: float = within(0.0, 0, 0.95)

    @property
    def rule(self) -> "Dropout":
        """What one network is trained with: a rate takes the place of gamma."""
        return Dropout(0.0, self.rate) if self.rate else self

    def __str__(self) -> str:
        if self.rate:
            return f"dropout {self.rate:g}"
        return f"sparse dropout (gamma {self.gamma:g})" if self.gamma else "no dropout"


@dataclass(frozen=True)
class Noise:
    input_dropout: float = within(0.0, 0, 0.9)
    stretch: float = within(0.0, 0, 0.9)
    mix: float = within(0.0, 0, 2)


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
    seed: int = within(1, 0, 2**31 - 1)
    systems: tuple[str, ...] = ("dnn", "dropout0.4", "dropout0.5", "sparse")
    gmm: Gmm = Gmm()
    network: Shape = Shape()
    pretrain: Pretrain = Pretrain()
    finetune: Finetune = Finetune()
    dropout: Dropout = Dropout()
    noise: Noise = Noise()
    data: Data = Data()
    best_path: BestPath = BestPath()
    decode: Decode = Decode()


def flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


KEYS = [key for key, _ in flatten(asdict(Config()))]


def load(files: Sequence[Path] = (), overrides: Sequence[str] = ()) -> Config:
    """The defaults, then each file, then each KEY=VALUE."""
    config = Config()
    for path in files:
        try:
            config = update(config, dict(flatten(tomllib.loads(read_text(path)))), str(path))
        except tomllib.TOMLDecodeError as error:
            raise Error(f"{path} is not valid TOML: {error}") from None
    config = update(config, dict(map(parse_override, overrides)), "--set")
    _check(config)
    return config


def parse_override(text: str) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise Error(f"--set {text}: write KEY=VALUE, as in network.hidden_units=512")
    return key, parse_value(value)


def parse_value(text: str) -> Any:
    """A TOML value, allowing for the quotes that a shell eats and the zero that people leave off .5."""
    if text.startswith("[") and text.endswith("]"):
        return [parse_value(item.strip()) for item in text[1:-1].split(",") if item.strip()]
    try:
        return tomllib.loads("value = " + re.sub(r"^\.", "0.", text))["value"]
    except tomllib.TOMLDecodeError:
        return text


def update(config: Config, values: Mapping[str, Any], source: str) -> Config:
    if "dropout.gamma" in values:  # asking for a gamma must not lose to a rate set earlier
        values = {"dropout.rate": 0.0, **values}
    for key, value in values.items():
        if key not in KEYS:
            raise Error(f"{source}: unknown key {key}; did you mean {_nearest(key)}?")
        config = _replaced(config, key.split("."), value, f"{source}: {key}")
    return config


def _nearest(key: str) -> str:
    def likeness(known: str) -> float:
        pairs = (key, known), (key.split(".")[-1], known.split(".")[-1])
        return sum(difflib.SequenceMatcher(None, typed.lower(), right).ratio() for typed, right in pairs)

    return max(KEYS, key=likeness)


def _replaced(section: Any, path: list[str], value: Any, where: str) -> Any:
    spec = next(spec for spec in fields(section) if spec.name == path[0])
    if is_dataclass(spec.type):
        value = _replaced(getattr(section, spec.name), path[1:], value, where)
    elif get_origin(spec.type) is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        value = tuple(_checked(item, get_args(spec.type)[0], spec.metadata, where) for item in items)
    else:
        value = _checked(value, spec.type, spec.metadata, where)
    return replace(section, **{spec.name: value})


def _checked(value: Any, kind: Any, limits: Mapping[str, Any], where: str) -> Any:
    if "range" in limits:
        low, high = limits["range"]
        if type(value) not in (int, float) or not low <= value <= high or kind(value) != value:
            number = "a whole number" if kind is int else "a number"
            raise Error(f"{where} is {value!r}; it must be {number} from {low} to {high}")
        return kind(value)
    if "choices" in limits and value not in limits["choices"]:
        raise Error(f"{where} is {value!r}; it must be {' or '.join(limits['choices'])}")
    if type(value) is not kind:
        raise Error(f"{where} is {value!r}; it must be {'true or false' if kind is bool else 'text'}")
    return value


def _check(config: Config) -> None:
    if config.pretrain.enabled and config.network.activation != "sigmoid":
        raise Error("a DBN has sigmoid units: with network.activation=relu, set pretrain.enabled=false")
    if any(epoch >= config.finetune.max_epochs for epoch in config.finetune.realign_after):
        raise Error("every epoch in finetune.realign_after must be less than finetune.max_epochs")
    if config.decode.min_lmwt > config.decode.max_lmwt:
        raise Error("decode.min_lmwt must not exceed decode.max_lmwt")
    if not config.best_path.lm_weights:
        raise Error("best_path.lm_weights must list at least one weight")
