"""report.html: one page that needs no other file."""

import base64
import json
import platform
from collections import Counter
from dataclasses import dataclass
from importlib import metadata
from itertools import groupby
from pathlib import Path
from statistics import fmean

import jinja2
import numpy as np

from .. import __version__
from ..core.config import Config, per_layer, shown
from ..core.files import read_json
from ..nnet.info import HISTORY
from . import figures, paper
from .results import Results
from .scoring import GAP

CONFUSIONS = 10
EXAMPLE_FRAMES = 400


@dataclass(frozen=True, kw_only=True)
class Facts:
    """About the run."""

    title: str
    command: str
    corpus: str
    units: str
    times: dict[str, str]  # by stage
    kaldi: str  # its version


@dataclass(frozen=True, kw_only=True)
class Example:
    """One utterance through one network."""

    system: str
    utterance: str
    posteriors: np.ndarray  # (frames, pdfs)
    labels: np.ndarray  # the aligned pdf of each frame
    phones: dict[int, str]  # of each pdf


def _image(svg: bytes) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()


def _posteriorgram(example: Example) -> bytes:
    posteriors: dict[str, np.ndarray] = {}
    for pdf, phone in example.phones.items():
        posteriors[phone] = posteriors.get(phone, 0) + example.posteriors[:EXAMPLE_FRAMES, pdf]
    segments, start = [], 0
    for phone, frames in groupby(example.phones[pdf] for pdf in example.labels[:EXAMPLE_FRAMES]):
        segments.append((phone, start, start := start + len(list(frames))))
    return figures.posteriorgram(posteriors, segments)


def _stopping_row(seeds: list[list[dict[str, float]]]) -> list[str]:
    accuracy, loss = (
        np.mean([[r[key] for r in epochs] for epochs in seeds], 0) for key in ("accuracy", "held_out_loss")
    )
    best = [f"{accuracy.argmax() + 1} of {len(accuracy)}", f"{accuracy.max():.2f}"]
    return [*best, f"{accuracy[-1]:.2f}", f"{loss[-1] - loss.min():.3f}"]


def _confusions(results: Results, name: str, test: str) -> dict[str, list[tuple[str, float]]]:
    """By kind, each as a count per seed."""
    total = sum((each.score(test).confusions() for each in results.runs[name]), Counter())
    kinds: dict[str, list[tuple[str, float]]] = {"Substituted": [], "Deleted": [], "Inserted": []}
    for (said, heard), count in total.most_common():
        kind = "Inserted" if said == GAP else "Deleted" if heard == GAP else "Substituted"
        kinds[kind].append((" → ".join(filter(None, (said, heard))), count / len(results.runs[name])))
    return {kind: rows[:CONFUSIONS] for kind, rows in kinds.items()}


def _versions(kaldi: str) -> dict[str, str]:
    packages = {name: metadata.version(name) for name in ("torch", "numpy", "kaldiio")}
    return {"sparse-dropout": __version__, "Python": platform.python_version(), "Kaldi": kaldi, **packages}


def render(results: Results, config: Config, facts: Facts, example: Example | None) -> str:
    saved = {
        results.label(name): [
            read_json(run.entry.model / HISTORY, "history", epochs=list) for run in results.runs[name]
        ]
        for name in results.networks
    }
    epochs = {label: [seed["epochs"] for seed in seeds] for label, seeds in saved.items()}
    hidden = {label: [seed["hidden"] for seed in seeds] for label, seeds in saved.items() if seeds[0]["hidden"]}
    histograms = {label: np.mean([seed["histogram"] for seed in seeds], 0).tolist() for label, seeds in hidden.items()}
    best, relu = results.best_on_dev(results.networks), config.network.activation == "relu"
    with figures.style():
        images = {"rule": figures.rule(per_layer(config.dropout.gamma, 1)), "curves": figures.learning_curves(epochs)}
        if histograms:
            images["hidden"] = figures.hidden_outputs(histograms, unbounded=relu)
        if results.swept and results.dev:
            rates = {value: results.rates(name, results.dev) for name, value in results.swept.items()}
            chosen = results.sweep_choice()
            if not all(type(value) in (int, float) for value in rates):
                rates, chosen = {shown(value): seeds for value, seeds in rates.items()}, shown(chosen)
            images["sweep"] = figures.sweep(str(results.sweep_key), dict(sorted(rates.items())), chosen)
        if example:
            images["example"] = _posteriorgram(example)
    comparable, caveat = paper.caveat(facts.corpus, config)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return environment.from_string(Path(__file__).with_name("page.html").read_text(encoding="utf-8")).render(
        results=results,
        notes=results.notes(),
        images={name: _image(svg) for name, svg in images.items()},
        moments=[
            [label, *(f"{fmean(s[k] for s in seeds):.4f}" for k in ("mean", "variance"))]
            for label, seeds in hidden.items()
        ],
        stopping=[[label, *_stopping_row(seeds)] for label, seeds in epochs.items()],
        best=results.label(best),
        confusions=_confusions(results, best, results.test) if results.test and results.counts_agree else {},
        example=example,
        relu=relu,
        devices=sorted({seed["device"] for seeds in saved.values() for seed in seeds}),
        versions=_versions(facts.kaldi),
        settings="\n".join(f"{key} = {json.dumps(value)}" for key, value in config.flat().items()),
        paper=paper.TABLE_1 if facts.units == "phones" and paper.TABLE_1.keys() & results.networks else {},
        paper_moments=paper.MOMENTS,
        comparable=comparable,
        caveat=caveat,
        **vars(facts),
    )
