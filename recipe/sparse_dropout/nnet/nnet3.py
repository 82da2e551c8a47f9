"""A trained MLP or TDNN restated as the lines of an nnet3 config file, with the matrices that they name."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import nn

from .dropout import SparseDropout
from .mlp import Mlp
from .network import Network
from .tdnn import Tdnn


class Nnet3:
    """The network, behind a linear filter that is folded into its first layer.

    The filter is `taps` (offset, output, input), centred on the frame, plus `constant`.
    """

    def __init__(self, network: Network, taps: np.ndarray, constant: np.ndarray) -> None:
        self.network, self.taps, self.constant = network, taps, constant
        self.lines = [f"input-node name=input dim={taps.shape[2]}"]
        self.matrices: dict[str, np.ndarray] = {}
        encoder: Any = network.encoder
        logits = self._tdnn(encoder) if isinstance(encoder, Tdnn) else self._mlp(encoder)
        self._node("log-softmax", f"LogSoftmaxComponent dim={len(network.log_priors)}", logits)
        self.lines.append("output-node name=output input=log-softmax")

    def _mlp(self, mlp: Mlp) -> str:
        z = self._affine("affine1", *self._first_layer(mlp.linears[0], self.network.offsets.tolist()))
        rules: list = list(mlp.rules)
        for number, (layer, rule) in enumerate(zip(mlp.linears[1:], rules, strict=True), 2):
            z = self._affine(f"affine{number}", _matrix(layer), self._units(z, rule, layer.in_features))
        return z

    def _tdnn(self, tdnn: Tdnn) -> str:
        # nnet3's normalisation does not subtract the mean, so every layer that adds to the blocks' sum is centred.
        stride, reach, width = tdnn.shape.stride, tdnn.shape.context, tdnn.first.out_features
        matrix, source = self._first_layer(tdnn.first, range(-reach, stride + reach))
        total = self._affine("first", matrix - matrix.mean(0), source)
        blocks: list = list(tdnn.blocks)
        for number, block in enumerate(blocks, 1):
            h, gap = self._node(f"norm{number}", f"NormalizeComponent dim={width}", total), block.dilation * stride
            z = self._affine(f"expand{number}", _matrix(block.expand), _spliced(h, [-gap, 0, gap]))
            matrix, units = _matrix(block.project), self._units(z, block.rule, block.project.in_features)
            change = self._affine(f"project{number}", matrix - matrix.mean(0), units)
            total = self._node(f"sum{number}", f"NoOpComponent dim={width}", f"Sum({total}, {change})")
        h = self._node("norm", f"NormalizeComponent dim={width}", total)
        parts = [self._affine(f"spread{i}", part, h) for i, part in enumerate(np.split(_matrix(tdnn.spread), stride))]
        # Frame t takes part t mod stride of the step that it lies in.
        each = f"Switch({', '.join(f'Round({part}, {stride})' for part in parts)})" if stride > 1 else parts[0]
        units = self._node("frames", f"RectifiedLinearComponent dim={tdnn.output.in_features}", each)
        return self._affine("logits", _matrix(tdnn.output), units)

    def _first_layer(self, layer: nn.Linear, window: Sequence[int]) -> tuple[np.ndarray, str]:
        """Its matrix with filter, splicing and normalisation folded in, and the input frames that it reads."""
        weights = (layer.weight.double().view(layer.out_features, len(window), -1) / self.network.std).numpy()
        bias = layer.bias.numpy() + weights.sum(axis=1) @ (self.constant - self.network.mean.numpy())
        folded: dict[int, np.ndarray] = {}
        for position, centre in enumerate(window):
            for offset, tap in enumerate(self.taps, centre - len(self.taps) // 2):
                if tap.any():
                    folded[offset] = folded.get(offset, 0) + weights[:, position] @ tap
        offsets = sorted(folded)
        return np.column_stack([*(folded[offset] for offset in offsets), bias]), _spliced("input", offsets)

    def _units(self, z: str, rule: SparseDropout, dim: int) -> str:
        """The descriptor of y * (1 - p)."""
        sigmoid, is_sigmoid = f"SigmoidComponent dim={dim}", rule.activation == "sigmoid"
        y = self._node(f"{z}.y", sigmoid if is_sigmoid else f"RectifiedLinearComponent dim={dim}", z)
        if not rule.gamma:
            return f"Scale({1 - rule.rate}, {y})"
        s = y if is_sigmoid else self._node(f"{z}.s", sigmoid, z)
        product = f"ElementwiseProductComponent input-dim={2 * dim} output-dim={dim}"
        ys = self._node(f"{z}.ys", product, f"Append({y}, {s})")
        yss = self._node(f"{z}.yss", product, f"Append({ys}, {s})")
        return f"Sum({y}, Sum(Scale({-rule.gamma}, {ys}), Scale({rule.gamma}, {yss})))"

    def _affine(self, name: str, matrix: np.ndarray, source: str) -> str:
        self.matrices[f"{name}.mat"] = matrix
        return self._node(name, f"AffineComponent matrix={name}.mat", source)

    def _node(self, name: str, component: str, source: str) -> str:
        self.lines.append(f"component name={name} type={component}")
        self.lines.append(f"component-node name={name} component={name} input={source}")
        return name


def _matrix(layer: nn.Linear) -> np.ndarray:
    return np.column_stack([layer.weight, layer.bias])


def _spliced(source: str, offsets: Sequence[int]) -> str:
    return "Append(" + ", ".join(f"Offset({source}, {offset})" for offset in offsets) + ")"
