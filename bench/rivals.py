"""DeepXDE and PINA on three built-in problems, set up as their manuals show, against the clock.

Their recipes run for many minutes. Here Adam gets a share of the time, and L-BFGS all the rest.
"""

import copy
import os
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
import torch
import torch._dynamo  # or the first optimiser imports it, in a rival's time
from torch import Tensor, cos, nn, pi, sin
from torch.nn.utils import parameters_to_vector

from kan_fast.pinn import Box
from kan_fast.pinn.problems import allen_cahn, burgers

_MISSING = 'not installed; pip install ".[rivals]" adds it'
_SNAPSHOTS = 40


class Recorder:
    """Keeps models at intervals, to be scored when the clock has stopped."""

    def __init__(self, seconds: float) -> None:
        self.seconds, self.start = seconds, time.perf_counter()
        self.snapshots: list[tuple[float, object]] = []

    def share_used(self) -> float:
        return (time.perf_counter() - self.start) / self.seconds

    def offer(self, snapshot: Callable[[], object], last: bool = False) -> None:
        if last or self.share_used() * _SNAPSHOTS > len(self.snapshots):
            self.snapshots.append((self.share_used() * self.seconds, snapshot()))


class AsSolution(NamedTuple):
    """What `relative_error` needs of a rival's network."""

    domain: Box
    network: nn.Module

    @torch.no_grad()
    def __call__(self, **points: np.ndarray) -> SimpleNamespace:
        x = torch.tensor(np.stack([points[name] for name in self.domain.ranges], 1))
        return SimpleNamespace(u=self.network(x.float())[:, 0].double())


def _zero_on_the_boundary(x: Tensor, u: Tensor) -> Tensor:
    return (1 - x[:, :1] ** 2) * (1 - x[:, 1:] ** 2) * u


def _pinned_at_the_start_and_ends(x: Tensor, u: Tensor) -> Tensor:
    """Holds the ends at -1. The periodic solution stays within 0.01 of that."""
    return x[:, :1] ** 2 * cos(pi * x[:, :1]) + x[:, 1:] * (1 - x[:, :1] ** 2) * u


# DeepXDE's demos build these two problems' conditions into the network. PINA gets the same help.
_CONSTRAINTS = {"helmholtz": _zero_on_the_boundary, "allen-cahn": _pinned_at_the_start_and_ends}


def deepxde(case: str, domain: Box, seconds: float, seed: int) -> Recorder:
    """The networks, points and learning rate of its demo for each problem, in its float32."""
    os.environ["DDE_BACKEND"] = "pytorch"
    dde = pytest.importorskip("deepxde", reason=_MISSING)
    dde.config.set_random_seed(seed)
    dde.optimizers.config.LBFGS_options.update(iter_per_step=25, fun_per_step=50)  # to see the time
    slope, bend = dde.grad.jacobian, dde.grad.hessian

    def burgers_residual(x, u):
        return slope(u, x, j=1) + u * slope(u, x, j=0) - burgers.VISCOSITY * bend(u, x, i=0, j=0)

    def allen_cahn_residual(x, u):
        return slope(u, x, j=1) - allen_cahn.DIFFUSIVITY * bend(u, x, i=0, j=0) - 5 * (u - u**3)

    def helmholtz_residual(x, u):
        source = (1 - 17 * pi**2) * sin(pi * x[:, :1]) * sin(4 * pi * x[:, 1:])
        return bend(u, x, i=0, j=0) + bend(u, x, i=1, j=1) + u - source

    strip = dde.geometry.GeometryXTime(dde.geometry.Interval(-1, 1), dde.geometry.TimeDomain(0, 1))
    network = dde.nn.FNN([2, 20, 20, 20, 1], "tanh", "Glorot normal")
    if case == "burgers":
        conditions = [
            dde.icbc.DirichletBC(strip, lambda x: 0, lambda _, on_boundary: on_boundary),
            dde.icbc.IC(strip, lambda x: -np.sin(pi * x[:, :1]), lambda _, at_start: at_start),
        ]
        data = dde.data.TimePDE(strip, burgers_residual, conditions, 2540, 80, 160)
    elif case == "allen-cahn":
        data = dde.data.TimePDE(strip, allen_cahn_residual, [], 8000, 400, 800)
    else:
        square = dde.geometry.Rectangle([-1, -1], [1, 1])
        data = dde.data.PDE(square, helmholtz_residual, [], 40**2, 4 * 40)  # ten to a wavelength
        network = dde.nn.FNN([2, 150, 150, 150, 1], "sin", "Glorot uniform")
    if case in _CONSTRAINTS:
        network.apply_output_transform(_CONSTRAINTS[case])
    model, recorder = dde.Model(data, network), Recorder(seconds)

    def train(optimiser: str, until: float) -> None:
        class Clock(dde.callbacks.Callback):
            def on_epoch_end(self):
                model.stop_training = recorder.share_used() > until
                recorder.offer(
                    lambda: AsSolution(domain, copy.deepcopy(network)), model.stop_training
                )

        while recorder.share_used() < until:  # L-BFGS starts again if it gives up early
            model.compile(optimiser, lr=1e-3 if optimiser == "adam" else None, verbose=0)
            model.train(iterations=10**9, callbacks=[Clock()], verbose=0)

    train("adam", until=0.3)
    train("L-BFGS", until=1)
    return recorder


