"""Tiny calls on which a back end's kernels must agree with the reference.

A trial describes such a call. It is hashable, so that its verdict can be kept.
"""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import starmap
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kan_fast.backends.plan import Edges, Plan
from kan_fast.backends.precision import call, cast_operands, tf32_allowed
from kan_fast.backends.protocol import Backend
from kan_fast.backends.registry import load, reference
from kan_fast.backends.survey import edge_calls

# Of the largest result. Rounding stays several times below these; a faulty kernel lands far above.
TOLERANCES = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 4e-2}
TF32_TOLERANCE = 1e-2
ROWS = (67, 131)  # short and tall batches take different routes; each is more than one tile
PER_POINT_ROWS = (5,)  # each of these has a result as large as the layer


class EdgeTrial(NamedTuple):
    """A call of `run`, or of `point_gradients` if `per_point`."""

    plan: Plan
    dtype: torch.dtype
    inputs: int
    size: int
    outputs: int
    scaled: bool
    per_point: bool = False

    def shrunk(self) -> "EdgeTrial":
        """A small layer with the same sizes modulo 16, for which kernels are compiled alike."""
        free_size = self.plan.family.kind in ("spline", "rbf")
        return self._replace(
            inputs=_shrunk(self.inputs, 48),
            size=_shrunk(self.size, 32) if free_size else self.size,
            outputs=_shrunk(self.outputs, 144),
        )

    def mismatch(self, backend: Backend, device: torch.device) -> str | None:
        working = torch.promote_types(self.dtype, torch.float32)
        for rows in PER_POINT_ROWS if self.per_point else ROWS:
            edges, points, cotangents = operands = self._operands(rows)
            actual = self._results(backend, *cast_operands(edges, points, cotangents, device))
            exact = self._results(reference, *cast_operands(*operands, torch.float64))
            rounded = self._results(reference, *cast_operands(*operands, working))
            if fault := disagreement(actual, exact, self.dtype, rounded):
                job = "outputs" if self.plan.outputs else "gradients"
                return (
                    f"its {self.plan.family.kind} {job} of order {self.plan.order} in "
                    f"{self.dtype} disagree with the reference: {fault}"
                )
        return None

    def _results(self, backend: Backend, edges: Edges, *tensors: Sequence[Tensor]) -> Any:
        if not self.per_point:
            return call(backend, self.plan, edges, *tensors)
        x, count = tensors[0][0], sum(w.numel() for w in edges[1:] if w is not None)
        rows = x.new_full((len(x), count), math.nan)
        call(backend, self.plan, edges, *tensors, rows)
        return [rows]

    def _operands(self, rows: int) -> tuple[Edges, list[Tensor], list[Tensor]]:
        plan, family, draw = self.plan, self.plan.family, _Draws(self.inputs)
        columns = {"spline": self.size + family.degree + 1, "rbf": self.size}.get(family.kind, 2)
        edges = Edges(
            draw.knots(columns).to(torch.promote_types(self.dtype, torch.float32)),
            draw(self.size, self.outputs).to(self.dtype),
            draw(self.outputs).to(self.dtype) if self.scaled else None,
            draw(self.outputs).to(self.dtype) if plan.activation != "none" else None,
        )
        count = 1 + max((factor for term in plan.terms for factor in term.factors), default=0)
        # Bare polynomials blow up off their range; every other basis is tried there too.
        reach = 0.9 if family.kind == "polynomial" and family.warp == "none" else 1.3
        points = [(reach * draw(rows).T).to(self.dtype).contiguous() for _ in range(count)]
        draw = _Draws(rows)
        cotangents = [draw(self.outputs).to(self.dtype) for _ in range(plan.channels)]
        return edges, points, [] if plan.outputs else cotangents


