"""How much detail a problem's sources and conditions have."""

from collections.abc import Sequence

import torch
from torch import Tensor

from kan_fast.pinn.domain import bounds, fixed_names
from kan_fast.pinn.sampling import Sampler
from kan_fast.pinn.terms import Term, constant

_NODES, _LINES = 128, 4
_TAIL = 0.1  # the share of the data that the degree found may leave out


def degree_of_data(
    terms: Sequence[Term], coordinates: Sequence[str], offset: Tensor, sampler: Sampler
) -> float:
    """The polynomial degree that it takes, along any of these coordinates, to follow the residuals
    of constant fields. A network with less finds nothing to hold on to, and stays flat."""
    angles = (torch.arange(_NODES, dtype=torch.float64, device="cpu") + 0.5) * torch.pi / _NODES
    cosines = torch.cos(angles[:, None] * torch.arange(1, _NODES, device="cpu"))
    degree = 0.0
    for term in terms:
        for number, part in enumerate(term.parts if term.observed is None else ()):
            low, high = bounds(part)
            for name in (name for name in coordinates if name not in fixed_names(part)):
                unit = sampler.uniform(_LINES, 1, len(part)).repeat(1, _NODES, 1)
                unit[..., list(part).index(name)] = (1 + angles.cos()) / 2
                x = torch.lerp(low, high, unit).flatten(0, 1).to(sampler.device)
                with torch.no_grad():
                    residuals = term.residuals(term.points_on(number, x), constant(offset, len(x)))
                lines = residuals.cpu().nan_to_num(0, 0, 0).unflatten(1, (_LINES, _NODES))
                energy = (lines @ cosines).square().sum(1)  # (residuals, degrees from 1)
                rounding = 1e-12 * _NODES * lines.square().sum((1, 2))[:, None]
                tails = energy.flip(1).cumsum(1)
                needed = int((tails > _TAIL**2 * tails[:, -1:] + rounding).sum(1).max())
                if (
                    needed < _NODES / 2
                ):  # past that it is a jump or a pole, which depth serves better
                    degree = max(degree, needed / (torch.pi if name in sampler.periodic else 1))
    return degree
