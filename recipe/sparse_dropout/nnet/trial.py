"""A dry run of a user's own rule or network, so that a slip in it shows before the hours of work that precede it."""

from collections.abc import Mapping

import torch

from ..core.code import Code, blaming
from ..core.config import Config
from ..core.errors import Error
from .network import Network, dropout_rules

DIM, PDFS, FRAMES = 39, 12, 20


def try_own_code(config: Config, code: Mapping[str, Code]) -> None:
    try:
        with blaming(code.values()):
            network = Network(config, DIM, PDFS, code)
            network.encoder.initialise(network.log_priors)
            if network.framewise:
                inputs = torch.randn(2 * FRAMES, DIM * len(network.offsets))
            else:
                inputs = torch.randn(2, FRAMES + 2 * network.encoder.context, DIM)
            network.loss(inputs, torch.zeros(2, FRAMES, dtype=torch.long))[0].backward()
            network.eval()(torch.randn(FRAMES, DIM))
            rule, z = dropout_rules(config, code)[0], torch.randn(FRAMES, config.network.units[0])
            drops_nothing = torch.equal(rule(z), rule.activate(z))
    except (TypeError, RuntimeError, AttributeError, NotImplementedError) as error:  # it gave us the wrong thing
        names = " with ".join(config.own_code.values())
        raise Error(f"{names} fails in a trial: {type(error).__name__}: {error}\nSee docs/change.md") from None
    if config.dropout.rule and config.dropout.rate and drops_nothing:
        raise Error(
            f"{config.dropout.rule} drops nothing, as dropout.rate={config.dropout.rate:g} gives it a gamma of 0; "
            "add --set dropout.gamma=1.2, or have it use self.rate"
        )
