"""The dropout rule: equations 2 to 7 of the paper."""

from torch import Tensor, nn

from .coin import Coin


class SparseDropout(nn.Module):
    """An activation function and its dropout: use it in place of `nn.Sigmoid()` or `nn.ReLU()`.

    A unit with pre-activation z and s = sigmoid(z) is dropped with probability p = gamma * s * (1 - s). Training
    passes on its output y or 0, with no rescaling; evaluation passes on the expectation y * (1 - p).
    `SparseDropout(gamma=0, rate=r)` is standard dropout, with p = r.

    For a rule of your own, override `probability` or `activate`.
    """

    def __init__(self, gamma: float = 1.2, rate: float = 0.0, activation: str = "sigmoid") -> None:
        super().__init__()
        if not (0 <= gamma <= 4 and 0 <= rate < 1) or (gamma and rate):
            raise ValueError("give gamma from 0 to 4, or gamma=0 and a rate from 0 to under 1")
        if activation not in ("sigmoid", "relu"):
            raise ValueError("activation must be sigmoid or relu")
        self.gamma, self.rate, self.activation = gamma, rate, activation
        self.coin = Coin()

    def activate(self, z: Tensor) -> Tensor:
        """The units' outputs y."""
        return z.sigmoid() if self.activation == "sigmoid" else z.relu()

    def probability(self, z: Tensor, y: Tensor) -> Tensor | float:
        """The chance that each unit is dropped."""
        if not self.gamma:
            return self.rate
        is_sigmoid = self.activation == "sigmoid" and type(self).activate is SparseDropout.activate
        s = y if is_sigmoid else z.sigmoid()
        return self.gamma * s * (1 - s)  # gamma times equation 4

    def forward(self, z: Tensor) -> Tensor:
        y = self.activate(z)
        p = self.probability(z, y)
        if isinstance(p, float) and p == 0:
            return y
        if self.training:
            return y * self.coin.misses(p, like=y)  # equations 2 and 5
        # A p beyond 0 or 1 means never or always, here as in training.
        p = p.clamp(0, 1) if isinstance(p, Tensor) else min(max(p, 0), 1)
        return y * (1 - p)  # equations 3 and 6

    def extra_repr(self) -> str:
        return f"gamma={self.gamma}, rate={self.rate}, activation={self.activation}"