class RefitTrial(NamedTuple):
    """A call of `spline_moments` and one of `solve_banded`."""

    degree: int

    def shrunk(self) -> "RefitTrial":
        return self

    def mismatch(self, backend: Backend, device: torch.device) -> str | None:
        draw, degree = _Draws(2), self.degree
        curves = draw.knots(2 * degree + 4), draw(degree + 3, 3), draw.knots(2 * degree + 3)
        for masses in (None, draw(40).exp()):
            operands: Any = *curves, (1.3 * draw(40)).sort().values, masses
            moved: Any = [None if tensor is None else tensor.to(device) for tensor in operands]
            band, right = reference.spline_moments(degree, *operands)
            actual = backend.spline_moments(degree, *moved)
            if fault := disagreement(actual, (band, right), torch.float64):
                return f"its spline moments disagree with the reference: {fault}"
        band[..., 0] += 0.1
        solution = backend.solve_banded(band.to(device), right.to(device))
        fault = disagreement([solution], [reference.solve_banded(band, right)], torch.float64)
        return fault and f"its banded solver disagrees with the reference: {fault}"


Trial = EdgeTrial | RefitTrial


def disagreement(
    actual: Sequence[Tensor],
    expected: Sequence[Tensor],
    dtype: torch.dtype,
    rounded: Sequence[Tensor] = (),
) -> str | None:
    """How results differ from those expected, if by more than rounding in `dtype`.

    `rounded` are the reference's results in the working precision: where the problem itself is
    ill-conditioned, as at a high degree, their error widens the tolerance.
    """
    if [result.shape for result in actual] != [result.shape for result in expected]:
        return "the results have the wrong shapes"
    tolerance = TF32_TOLERANCE if dtype is torch.float32 and tf32_allowed() else TOLERANCES[dtype]
    largest = [_largest(wanted.nan_to_num(0, 0, 0)) for wanted in expected]
    for number, (result, wanted) in enumerate(zip(actual, expected, strict=True)):
        fits = wanted.abs() < torch.finfo(dtype).max / 2
        error = _largest((result.to(wanted) - wanted).where(fits, 0))
        # A result with few entries can be small by chance, so the others lend it a scale.
        allowed = tolerance * max(largest[number], 0.1 * max(largest))
        if rounded:
            allowed += 20 * _largest((rounded[number] - wanted).nan_to_num(0, 0, 0))
        if not error <= allowed:
            return f"result {number} is off by {error:.2g}, where {allowed:.2g} is allowed"
    return None


def attempt(backend: Backend, trial: Trial, device: torch.device) -> str | None:
    """Why the back end fails the trial, by raising or by disagreeing; None if it passes."""
    # A new thread is free of the caller's autocast, default device, dispatch modes and memory pool.
    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(trial.mismatch, backend, device).result()
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            return failure(error)


def failure(error: Exception) -> str:
    return f"a kernel failed to compile or launch ({type(error).__name__}: {str(error).strip()})"


def check_backend(name: str) -> str | None:
    """Try a back end's kernels against the reference: the first fault found, or None."""
    backend = load(name)
    if reason := backend.unavailable():
        return f"it is not available: {reason}"
    takes_cpu = backend.declines(torch.empty(0, device="cpu"), None) is None
    device = torch.device("cpu") if takes_cpu else torch.device("cuda", torch.cuda.current_device())
    trials: list[Trial] = [*starmap(EdgeTrial, edge_calls()), RefitTrial(3)]
    for trial in trials:
        if isinstance(trial, EdgeTrial):
            x = torch.empty(0, trial.inputs, dtype=trial.dtype, device=device)
            if backend.declines(x, trial.plan):
                continue
        if fault := attempt(backend, trial, device):
            return fault
    return None


def _shrunk(count: int, limit: int) -> int:
    return min(count, limit + count % 16)


def _largest(tensor: Tensor) -> float:
    return tensor.abs().max().item()


class _Draws:
    """Uniform numbers in (-1, 1), from a generator of their own, with one leading size."""

    def __init__(self, leading: int) -> None:
        self.leading, self.generator = leading, torch.Generator().manual_seed(leading)

    def __call__(self, *shape: int) -> Tensor:
        empty = torch.empty(self.leading, *shape, dtype=torch.float64)
        return empty.uniform_(-1, 1, generator=self.generator)

    def knots(self, count: int) -> Tensor:
        """Uneven, from about -1 to 1."""
        return torch.linspace(-1, 1, count, dtype=torch.float64) + 0.2 / count * self(count)
