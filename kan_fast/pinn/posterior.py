"""Draws of the fields and the unknowns, given noisy measurements."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from kan_fast.arguments import check_integer
from kan_fast.extras import require
from kan_fast.pinn.solution import Solution, Values
from kan_fast.pinn.tangent import Tangent
from kan_fast.training.normal_equations import MOST_WEIGHTS
from kan_fast.training.seeds import seeded

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MIXED = 1.05  # of R-hat
_DIVERGENT = 0.01  # of the draws
_WATCHED = 64  # points at which the fields' chains are compared
_DEPTH = 6  # of a trajectory's tree


@dataclass(frozen=True, eq=False)
class Posterior:
    """`posterior(x=xs).u` is (draws, *). The draws of all chains follow one another."""

    solution: Solution = field(repr=False)
    unknowns: dict[str, Tensor] = field(repr=False)  # (draws,), for each constant
    r_hat: dict[str, float]  # split, by field and unknown: the worst over the domain
    effective_draws: dict[str, float]  # likewise
    divergences: int
    _tangent: Tangent = field(repr=False)
    _z: Tensor = field(repr=False)  # (draws, directions)

    @property
    def converged(self) -> bool:
        """Whether the fit had, the chains agree, and hardly a trajectory diverged."""
        is_mixed = all(value < _MIXED for value in self.r_hat.values())
        return (
            self.solution.converged and is_mixed and self.divergences <= _DIVERGENT * len(self._z)
        )

    def __call__(self, /, **coordinates: Any) -> Values:
        x = self.solution.stacked(coordinates)

        def partial_at(partial: tuple[int, ...]) -> Tensor:
            rows = self.solution.problem.wrapped(x.reshape(-1, x.shape[-1]))
            drawn = _drawn(self._tangent, self._z, rows, partial)
            return drawn.reshape(len(drawn), *x.shape[:-1], drawn.shape[-1]).to(x.device)

        return Values(self.solution.problem.names, x, partial_at)

    def interval(self, name: str, level: float = 0.95) -> tuple[float, float]:
        """The central credible interval of an unknown constant."""
        if name not in self.unknowns or not 0 < level < 1:
            raise ValueError(
                f"interval takes one of {list(self.unknowns)} and a level between 0 and 1, not "
                f"{name!r} and {level!r}"
            )
        low, high = (
            float(self.unknowns[name].quantile((1 + side * level) / 2)) for side in (-1, 1)
        )
        return low, high

    def plot(self, /, **fixed: float) -> "Figure":
        """Each field with its 95% band, and each constant's draws."""
        from kan_fast.pinn.posterior_plots import plot_posterior

        return plot_posterior(self, **fixed)


def sample(
    solution: Solution, *, draws: int = 200, warmup: int = 50, chains: int = 4, seed: int = 0
) -> Posterior:
    """Pyro's NUTS, started and preconditioned by a solution that was fitted to `Observations`.

    `draws` and `warmup` are for each chain. A noise that was not stated is taken from the misfit.
    """
    if not isinstance(solution, Solution):
        raise TypeError(f"sample takes the result of solve(problem), not {solution!r}")
    check_integer("draws", draws, 4), check_integer("warmup", warmup, 0)
    if all(term.observed is None for term in solution.survey(0).terms):
        raise ValueError("a posterior needs Observations among the conditions, best with a noise")
    if solution.size > MOST_WEIGHTS:
        raise ValueError(f"sample takes at most {MOST_WEIGHTS} weights, not {solution.size}")
    infer, stats = require("pyro.infer", "bayes"), require("pyro.ops.stats", "bayes")
    tangent, runs, divergences = Tangent(solution, seed), [], 0
    with seeded(seed, tangent.basis.device), torch.inference_mode(False), torch.enable_grad():
        for _ in range(check_integer("chains", chains, 1)):
            kernel = infer.NUTS(
                potential_fn=lambda state: tangent.energy(state["z"]),
                step_size=0.5,
                adapt_mass_matrix=False,
                max_tree_depth=_DEPTH,
            )
            start = {"z": torch.randn_like(tangent.basis[0, : tangent.free]) / 2}
            chain = infer.MCMC(kernel, draws, warmup, start, disable_progbar=True)
            chain.run()
            runs.append(chain.get_samples()["z"])
            divergences += len(chain.diagnostics()["divergences"]["chain 0"])
        z = torch.stack([tangent.settled(free)[0] for free in torch.cat(runs)])
        whole = solution.domain.whole
        x = whole.place(torch.rand(_WATCHED, len(whole.free), dtype=z.dtype, device="cpu"))[0]
    names = solution.problem.names.outputs
    watched = _drawn(tangent, z, x, ())[..., : len(names)].unflatten(0, (chains, draws))
    r_hat = stats.split_gelman_rubin(watched).nan_to_num(math.inf).amax(0).tolist()
    effective = stats.effective_sample_size(watched).amin(0).tolist()
    unknowns = {name: watched[:, :, 0, names.index(name)].flatten() for name in solution.unknowns}
    by_name = (dict(zip(names, figures, strict=True)) for figures in (r_hat, effective))
    return Posterior(solution, unknowns, next(by_name), next(by_name), divergences, tangent, z)


def _drawn(tangent: Tangent, z: Tensor, x: Tensor, partial: tuple[int, ...]) -> Tensor:
    """(draws, N, outputs)."""
    values, slopes = tangent.linearized(x.to(z.device), [partial])
    return values + (slopes[0] @ z.T).movedim(-1, 0)
