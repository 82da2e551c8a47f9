"""Reading settings from files and from the command line, and checking them."""

import difflib
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin

from .config import Config, flatten
from .errors import Error
from .files import read_text

KEYS = list(Config().flat())


def load(files: Sequence[Path] = (), overrides: Sequence[str] = (), base: Config | None = None) -> Config:
    """`base` or the defaults, then each file, then each KEY=VALUE, in order."""
    config = base or Config()
    for path in files:
        try:
            values = dict(flatten(tomllib.loads(read_text(path))))
        except (tomllib.TOMLDecodeError, RecursionError, ValueError) as error:
            raise Error(f"{path} is not valid TOML: {error}") from None
        config = update(config, values, str(path))
    given = list(map(parse_override, overrides))
    for key, value in given:
        config = update(config, {key: value}, "--set")
    last = dict(given)
    if "network.hidden_layers" in last:  # it must agree with a list of widths, wherever that stands
        config = update(config, {"network.hidden_layers": last["network.hidden_layers"]}, "--set")
    if last.get("dropout.rate") and not config.dropout.rate:  # a later gamma won; a table still gets both rows
        config = replace(config, systems=(*config.systems, f"dropout{last['dropout.rate']:g}"))
    if "dropout.gamma" in last and "systems" not in last and "sparse" not in config.systems:  # or it would go unused
        config = replace(config, systems=(*config.systems, "sparse"))
    check(config)
    return config


def parse_override(text: str) -> tuple[str, Any]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals:
        raise Error(f"--set {text}: write KEY=VALUE, as in network.hidden_units=512")
    return key, parse_value(value)


def parse_value(text: str) -> Any:
    """A TOML value, allowing for the quotes that a shell eats and the zero that people leave off .5."""
    if text.startswith("[") and text.endswith("]"):
        return [_scalar(item.strip()) for item in text[1:-1].split(",") if item.strip()]
    return _scalar(text)


def _scalar(text: str) -> Any:
    try:
        return tomllib.loads("value = " + re.sub(r"^\.", "0.", text))["value"]
    except (tomllib.TOMLDecodeError, RecursionError, ValueError):
        return text


def update(config: Config, values: Mapping[str, Any], source: str) -> Config:
    if "dropout.gamma" in values:  # asking for a gamma must not lose to a rate set earlier
        values = {"dropout.rate": 0.0, **values}
    if isinstance(units := values.get("network.hidden_units"), list | tuple):
        values = {"network.hidden_layers": len(units), **values}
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
    kind, is_list = spec.type, isinstance(value, list | tuple)
    if isinstance(kind, UnionType):  # one value, or a list of them
        kind = get_args(kind)[1 if is_list else 0]
    if is_dataclass(kind):
        value = _replaced(getattr(section, spec.name), path[1:], value, where)
    elif get_origin(kind) is tuple:
        items = value if is_list else [value]
        value = tuple(_checked(item, get_args(kind)[0], spec.metadata, where) for item in items)
    else:
        value = _checked(value, kind, spec.metadata, where)
    return replace(section, **{spec.name: value})


def _checked(value: Any, kind: Any, limits: Mapping[str, Any], where: str) -> Any:
    def wrong(wanted: str) -> Error:
        return Error(f"{where} is {repr(value)[:200]}; it must be {wanted}")

    if "range" in limits:
        low, high = limits["range"]
        if type(value) not in (int, float) or not low <= value <= high or kind(value) != value:
            raise wrong(f"{'a whole number' if kind is int else 'a number'} from {low} to {high}")
        return kind(value)
    if limits.get("code") and isinstance(value, str) and re.fullmatch(r".+\.py:\w+", value):
        return value
    if "choices" in limits and value not in limits["choices"]:
        choices = [choice or "empty" for choice in limits["choices"]]
        raise wrong(" or ".join([*choices, "FILE.py:Class"] if limits["code"] else choices))
    if type(value) is not kind:
        raise wrong("true or false" if kind is bool else "text")
    return value


def check(config: Config) -> None:
    """What depends on more than one setting."""
    layers = config.network.hidden_layers
    for key, value in ("network.hidden_units", config.network.hidden_units), ("dropout.gamma", config.dropout.gamma):
        if isinstance(value, tuple) and len(value) != layers:
            raise Error(f"{key} lists {len(value)} values, and network.hidden_layers is {layers}; give one for each")
    if not config.features.layers:
        raise Error("features.layers must list at least one layer")
    has_dbn = config.pretrain.enabled and config.network.kind == "mlp" and not config.on_encoder
    if has_dbn and config.network.activation != "sigmoid":
        raise Error("a DBN has sigmoid units: with network.activation=relu, set pretrain.enabled=false")
    if any(epoch >= config.finetune.max_epochs for epoch in config.finetune.realign_after):
        raise Error("every epoch in finetune.realign_after must be less than finetune.max_epochs; [] is none")
    if config.decode.min_lmwt > config.decode.max_lmwt:
        raise Error("decode.min_lmwt must not exceed decode.max_lmwt")
    if not config.best_path.lm_weights:
        raise Error("best_path.lm_weights must list at least one weight")
