"""Exporting a network as a native nnet3 model, which Kaldi runs with no Python."""

from pathlib import Path
from typing import TYPE_CHECKING

from .files import write_lines
from .hybrid import Hybrid
from .kaldi.archives import read_matrices, write_matrices, write_matrix
from .kaldi.features import Pipeline
from .kaldi.jobs import run, sh
from .kaldi.models import copy_files
from .stamps import Step, Work

if TYPE_CHECKING:
    from numpy import ndarray

    from .nnet.dropout import SparseDropout
    from .nnet.network import Network

REACH = 64  # frames: more than any deltas or splicing look ahead
IMPULSE = 2.0**20  # large, so that an LDA's offset rounds nothing away


def export_step(model_dir: Path, target: Path) -> Step:
    model = Hybrid(model_dir)
    return Step("export", target, lambda: {"model": model.inputs()}, lambda work: _export(work, model))


def _export(work: Work, model: Hybrid) -> None:
    import numpy as np

    from .nnet.store import load_model

    network, folder = load_model(model.dir), work.folder()
    # fMLLR comes last and differs by speaker, so nothing before it can be folded in.
    pipeline = Pipeline() if model.pipeline.fmllr else model.pipeline
    dim = model.description.dim if model.pipeline.fmllr else model.description.raw_dim
    offsets, first = _first_layer(network, *_impulse_response(work, pipeline, dim))
    matrices = [first, *(np.column_stack([layer.weight, layer.bias]) for layer in network.linears[1:])]

    lines = [f"input-node name=input dim={dim}"]
    source = "Append(" + ", ".join(f"Offset(input, {offset})" for offset in offsets) + ")"
    for number, matrix in enumerate(matrices, 1):
        write_matrix(folder / f"{number}.mat", matrix)
        lines += _node(f"affine{number}", f"AffineComponent matrix={number}.mat", source)
        if number < len(matrices):
            units, source = _hidden_units(network.rule, number, len(matrix))
            lines += units
    lines += _node("log-softmax", f"LogSoftmaxComponent dim={len(matrices[-1])}", f"affine{len(matrices)}")
    write_lines(folder / "nnet.config", [*lines, "output-node name=output input=log-softmax"])
    write_lines(folder / "priors", [" ".join(["[", *map(str, network.log_priors.double().exp().tolist()), "]"])])
    script = "cd {}; nnet3-init nnet.config - | nnet3-am-init {} - - | nnet3-am-adjust-priors - priors {}"
    run(work, "nnet3", sh(script, folder, model.dir / "final.mdl", work.out / "final.mdl"))
    write_lines(work.out / "cmvn_opts", ["--norm-means=false" if pipeline.cmvn is None else " ".join(pipeline.cmvn)])
    copy_files(model.dir, work.out, "tree", "phones.txt")


def _impulse_response(work: Work, pipeline: Pipeline, dim: int) -> tuple["ndarray", "ndarray"]:
    """Deltas and LDA are linear filters: measure Kaldi's own. Returns taps (offset, output, input) and a constant."""
    import numpy as np

    probes = np.zeros((dim + 1, 2 * REACH + 1, dim), dtype=np.float32)
    probes[range(dim), REACH, range(dim)] = IMPULSE
    with (path := work.folder() / "probes.ark").open("wb") as file:
        write_matrices(file, ((str(i), probe) for i, probe in enumerate(probes)))
    script = sh("copy-feats ark:{} ark:-", path) + pipeline.linear_stages()
    *responses, rest = (matrix.astype(np.float64) for _, matrix in read_matrices(work, "probe", script))
    return (np.stack(responses, axis=2) - rest[:, :, None])[::-1] / IMPULSE, rest[0]


def _first_layer(network: "Network", taps: "ndarray", constant: "ndarray") -> tuple[list[int], "ndarray"]:
    """The input frames that the first layer reads, and its matrix with filter, splicing and normalisation folded in."""
    import numpy as np

    layer = network.linears[0]
    window = network.offsets.tolist()
    weights = (layer.weight.double().view(layer.out_features, len(window), -1) / network.std).numpy()
    bias = layer.bias.numpy() + weights.sum(axis=1) @ (constant - network.mean.numpy())
    folded: dict[int, np.ndarray] = {}
    for position, centre in enumerate(window):
        for offset, tap in enumerate(taps, centre - REACH):
            if tap.any():
                folded[offset] = folded.get(offset, 0) + weights[:, position] @ tap
    offsets = sorted(folded)
    return offsets, np.column_stack([*(folded[offset] for offset in offsets), bias])


def _node(name: str, component: str, source: str) -> list[str]:
    return [f"component name={name} type={component}", f"component-node name={name} component={name} input={source}"]


def _hidden_units(rule: "SparseDropout", number: int, dim: int) -> tuple[list[str], str]:
    """The nodes for one layer's y * (1 - p), and the descriptor of that value."""
    z, y, s, ys, yss = (f"{name}{number}" for name in ("affine", "y", "s", "ys", "yss"))
    sigmoid = f"SigmoidComponent dim={dim}"
    lines = _node(y, sigmoid if rule.activation == "sigmoid" else f"RectifiedLinearComponent dim={dim}", z)
    if not rule.gamma:
        return lines, f"Scale({1 - rule.rate}, {y})"
    if rule.activation == "sigmoid":
        s = y
    else:
        lines += _node(s, sigmoid, z)
    product = f"ElementwiseProductComponent input-dim={2 * dim} output-dim={dim}"
    lines += _node(ys, product, f"Append({y}, {s})") + _node(yss, product, f"Append({ys}, {s})")
    return lines, f"Sum({y}, Sum(Scale({-rule.gamma}, {ys}), Scale({rule.gamma}, {yss})))"
