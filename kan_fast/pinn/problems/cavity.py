"""Steady flow in a square under a sliding lid: the Navier-Stokes equations at Re 400."""

from numpy import ndarray

from kan_fast.pinn import Box, Condition, Problem
from kan_fast.pinn.references.stream_function import cavity_velocity


def cavity(reynolds: float) -> Problem:
    domain = Box(x=(0, 1), y=(0, 1))
    walls = domain.at(x=0) | domain.at(x=1) | domain.at(y=0)
    return Problem(
        domain,
        fields=["u", "v", "p"],
        equations=lambda p: [
            p.u * p.u_x + p.v * p.u_y + p.p_x - (p.u_xx + p.u_yy) / reynolds,
            p.u * p.v_x + p.v * p.v_y + p.p_y - (p.v_xx + p.v_yy) / reynolds,
            p.u_x + p.v_y,
        ],
        conditions=[
            Condition(domain.at(y=1), lambda p: [p.u - 1, p.v]),
            Condition(walls, lambda p: [p.u, p.v]),
            Condition(domain.at(x=0.5, y=0), lambda p: p.p),  # only differences of pressure matter
        ],
    )


problem = cavity(reynolds=400)


def reference(x: ndarray, y: ndarray, reynolds: float = 400) -> dict[str, ndarray]:
    u, v = cavity_velocity(x, y, reynolds)
    return {"u": u, "v": v}
