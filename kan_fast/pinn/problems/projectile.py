"""Every flight of a projectile at once: a system of ODEs, swept over its launch velocity."""

from numpy import ndarray

from kan_fast.pinn import Box, Condition, Problem

GRAVITY = 9.8

domain = Box(t=(0, 1), parameters={"v0x": (0, 5), "v0z": (0, 5)})
problem = Problem(
    domain,
    fields=["x", "z"],
    equations=lambda p: [p.x_tt, p.z_tt + GRAVITY],
    conditions=[Condition(domain.initial, lambda p: [p.x, p.z, p.x_t - p.v0x, p.z_t - p.v0z])],
)


def reference(t: ndarray, v0x: ndarray, v0z: ndarray) -> dict[str, ndarray]:
    return {"x": v0x * t, "z": v0z * t - GRAVITY * t**2 / 2}
