"""The networks that one experiment compares: its systems, their seeds, and a sweep."""

import re
from dataclasses import dataclass, replace

from .config import Config, Dropout, parse_value, update
from .errors import Error

GMM = "gmm"
PLAIN = "dnn"


@dataclass(frozen=True)
class System:
    name: str
    folder: str
    config: Config


@dataclass(frozen=True)
class Sweep:
    key: str
    names: dict[float, str]  # the system for each value

    @classmethod
    def parse(cls, text: str, config: Config) -> "Sweep":
        key, _, listed = (part.strip() for part in text.partition("="))
        values = [parse_value(value.strip()) for value in listed.split(",") if value.strip()]
        if key not in ("dropout.gamma", "dropout.rate") or not values:
            raise Error(f"--sweep {text}: write dropout.gamma=V1,V2,... or dropout.rate=V1,V2,...")
        without = replace(config, dropout=Dropout(0.0))
        rules = [update(without, {key: value}, "--sweep").dropout for value in values]
        return cls(key, dict(sorted((rule.rate or rule.gamma, _name(rule, config)) for rule in rules)))


def _name(rule: Dropout, config: Config) -> str:
    if rule.rate:
        return f"dropout{rule.rate:g}"
    if not rule.gamma:
        return PLAIN
    return "sparse" if rule.gamma == config.dropout.gamma else f"sparse{rule.gamma:g}"


def _rule(name: str, config: Config) -> Dropout:
    if name in (PLAIN, "sparse"):
        return Dropout(0.0 if name == PLAIN else config.dropout.gamma)
    match = re.fullmatch(r"(dropout|sparse)(\d*\.?\d+)", name)
    if not match:
        raise Error(f"systems has {name!r}; each must be like dnn, dropout0.4, sparse or sparse0.8")
    key = "dropout.rate" if match[1] == "dropout" else "dropout.gamma"
    return update(replace(config, dropout=Dropout(0.0)), {key: float(match[2])}, f"systems: {name}").dropout


def plan_systems(config: Config, seeds: int, sweep: Sweep | None) -> list[System]:
    """Seed by seed, so that an unfinished run has whole tables' worth."""
    rules = [_rule(name, config) for name in (*config.systems, *(sweep.names.values() if sweep else ()))]
    rules += [config.dropout.rule] * bool(config.dropout.rate)
    if not rules:
        raise Error("systems must list at least one network")
    named = {_name(rule, config): rule for rule in rules}
    return [
        System(name, name + f"_seed{n + 1}" * bool(n), replace(config, seed=config.seed + n, dropout=rule))
        for n in range(seeds)
        for name, rule in named.items()
    ]
