"""Triton kernels for the fused step. Matrices are row-major and padded with zeros to multiples of 64.

They use nothing that is particular to one generation of GPU.
"""

import triton
import triton.language as tl

from ..updater import ADAM_BETA2, ADAM_EPSILON

BETA2 = tl.constexpr(ADAM_BETA2)
EPSILON = tl.constexpr(ADAM_EPSILON)


@triton.jit
def _tile(TILE: tl.constexpr, WIDTH: tl.constexpr):
    return tl.program_id(0) * TILE + tl.arange(0, TILE), tl.program_id(1) * WIDTH + tl.arange(0, WIDTH)


@triton.jit
def _product(
    a, b, rows, cols, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr,
    A_TRANSPOSED: tl.constexpr, B_TRANSPOSED: tl.constexpr,
    TILE: tl.constexpr, WIDTH: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    """One tile of an (M, K) by (K, N) product, whose factors may be stored transposed."""
    total = tl.zeros((TILE, WIDTH), tl.float32)
    for start in range(0, K, DEPTH):
        k = start + tl.arange(0, DEPTH)
        left = a + (k[None, :] * M + rows[:, None] if A_TRANSPOSED else rows[:, None] * K + k[None, :])
        right = b + (cols[None, :] * K + k[:, None] if B_TRANSPOSED else k[:, None] * N + cols[None, :])
        total = tl.dot(tl.load(left), tl.load(right), total)
    return total


@triton.jit
def layer(
    x, weight, bias, out, extra, seed, gamma, rate, real_rows, real_cols,
    ACTIVATION: tl.constexpr, NOISE: tl.constexpr, DOWNWARD: tl.constexpr,
    M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, TILE: tl.constexpr, WIDTH: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    """out = activation(x @ weight.T + bias), or with weight for weight.T if DOWNWARD.

    NOISE "dropout" applies the dropout rule. NOISE "sample" is an RBM's positive phase: `extra` gets a binary sample,
    and `out` the probabilities with the sign that they have in the gradient.
    """
    rows, cols = _tile(TILE, WIDTH)
    z = (
        _product(x, weight, rows, cols, M, N, K, False, not DOWNWARD, TILE, WIDTH, DEPTH)
        + tl.load(bias + cols)[None, :]
    )
    s = tl.sigmoid(z)
    y = z
    if ACTIVATION == "sigmoid":
        y = s
    if ACTIVATION == "relu":
        y = tl.maximum(z, 0.0)
    y = tl.where((rows[:, None] < real_rows) & (cols[None, :] < real_cols), y, 0.0)
    place = rows[:, None] * N + cols[None, :]
    if NOISE == "dropout":
        y = tl.where(tl.rand(tl.load(seed), place) >= rate + gamma * s * (1 - s), y, 0.0)
    if NOISE == "sample":
        tl.store(extra + place, tl.where(tl.rand(tl.load(seed), place) < y, 1.0, 0.0))
        y = -y
    elif extra is not None:
        # The slope is stored because a y near 1, once rounded to bf16, no longer gives it.
        tl.store(extra + place, y * (1 - y) if ACTIVATION == "sigmoid" else tl.where(y > 0, 1.0, 0.0))
    tl.store(out + place, y)


@triton.jit
def backward(
    delta, weight, slope, out,
    M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, TILE: tl.constexpr, WIDTH: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    """out = (delta @ weight) * slope"""
    rows, cols = _tile(TILE, WIDTH)
    place = rows[:, None] * N + cols[None, :]
    total = _product(delta, weight, rows, cols, M, N, K, False, False, TILE, WIDTH, DEPTH)
    tl.store(out + place, total * tl.load(slope + place).to(tl.float32))


@triton.jit
def _descend(value, velocity, square, place, gradient, schedule, decay):
    """A step of SGD with momentum or, given `square`, of AdamW. Returns the new values."""
    rate, momentum = tl.load(schedule), tl.load(schedule + 1)
    direction = momentum * tl.load(velocity + place)
    if square is None:
        direction += gradient
        tl.store(velocity + place, direction)
    else:
        number = tl.load(schedule + 2)
        direction += (1 - momentum) * gradient
        power = BETA2 * tl.load(square + place) + (1 - BETA2) * gradient * gradient
        tl.store(velocity + place, direction)
        tl.store(square + place, power)
        spread = tl.sqrt(power / (1 - tl.exp(number * tl.log(tl.full((), BETA2, tl.float32))))) + EPSILON
        direction = direction / (spread * (1 - tl.exp(number * tl.log(tl.maximum(momentum, 1e-30)))))
    new = tl.load(value + place) * (1 - rate * decay) - rate * direction
    tl.store(value + place, new)
    return new


@triton.jit
def update(
    delta, x, weight, velocity, square, copy, bias, bias_velocity, bias_square, schedule, decay,
    M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, TILE: tl.constexpr, WIDTH: tl.constexpr, DEPTH: tl.constexpr,
):  # fmt: skip
    """The gradient delta.T @ x, the optimiser and the low-precision copy at once: no gradient reaches memory."""
    rows, cols = _tile(TILE, WIDTH)
    place = rows[:, None] * N + cols[None, :]
    gradient = _product(delta, x, rows, cols, M, N, K, True, False, TILE, WIDTH, DEPTH)
    tl.store(copy + place, _descend(weight, velocity, square, place, gradient, schedule, decay))
    if tl.program_id(1) == 0:
        sums = tl.zeros((TILE,), tl.float32)
        for start in range(0, K, 64):
            sums += tl.sum(tl.load(delta + (start + tl.arange(0, 64))[:, None] * M + rows[None, :]).to(tl.float32), 0)
        _descend(bias, bias_velocity, bias_square, rows, sums, schedule, 0.0)


@triton.jit
def cross_entropy(logits, labels, delta, loss, real_cols, N: tl.constexpr, BLOCK: tl.constexpr):
    """For one frame: delta = softmax - target, and its loss added to `loss`."""
    row, cols = tl.program_id(0), tl.arange(0, BLOCK)
    z = tl.load(logits + row * N + cols, cols < real_cols, -float("inf"))
    z -= tl.max(z, 0)
    total, target = tl.sum(tl.exp(z), 0), cols == tl.load(labels + row)
    tl.store(delta + row * N + cols, tl.exp(z) / total - tl.where(target, 1.0, 0.0), cols < real_cols)
    tl.store(loss + row, tl.load(loss + row) + tl.log(total) - tl.sum(tl.where(target, z, 0.0), 0))


@triton.jit
def visible_update(data, reconstruction, bias, velocity, loss, schedule, M: tl.constexpr, N: tl.constexpr):
    """For 16 of an RBM's visible units: the step of their biases, and their squared errors added to `loss`."""
    cols = tl.program_id(0) * 16 + tl.arange(0, 16)
    sums, squares = tl.zeros((16,), tl.float32), tl.zeros((16,), tl.float32)
    for start in range(0, M, 64):
        place = (start + tl.arange(0, 64))[:, None] * N + cols[None, :]
        error = tl.load(reconstruction + place).to(tl.float32) - tl.load(data + place).to(tl.float32)
        sums += tl.sum(error, 0)
        squares += tl.sum(error * error, 0)
    _descend(bias, velocity, None, cols, sums, schedule, 0.0)
    tl.store(loss + cols, tl.load(loss + cols) + squares)


@triton.jit
def noise(seed, out, BLOCK: tl.constexpr):
    """The random numbers that `layer` draws from this seed, for checking it."""
    place = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + place, tl.rand(tl.load(seed), place))
