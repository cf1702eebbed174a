"""The steps that are timed, and how many times each is run."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

Step = Callable[[], object]

_MOST_ROUNDS = 2000
_SLOW_SECONDS = 1.0  # a step this long is steady enough to time once


def sample_input(model: nn.Module, rows: int) -> Tensor:
    """Uniform over the knots' default range, so that no input is a cheap one outside them."""
    first: Any = next(module for module in model.modules() if hasattr(module, "in_features"))
    return next(model.parameters()).new_empty(rows, first.in_features).uniform_(-1, 1)


def training_step(model: nn.Module, x: Tensor) -> Step:
    """Forward and backward: the gradients of every weight, and of x if it asks for one."""
    leaves = [leaf for leaf in (x, *model.parameters()) if leaf.requires_grad]
    cotangents: list[Tensor] = []

    def step() -> None:
        for leaf in leaves:
            leaf.grad = None
        y = model(x)
        if not cotangents:
            cotangents.append(torch.randn_like(y))
        y.backward(cotangents[0])

    return step


def inference_step(model: nn.Module, x: Tensor) -> Step:
    def step() -> Tensor:
        with torch.no_grad():
            return model(x)

    return step


def synchronised(step: Step, device: torch.device) -> Step:
    """A step that returns only when the device has finished it."""
    if device.type == "cpu":
        return step

    def finished() -> None:
        step()
        torch.accelerator.synchronize(device)

    return finished


def warm_up(step: Step, seconds: float, compiles: bool = False) -> int:
    """Run `step` until it is warm, and return how many rounds of it fit in `seconds`."""
    if _duration(step) > _SLOW_SECONDS and not compiles:
        return 1
    spent = last = _duration(step)  # the first call's one-off costs are not counted
    while spent < seconds / 4:
        last = _duration(step)
        spent += last
    return 1 if last > _SLOW_SECONDS else min(max(round(seconds / last), 5), _MOST_ROUNDS)


def median_seconds(step: Step, seconds: float) -> float:
    rounds = warm_up(step, seconds, compiles=True)
    return statistics.median(_duration(step) for _ in range(rounds))


def format_seconds(seconds: float) -> str:
    for unit, size in (("µs", 1e-6), ("ms", 1e-3)):
        if seconds < 999.5 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.3g} s"


def format_ratio(ratio: float) -> str:
    return f"{ratio:,.0f}x" if ratio >= 100 else f"{ratio:.{1 if ratio >= 10 else 2}f}x"


def _duration(step: Step) -> float:
    start = time.perf_counter()
    step()
    return time.perf_counter() - start
