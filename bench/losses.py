"""Physics losses, each by plain autograd as users write it and by `kan_fast.derivatives`.

A problem takes points x in [-1, 1], time first, and returns the loss as a function of the model.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

import kan_fast
from bench.cases import Entry, Network, entries
from kan_fast.comparison.contenders import (
    EQUAL_SIZE,
    KAN_FAST,
    OURS,
    mlp_contenders,
    peer_contenders,
)
from kan_fast.comparison.timing import Step

Loss = Callable[[nn.Module], Tensor]
Problem = Callable[[Tensor, bool], Loss]

OURS_ONE_PASS, MLP_ONE_PASS = f"{OURS}, derivatives", f"{EQUAL_SIZE}, derivatives"
MEMORY_FACTOR = 3  # the graph of a second derivative, against that of a plain step


def _gradient(u: Tensor, x: Tensor) -> Tensor:
    return torch.autograd.grad(u, x, torch.ones_like(u), create_graph=True)[0]


def _laplacian(model: nn.Module, x: Tensor, one_pass: bool) -> tuple[Tensor, Tensor]:
    if one_pass:
        u, u_xx, u_yy = kan_fast.derivatives(model, x, [(), (0, 0), (1, 1)])
        return u, u_xx + u_yy
    x = x.detach().requires_grad_()
    u = model(x)
    u_x, u_y = _gradient(u, x).unbind(1)
    return u, _gradient(u_x, x)[:, :1] + _gradient(u_y, x)[:, 1:]


def _motion(
    model: nn.Module, x: Tensor, one_pass: bool, masses: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Every output and its rate, and the accelerations of the first `masses` outputs."""
    if one_pass:
        u, u_t, u_tt = kan_fast.derivatives(model, x, [(), (0,), (0, 0)])
        return u, u_t, u_tt[:, :masses]
    x = x.detach().requires_grad_()
    u = model(x)
    rates = [_gradient(column, x)[:, 0] for column in u.unbind(1)]
    accelerations = [_gradient(rate, x)[:, 0] for rate in rates[:masses]]
    return u, torch.stack(rates, 1), torch.stack(accelerations, 1)


def laplacian(x: Tensor, one_pass: bool) -> Loss:
    """The mean square of Δu - 1."""
    return lambda model: (_laplacian(model, x, one_pass)[1] - 1).square().mean()


def helmholtz(x: Tensor, one_pass: bool) -> Loss:
    """Δu + u = f for u = sin(πx) sin(4πy), on a square lattice with as many points as x."""
    side = torch.linspace(-1, 1, round(len(x) ** 0.5)).to(x)
    x = torch.cartesian_prod(side, side)
    boundary = (x.abs().amax(1) == 1).nonzero()[:, 0]
    f = (1 - 17 * torch.pi**2) * torch.sin(torch.pi * x[:, :1]) * torch.sin(4 * torch.pi * x[:, 1:])

    def loss(model: nn.Module) -> Tensor:
        u, second = _laplacian(model, x, one_pass)
        return (second + u - f).square().mean() + u[boundary].square().mean()

    return loss


def swing(x: Tensor, one_pass: bool) -> Loss:
    """0.4 δ'' + 0.15 δ' + 0.2 sin δ = P, for t in [0, 20] and P in [0.08, 0.18]."""
    starts, half_time = 40, 10
    x[:starts, 0] = -1
    power = 0.13 + 0.05 * x[:, 1:]

    def loss(model: nn.Module) -> Tensor:
        u, u_t, u_tt = _motion(model, x, one_pass, masses=1)
        speed = u_t / half_time
        residual = 0.4 / half_time**2 * u_tt + 0.15 * speed + 0.2 * torch.sin(u) - power
        initial = torch.cat([u[:starts], speed[:starts]]) - 0.1
        return residual[starts:].square().mean() + initial.square().mean()

    return loss


def four_bus(x: Tensor, one_pass: bool) -> Loss:
    """m δ'' + d δ' + Σ B sin(δi - δj) = P on two generators and two loads, for t in [0, 5].

    The network is that of Stiasny, Misyris and Chatzivasileiadis (2020).
    """
    starts, half_time = 80, 2.5
    x[:starts, 0] = -1
    inertia, damping = x.new_tensor([0.3, 0.2]), x.new_tensor([0.15, 0.3, 0.25, 0.2])
    lines = x.new_tensor([[0, 0, 0.5, 1.2], [0, 0, 1.4, 0.8], [0, 0, 0, 0.1], [0, 0, 0, 0]])
    lines = lines + lines.T
    power = x.new_tensor([0.1, 0.2, -0.2, -0.1]) * (5 + 4.5 * x[:, 1:])

    def loss(model: nn.Module) -> Tensor:
        u, u_t, u_tt = _motion(model, x, one_pass, masses=2)
        speed, sine, cosine = u_t / half_time, torch.sin(u), torch.cos(u)
        flow = sine * (cosine @ lines) - cosine * (sine @ lines)
        force = nn.functional.pad(inertia / half_time**2 * u_tt, (0, 2))
        residual = force + damping * speed + flow - power
        initial = torch.cat([u[:starts], speed[:starts, :2]], 1)
        return residual[starts:].square().mean() + initial.square().mean()

    return loss


def gradient_step(problem: Problem, one_pass: bool, model: nn.Module, x: Tensor) -> Step:
    """The loss and its weight gradients."""
    loss = problem(x, one_pass)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    return lambda: torch.autograd.grad(loss(model), weights, allow_unused=True)


def physics_entries(network: Network, make_step: Callable[..., Step]) -> list[Entry]:
    """Ours and the tanh MLPs both ways, and the peers by autograd, which they cannot compile."""
    layers = network.layers()
    mlps = mlp_contenders(layers, nn.Tanh)
    one_pass = [replace(KAN_FAST, name=OURS_ONE_PASS), replace(mlps[-1], name=MLP_ONE_PASS)]
    plain = [KAN_FAST, *mlps, *peer_contenders(layers, compiled=False)]
    return [
        *entries(network, one_pass, partial(make_step, True)),
        *entries(network, plain, partial(make_step, False), MEMORY_FACTOR),
    ]