class _Constrained(nn.Module):
    def __init__(self, network: nn.Module, case: str) -> None:
        super().__init__()
        self.network, self.constrain = network, _CONSTRAINTS.get(case, lambda x, u: u)

    def forward(self, x: Tensor) -> Tensor:
        x = x.as_subclass(Tensor)
        return self.constrain(x, self.network(x))


def pina(case: str, domain: Box, seconds: float, seed: int) -> Recorder:
    """Its own statement of each problem, and its KAN with cubic splines, in its float32."""
    pytest.importorskip("pina", reason=_MISSING)
    from lightning.pytorch import Callback
    from pina import Trainer
    from pina.model import KolmogorovArnoldNetwork
    from pina.optim import TorchOptimizer
    from pina.problem.zoo import AllenCahnProblem, BurgersProblem, HelmholtzProblem
    from pina.solver import PhysicsInformedSingleModelSolver

    torch.manual_seed(seed)
    problem = {
        "burgers": lambda: BurgersProblem(nu=burgers.VISCOSITY),
        "helmholtz": HelmholtzProblem,
        "allen-cahn": lambda: AllenCahnProblem(alpha=allen_cahn.DIFFUSIVITY),
    }[case]()
    problem.discretise_domain(
        160, "random", domains=[name for name in problem.domains if name != "D"]
    )
    problem.discretise_domain(2000, "latin", domains=["D"])
    # Its manual has no KAN recipe for these problems; these sizes come from short trials.
    widths, knots = ([2, 6, 1], 20) if case == "helmholtz" else ([2, 5, 5, 1], 14)
    kan = KolmogorovArnoldNetwork(widths, spline_order=4, n_knots=knots, grid_range=[-2, 2])
    network = _Constrained(kan, case)
    recorder = Recorder(seconds)

    def train(optimiser: TorchOptimizer, until: float) -> None:
        class Clock(Callback):
            def on_train_batch_start(self, *_):
                self.before = parameters_to_vector(network.parameters())

            def on_train_batch_end(self, trainer, *_):
                stalled = torch.equal(self.before, parameters_to_vector(network.parameters()))
                trainer.should_stop = stalled or recorder.share_used() > until
                recorder.offer(
                    lambda: AsSolution(domain, copy.deepcopy(network)), trainer.should_stop
                )

        Trainer(
            PhysicsInformedSingleModelSolver(problem, network, optimiser),
            max_epochs=-1,
            accelerator="cpu",
            shuffle=False,
            callbacks=[Clock()],
            logger=False,
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=False,
        ).train()

    # L-BFGS can stall on this network; Adam then takes another turn.
    while recorder.share_used() < 1:
        train(TorchOptimizer(torch.optim.Adam, lr=1e-2), min(recorder.share_used() + 0.15, 1))
        if recorder.share_used() < 1:
            train(TorchOptimizer(torch.optim.LBFGS, max_iter=15, line_search_fn="strong_wolfe"), 1)
    return recorder
