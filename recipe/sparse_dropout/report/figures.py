"""The report's figures, as SVG."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = "#555555", "#0072B2", "#56B4E9", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#000000"
STYLE: Any = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "svg.hashsalt": "",  # the same figure, the same bytes
    "text.parse_math": False,  # phones and ids are text, whatever they contain
    "axes.prop_cycle": cycler(linestyle=["-", "--", ":"]) * cycler(color=COLOURS),
}


def style() -> Any:
    return matplotlib.rc_context(STYLE)


def _figure(width: float, height: float, columns: int = 1) -> tuple[Figure, Any]:
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, figure.subplots(1, columns)


def _svg(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", dpi=200, metadata={"Date": None, "Creator": None})
    return buffer.getvalue()


def rule(gammas: Sequence[float]) -> bytes:
    figure, axes = _figure(4.2, 2.8)
    y = np.linspace(0, 1, 101)
    axes.plot(y, y * (1 - y), label="ρ = y(1 − y)")
    for gamma in sorted(set(gammas)):
        axes.plot(y, gamma * y * (1 - y), label=f"p = {gamma:g} ρ")
    axes.set(xlabel="Unit output y", ylabel="ρ, and drop probability p", xlim=(0, 1), ylim=(0, None))
    axes.legend(loc="lower center")
    return _svg(figure)


def hidden_outputs(histograms: Mapping[str, Sequence[float]], unbounded: bool) -> bytes:
    figure, axes = _figure(8, 3)
    width = 0.08 / len(histograms)
    for i, (label, shares) in enumerate(histograms.items()):
        left = np.arange(10) / 10 + 0.01 + i * width
        axes.bar(left, 100 * np.array(shares), width, align="edge", label=label, color=COLOURS[i % len(COLOURS)])
    xlabel = "Hidden unit output" + (" (the last bin includes all above 1)" if unbounded else "")
    axes.set(xlabel=xlabel, ylabel="Share of outputs (%)", xticks=np.arange(11) / 10, xlim=(0, 1))
    axes.legend()
    return _svg(figure)


def learning_curves(histories: Mapping[str, Sequence[Sequence[Mapping[str, float]]]]) -> bytes:
    """`histories` has each system's seeds, and each seed's epochs."""
    figure, panels = _figure(8, 3.3, columns=3)
    names = {
        "loss": "Training cross-entropy",
        "held_out_loss": "Dev cross-entropy",
        "accuracy": "Dev frame accuracy (%)",
    }
    for axes, (key, name) in zip(panels, names.items(), strict=True):
        for label, seeds in histories.items():
            values = np.array([[record[key] for record in epochs] for epochs in seeds])
            epochs, mean = np.arange(1, values.shape[1] + 1), values.mean(0)
            (line,) = axes.plot(epochs, mean, label=label, linewidth=1.3)
            axes.fill_between(epochs, values.min(0), values.max(0), color=line.get_color(), alpha=0.15, linewidth=0)
            best = mean.argmax() if key == "accuracy" else mean.argmin()
            axes.plot(epochs[best], mean[best], marker="o", markersize=4, color=line.get_color(), linestyle="none")
        axes.set(xlabel="Epoch", ylabel=name)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    figure.legend(
        *panels[0].get_legend_handles_labels(),
        loc="outside lower center",
        ncols=min(len(histories), 4 if len(histories) < 5 else 3),
    )
    return _svg(figure)


def sweep(key: str, rates: Mapping[Any, Sequence[float]], chosen: Any) -> bytes:
    figure, axes = _figure(4.2, 2.8)
    axes.plot(list(rates), [np.mean(seeds) for seeds in rates.values()], color=COLOURS[3], marker="o")
    for value, seeds in rates.items():
        axes.plot([value] * len(seeds), seeds, marker="_", color=COLOURS[3], linestyle="none")
    axes.axvline(chosen, color=COLOURS[0], linestyle=":", linewidth=1)
    axes.set(xlabel=key, ylabel="Dev error rate (%)")
    return _svg(figure)


def posteriorgram(posteriors: Mapping[str, np.ndarray], segments: Sequence[tuple[str, int, int]]) -> bytes:
    """`posteriors` has each phone's probability by frame; `segments` the reference phones with first and end frames."""
    phones = list(dict.fromkeys(phone for phone, _, _ in segments))
    phones += [phone for phone, row in posteriors.items() if phone not in phones and row.max() > 0.5]
    figure, axes = _figure(8, 1 + 0.125 * len(phones))
    extent = 0, segments[-1][2], len(phones) - 0.5, -0.5
    rows = np.stack([posteriors[phone] for phone in phones])
    image = axes.imshow(rows, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest", extent=extent)
    for phone, start, end in segments:
        axes.barh(phones.index(phone), end - start, 1, start, fill=False, edgecolor=COLOURS[3], linewidth=0.8)
    axes.set_yticks(range(len(phones)), phones, fontsize=7)
    axes.set(xlabel="Frame", xlim=extent[:2], ylim=extent[2:])
    figure.colorbar(image, label="Posterior probability", aspect=30, pad=0.015)
    return _svg(figure)
