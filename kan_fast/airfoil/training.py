"""Trains a surrogate on cases from any sources."""

from collections.abc import Sequence
from typing import Any

import torch

from kan_fast.airfoil.cases import Case
from kan_fast.airfoil.losses import loss
from kan_fast.airfoil.network import FlowNetwork
from kan_fast.airfoil.pools import Pools
from kan_fast.airfoil.surrogate import Surrogate
from kan_fast.training.budget import Budget, progress_bar
from kan_fast.training.seeds import seeded

DEFAULT_SECONDS = 600


def train(
    cases: Sequence[Case] | Pools,
    *,
    seconds: float | None = None,
    steps: int | None = None,
    seed: int = 0,
    learning_rate: float = 5e-3,
    progress: bool | None = None,
    **options: Any,
) -> Surrogate:
    """For ten minutes, unless a budget is given.

    Ctrl-C after the first step gives the network so far, with `is_interrupted` set.
    The options are `layers` ("kan" or "mlp"), `attention` and `width`.
    """
    seconds = DEFAULT_SECONDS if seconds is None and steps is None else seconds
    Budget(seconds, steps)  # any error comes before the work
    with (
        seeded(seed, host := torch.device("cpu")),
        host,
        torch.inference_mode(False),
        torch.enable_grad(),
    ):
        network, pools = (
            FlowNetwork(**options).float(),
            cases if isinstance(cases, Pools) else Pools(cases),
        )
        network.units.span(pools.cases, least_scale=1e-3)
        adam, budget = (
            torch.optim.AdamW(network.parameters(), betas=(0.9, 0.99), fused=True),
            Budget(seconds, steps),
        )
        with progress_bar(budget, progress) as show:
            try:
                while (spent := budget.spent) < 1:
                    adam.param_groups[0]["lr"] = learning_rate * min(1 - spent, 0.05 + 40 * spent)
                    adam.zero_grad()
                    (value := loss(network, pools)).backward()
                    torch.nn.utils.clip_grad_norm_(
                        network.parameters(), 1.0, error_if_nonfinite=True
                    )
                    adam.step()
                    budget.taken += 1
                    show(f"step {budget.taken}, loss {value.item():.3g}")
            except KeyboardInterrupt:
                if not budget.taken:
                    raise
                return Surrogate(network.eval(), pools.regimes, is_interrupted=True)
    return Surrogate(network.eval(), pools.regimes)
