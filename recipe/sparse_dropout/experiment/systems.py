"""The networks that one experiment compares: its systems, their seeds, and a sweep."""

import re
from dataclasses import dataclass, replace
from typing import Any

from ..core import settings
from ..core.code import class_name
from ..core.config import MAX_SEED, Config, Dropout, shown
from ..core.errors import Error

PLAIN, SPARSE = "dnn", "sparse"


@dataclass(frozen=True)
class System:
    """One network. Those that differ only in their seed share a name, a row of the table and a DBN."""

    name: str
    config: Config
    seed_number: int = 1
    swept: str | None = None  # the setting in which it differs from the others
    variant: str = ""  # that setting and its value, as the end of a folder's name

    @property
    def folder(self) -> str:
        return self.name if self.seed_number == 1 else f"{self.name}_seed{self.seed_number}"

    @property
    def first_config(self) -> Config:
        return replace(self.config, seed=self.config.seed - self.seed_number + 1)


@dataclass(frozen=True)
class Sweep:
    key: str
    values: list[Any]

    @classmethod
    def parse(cls, text: str) -> "Sweep":
        key, _, listed = (part.strip() for part in text.partition("="))
        values = [
            settings.parse_value(item.strip()) for item in re.findall(r"\s*\[[^\]]*\]|[^,]+", listed) if item.strip()
        ]
        if key == "systems" or not values:
            raise Error(f"--sweep {text}: write a setting and its values, as in dropout.gamma=0.6,1.2,2")
        return cls(key, values)

    def applied(self, config: Config, value: Any) -> Config:
        if self.key == "dropout.rate" and value == 0 and not config.dropout.rule:  # no dropout, not gamma's return
            config = replace(config, dropout=Dropout(0.0))
        changed = settings.update(config, {self.key: value}, "--sweep")
        settings.check(changed)
        return changed


def _name(rule: Dropout, config: Config) -> str:
    if rule.rule:
        return f"rule_{class_name(rule.rule)}"
    if rule.rate:
        return f"dropout{rule.rate:g}"
    if not rule.gamma:
        return PLAIN
    return SPARSE if rule.gamma == config.dropout.gamma else SPARSE + _slug(rule.gamma)


def _slug(value: Any) -> str:
    return re.sub(r"[^\w.]", "-", class_name(shown(value))) or "none"


def _rule(name: str, config: Config) -> Dropout:
    if name in (PLAIN, SPARSE):
        return Dropout(0.0 if name == PLAIN else config.dropout.gamma)
    match = re.fullmatch(r"(dropout|sparse)(\d*\.?\d+)", name)
    if not match:
        raise Error(f"systems has {name!r}; each must be like dnn, dropout0.4, sparse or sparse0.8")
    key = "dropout.rate" if match[1] == "dropout" else "dropout.gamma"
    return settings.update(replace(config, dropout=Dropout(0.0)), {key: float(match[2])}, f"systems: {name}").dropout


def table_of_systems(config: Config, seeds: int, sweep: Sweep | None) -> tuple[list[System], dict[str, Any]]:
    """run.sh's networks, and the swept value of each that has one. A rate or a rule of the user's adds a network."""
    rules = [_rule(name, config) for name in config.systems]
    if config.dropout.rate or config.dropout.rule:
        rules.append(config.dropout.effective)
    if not rules:
        raise Error("systems must list at least one network")
    systems = {_name(rule, config): System(_name(rule, config), replace(config, dropout=rule)) for rule in rules}
    swept: dict[str, Any] = {}
    if sweep and sweep.key in ("dropout.gamma", "dropout.rate") and not config.dropout.rule:
        for value in sweep.values:  # these have names of their own, which may be in the table already
            changed = sweep.applied(replace(config, dropout=Dropout(0.0)), value)
            systems.setdefault(name := _name(changed.dropout, config), System(name, changed))
            swept[name] = changed.flat()[sweep.key]
    elif sweep:
        variants, swept = _variants(systems[_name(rules[-1], config)], sweep)
        systems |= {system.name: system for system in variants}
    return _with_seeds(list(systems.values()), seeds), swept


def one_system(name: str, config: Config, seeds: int, sweep: Sweep | None) -> tuple[list[System], dict[str, Any]]:
    """The drop-in's network, with its seeds and its sweep."""
    base = System(name, config)
    variants, swept = _variants(base, sweep) if sweep else ([], {})
    return _with_seeds([base, *variants], seeds), swept


def _variants(base: System, sweep: Sweep) -> tuple[list[System], dict[str, Any]]:
    variants: dict[str, System] = {}
    swept = {}
    for value in sweep.values:
        config = sweep.applied(base.config, value)
        value = config.flat()[sweep.key]
        if config == base.config:
            swept[base.name] = value
            continue
        variant = f"_{sweep.key.rpartition('.')[2]}-{_slug(value)}"
        if (name := base.name + variant) in variants and variants[name].config != config:
            raise Error(f"--sweep has two values that would share the folder {name}; rename one, or drop it")
        variants[name], swept[name] = System(name, config, swept=sweep.key, variant=variant), value
    return list(variants.values()), swept


def _with_seeds(systems: list[System], seeds: int) -> list[System]:
    """Seed by seed, so that an unfinished run has whole tables' worth."""
    if (first := max(system.config.seed for system in systems)) + seeds - 1 > MAX_SEED:
        raise Error(f"{seeds} seeds from {first} would pass {MAX_SEED}; set a lower seed")
    return [
        replace(system, config=replace(system.config, seed=system.config.seed + number), seed_number=number + 1)
        for number in range(seeds)
        for system in systems
    ]
