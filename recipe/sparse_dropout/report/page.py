"""report.html: one page that needs no other file."""

import base64
import json
import platform
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict
from importlib import metadata
from itertools import groupby
from pathlib import Path
from statistics import fmean
from typing import Any

import jinja2
import numpy as np

from .. import __version__
from ..config import Config, flatten
from ..files import read_json
from ..hybrid import Hybrid
from ..kaldi import align, models
from ..kaldi.jobs import run
from ..scoring import GAP
from ..stamps import Work
from ..training import HISTORY
from . import figures
from .results import Results

CONFUSIONS = 10
EXAMPLE_FRAMES = 400


def _image(svg: bytes) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()


def _example(work: Work, results: Results, name: str, ali_dir: Path) -> dict[str, str]:
    """The first aligned dev utterance: not one picked for looking good."""
    model, labels = Hybrid(results.runs[name][0].dir), dict(align.read_pdfs(work, ali_dir))
    outputs = model.outputs(work, model.features(results.data["dev"].path, None), posteriors=True)
    key, matrix = next(pair for pair in outputs if pair[0] in labels)
    phones = models.pdf_phones(work, ali_dir)
    posteriors: dict[str, np.ndarray] = {}
    for pdf, phone in phones.items():
        posteriors[phone] = posteriors.get(phone, 0) + matrix[:EXAMPLE_FRAMES, pdf]
    segments, start = [], 0
    for phone, frames in groupby(phones[pdf] for pdf in labels[key][:EXAMPLE_FRAMES]):
        segments.append((phone, start, start := start + len(list(frames))))
    return {"utterance": key, "image": _image(figures.posteriorgram(posteriors, segments))}


def _stopping_row(seeds: list[list[dict[str, float]]]) -> list[str]:
    accuracy, loss = (
        np.mean([[r[key] for r in epochs] for epochs in seeds], 0) for key in ("accuracy", "held_out_loss")
    )
    best = [f"{accuracy.argmax() + 1} of {len(accuracy)}", f"{accuracy.max():.2f}"]
    return [*best, f"{accuracy[-1]:.2f}", f"{loss[-1] - loss.min():.3f}"]


def _confusions(results: Results, name: str) -> dict[str, list[tuple[str, float]]]:
    """By kind, each as a count per seed."""
    total = sum((each.score("test").confusions() for each in results.runs[name]), Counter())
    kinds: dict[str, list[tuple[str, float]]] = {"Substituted": [], "Deleted": [], "Inserted": []}
    for (said, heard), count in total.most_common():
        kind = "Inserted" if said == GAP else "Deleted" if heard == GAP else "Substituted"
        kinds[kind].append((" → ".join(filter(None, (said, heard))), count / len(results.runs[name])))
    return {kind: rows[:CONFUSIONS] for kind, rows in kinds.items()}


def _versions(work: Work) -> dict[str, str]:
    banner = run(work, "version", "copy-int-vector ark:/dev/null ark:/dev/null 2>&1 || true")
    packages = {name: metadata.version(name) for name in ("torch", "numpy", "kaldiio", "lhotse")}
    kaldi = banner.partition("[")[2].partition("]")[0] or "unknown"
    return {"sparse-dropout": __version__, "Python": platform.python_version(), "Kaldi": kaldi, **packages}


def render(work: Work, results: Results, config: Config, ali_dev: Path, facts: Mapping[str, Any]) -> str:
    """`facts` are the recipe's own: the title, the paper's table, the stages' times and the command."""
    saved = {results.label(n): [read_json(each.dir / HISTORY) for each in results.runs[n]] for n in results.networks}
    epochs = {label: [seed["epochs"] for seed in seeds] for label, seeds in saved.items()}
    hidden = {label: [seed["hidden"] for seed in seeds] for label, seeds in saved.items()}
    histograms = {label: np.mean([seed["histogram"] for seed in seeds], 0).tolist() for label, seeds in hidden.items()}
    best, sweep = results.best_on_dev(results.networks), results.sweep
    with figures.style():
        images = {
            "rule": figures.rule(config.dropout.gamma),
            "hidden": figures.hidden_outputs(histograms, unbounded=config.network.activation == "relu"),
            "curves": figures.learning_curves(epochs),
        }
        if sweep:
            rates = {value: results.rates(name, "dev") for value, name in sweep.names.items()}
            images["sweep"] = figures.sweep(sweep.key, rates, results.sweep_choice())
        example = _example(work, results, best, ali_dev)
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
        confusions=_confusions(results, best),
        example=example,
        relu=config.network.activation == "relu",
        devices=sorted({seed["device"] for seeds in saved.values() for seed in seeds}),
        versions=_versions(work),
        settings="\n".join(f"{key} = {json.dumps(value)}" for key, value in flatten(asdict(config))),
        **facts,
    )
