"""How hard the equations are, read from the balance of their terms."""

import torch

from kan_fast.pinn.names import TIME, Channel
from kan_fast.pinn.scaling import reach
from kan_fast.pinn.survey import Survey


def radians_in_time(survey: Survey) -> float:
    """How far the equations can turn a field in half the window: `w T / 2` for u'' + w^2 u."""
    equations, ranges = survey.terms[0], survey.network.ranges
    time = list(ranges).index(TIME)
    orders = torch.tensor([partial.count(time) for _, partial in equations.channels], device="cpu")
    sizes = [
        survey.typical[tuple(c for c in partial if c != time)][field]
        / reach((time,) * partial.count(time), ranges)
        for field, partial in equations.channels
    ]
    radians = 0.0
    for parts in (survey.slopes.abs() * torch.stack(sizes)).cpu():
        *lower, top = torch.bincount(orders[parts > 0], parts[parts > 0], minlength=1).tolist()
        for order, part in enumerate(lower):
            radians = max(radians, (part / top) ** (1 / (len(lower) - order)))
    return radians


def thin_layers(survey: Survey) -> tuple[list[Channel], float]:
    """The channels of the highest order, and their least share of an equation, as in 1 / Re.

    A small share means thin layers, unless the rest makes waves, as in Helmholtz's equation.
    """
    equations, ranges = survey.terms[0], survey.network.ranges
    order = max(len(partial) for _, partial in equations.channels)
    highest = [channel for channel in equations.channels if len(channel[1]) == order]
    share = 1.0
    for slopes in survey.slopes.tolist() if order > 1 else ():
        parts = {
            (field, partial): slope * float(survey.typical[()][field]) / reach(partial, ranges)
            for (field, partial), slope in zip(equations.channels, slopes, strict=True)
        }
        top = {channel: parts.pop(channel) for channel in highest}
        for (field, _), part in top.items():
            if part * parts.get((field, ()), 0) * (-1) ** (order // 2) < 0:
                del parts[field, ()]
        if any(top.values()) and any(parts.values()):
            share = min(share, sum(map(abs, top.values())) / sum(map(abs, parts.values())))
    return highest, share
