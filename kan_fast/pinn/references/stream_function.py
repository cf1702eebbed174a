"""The lid-driven cavity, by a Legendre-Galerkin method for its stream function ψ.

ψ is a lift, which meets every boundary condition and holds the singularities of the lid's corners,
plus a polynomial that is clamped on all four sides. The velocity is (ψ_y, -ψ_x).
"""

import math
from functools import cache

import numpy as np
import torch
from numpy import ndarray, pi
from numpy.polynomial import legendre
from torch import Tensor

_COARSE_MODES, _REYNOLDS_FACTOR, _MAX_NEWTON_STEPS = 28, 1.6, 20
# Orders of derivation in x and y.
_X, _Y, _LAPLACIAN = (1, 0), (0, 1), [(2, 0), (0, 2)]


def cavity_velocity(
    x: ndarray, y: ndarray, reynolds: float, modes: int = 56
) -> tuple[ndarray, ndarray]:
    """(u, v) in the unit square whose lid, y = 1, moves at unit speed; zero at its two corners.

    The default `modes` leave a relative L2 error near 1e-4 at Re 400, and 6e-4 at Re 2000.
    """
    x, y = np.broadcast_arrays(np.asarray(x, float), np.asarray(y, float))
    weights = _solve(reynolds, modes)
    along_x, along_y = _clamped_basis(x.ravel(), modes), _clamped_basis(y.ravel(), modes)
    lift_x, lift_y, _ = _lift(torch.tensor(x.ravel()), torch.tensor(y.ravel()))
    u = lift_y + (along_x[0] @ weights * along_y[1]).sum(1)
    v = -lift_x - (along_x[1] @ weights * along_y[0]).sum(1)
    corner = (y == 1) & ((x == 0) | (x == 1))
    return np.where(corner, 0, u.reshape(x.shape)), np.where(corner, 0, v.reshape(x.shape))


@cache
def _solve(reynolds: float, modes: int) -> Tensor:
    """The polynomial's weights, (modes, modes). Newton's method follows Re up on a coarse basis."""
    weights = torch.zeros(_COARSE_MODES, _COARSE_MODES, dtype=torch.float64)
    stages = max(math.ceil(math.log(reynolds / 100, _REYNOLDS_FACTOR)), 0)
    for stage in range(stages, -1, -1):
        weights = _newton(weights, reynolds / _REYNOLDS_FACTOR**stage, tolerance=1e-2)
    added = modes - _COARSE_MODES
    return _newton(torch.nn.functional.pad(weights, (0, added, 0, added)), reynolds, tolerance=1e-4)


def _newton(weights: Tensor, reynolds: float, tolerance: float) -> Tensor:
    """Zeroes the integral of Δψ (Δχ / Re + u χ_x + v χ_y) for each basis function χ."""
    modes = len(weights)
    nodes, lengths = (torch.tensor(a) / 2 for a in legendre.leggauss(3 * modes // 2 + 6))
    nodes, areas = nodes + 0.5, torch.outer(lengths, lengths)
    basis = _clamped_basis(nodes.numpy(), modes)
    lift_x, lift_y, lift_laplacian = _lift(*torch.meshgrid(nodes, nodes, indexing="ij"))

    def derivative(order: tuple[int, int]) -> Tensor:
        return basis[order[0]] @ weights @ basis[order[1]].T

    def products(test: int, trial: int) -> Tensor:  # (nodes, modes * modes)
        return (basis[test][:, :, None] * basis[trial][:, None, :]).flatten(1)

    for _ in range(_MAX_NEWTON_STEPS):
        laplacian = areas * (lift_laplacian + sum(map(derivative, _LAPLACIAN)))
        # What multiplies each derivative of χ in the bracket.
        factors = {_X: lift_y + derivative(_Y), _Y: -lift_x - derivative(_X)}
        factors |= dict.fromkeys(_LAPLACIAN, torch.full_like(areas, 1 / reynolds))
        residual = sum(basis[i].T @ (laplacian * f) @ basis[j] for (i, j), f in factors.items())
        # The Jacobian's terms: a derivative of χ, one of the change in ψ, and their coefficient.
        terms = [(test, trial, areas * f) for test, f in factors.items() for trial in _LAPLACIAN]
        terms += [(_X, _Y, laplacian), (_Y, _X, -laplacian)]
        in_x = torch.cat([products(test[0], trial[0]) for test, trial, _ in terms])
        in_y = torch.cat([f @ products(test[1], trial[1]) for test, trial, f in terms])
        jacobian = (in_x.T @ in_y).view([modes] * 4).transpose(1, 2).reshape(modes**2, -1)
        step = torch.linalg.solve(jacobian, torch.as_tensor(residual).flatten())
        weights = weights - step.view_as(weights)
        if step.norm() < tolerance * weights.norm():
            return weights
    raise RuntimeError(f"the cavity's reference did not converge at Re {reynolds:.0f}")


def _clamped_basis(x: ndarray, modes: int) -> list[Tensor]:
    """Shen's polynomials, flat and zero at 0 and 1, and two derivatives; each (points, modes)."""
    k = np.arange(modes)
    series = np.zeros((modes + 4, modes))
    series[k, k], series[k + 2, k], series[k + 4, k] = 2 * k + 7, -2 * (2 * k + 5), 2 * k + 3
    series /= 2 * k + 7
    return [
        torch.tensor(
            legendre.legvander(2 * x - 1, modes + 3 - order) @ legendre.legder(series, order, scl=2)
        )
        for order in range(3)
    ]


@torch.enable_grad()
def _lift(x: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """ψ_x, ψ_y and Δψ of Taylor's flow in each of the lid's corners, faded out across the box."""
    x, y = x.clone().requires_grad_(), y.clone().requires_grad_()

    def fade(s: Tensor) -> Tensor:
        return 1 - s**2 * (3 - 2 * s)

    def corner(along: Tensor, depth: Tensor) -> Tensor:
        angle = torch.atan2(depth, along)
        taylor = (angle * (along + pi / 2 * depth) - pi**2 / 4 * depth) / (pi**2 / 4 - 1)
        return fade(along) * fade(depth) * taylor

    psi = corner(x, 1 - y) + corner(1 - x, 1 - y)
    psi_x, psi_y = torch.autograd.grad(psi.sum(), (x, y), create_graph=True)
    (psi_xx,) = torch.autograd.grad(psi_x.sum(), x, retain_graph=True)
    (psi_yy,) = torch.autograd.grad(psi_y.sum(), y)
    return psi_x.detach(), psi_y.detach(), psi_xx + psi_yy
