"""Stands between a call and the GPU back ends, so that only a proven kernel answers it."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from kan_fast.backends import selfcheck
from kan_fast.backends.plan import Edges, Plan
from kan_fast.backends.precision import call, tf32_allowed
from kan_fast.backends.protocol import Backend
from kan_fast.backends.registry import reference
from kan_fast.backends.selfcheck import EdgeTrial, RefitTrial, Trial

COLD_CAPTURE = (
    "its kernels for this call have not been checked yet, which cannot be done while a CUDA graph "
    "is captured; run the step once before capturing it"
)

# By back end, trial, device and torch's settings: the fault, or None once the kernels are proven.
_verdicts: dict[tuple[Any, ...], str | None] = {}
_reported: set[tuple[str, bool]] = set()


def refusal(name: str, reason: str) -> RuntimeError:
    return RuntimeError(
        f"the {name!r} back end cannot serve this call: {reason}. "
        "Leave the use_backend block, or force 'reference'."
    )


def capturing(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    with torch.cuda.device(device):
        return torch.cuda.is_current_stream_capturing()


class Guard:
    """Has a back end's kernels, and hands each call to the first of `backends` that works.

    The reference is the last resort, unless the choice was forced.
    """

    TAKES_HALF = True

    def __init__(self, backends: Sequence[Backend], forced: bool) -> None:
        self.backends, self.forced, self.NAME = backends, forced, backends[0].NAME

    def run(
        self, plan: Plan, edges: Edges, points: Sequence[Tensor], cotangents: Sequence[Tensor]
    ) -> Any:
        return self._on_edges(plan, edges, points, cotangents)

    def point_gradients(
        self,
        plan: Plan,
        edges: Edges,
        points: Sequence[Tensor],
        cotangents: Sequence[Tensor],
        rows: Tensor,
    ) -> None:
        self._on_edges(plan, edges, points, cotangents, rows)

    def spline_moments(self, degree: int, knots: Tensor, *operands: Any) -> Any:
        return self._serve(
            RefitTrial(degree), knots, lambda b: b.spline_moments(degree, knots, *operands)
        )

    def solve_banded(self, band: Tensor, right: Tensor) -> Any:
        trial = RefitTrial(band.shape[2] - 1)
        return self._serve(trial, band, lambda backend: backend.solve_banded(band, right))

    def _on_edges(self, plan: Plan, edges: Edges, *operands: Any) -> Any:
        x, (inputs, size, outputs) = operands[0][0], edges.coefficients.shape
        scaled, per_point = edges.scale is not None, len(operands) == 3
        trial = EdgeTrial(plan, x.dtype, inputs, size, outputs, scaled, per_point)
        return self._serve(trial, x, lambda b: call(b, plan, edges, *operands))

    def _serve(self, trial: Trial, x: Tensor, job: Callable[[Backend], Any]) -> Any:
        setting = x.device, tf32_allowed(), torch.are_deterministic_algorithms_enabled()
        for backend in self.backends:
            key = backend.NAME, trial, setting
            fault = _verdicts[key] if key in _verdicts else _prove(backend, trial, setting)
            if fault is None:
                try:
                    return job(backend)
                except torch.OutOfMemoryError:
                    raise
                except Exception as error:
                    fault = _verdicts[key] = selfcheck.failure(error)
            self._report(backend.NAME, fault)
        return job(reference)

    def _report(self, name: str, fault: str) -> None:
        if self.forced:
            raise refusal(name, fault)
        if (news := (name, fault is COLD_CAPTURE)) not in _reported:
            _reported.add(news)
            warnings.warn(
                f"kan_fast is passing over its {name!r} back end for some calls, which are still "
                f"right but may be slower: {fault}",
                stacklevel=2,
            )


def _prove(backend: Backend, trial: Trial, setting: tuple[Any, ...]) -> str | None:
    """Layers that shrink to the same trial share its verdict."""
    small, device = trial.shrunk(), setting[0]
    shared = backend.NAME, small, setting
    if shared not in _verdicts:
        if capturing(device):
            return COLD_CAPTURE
        _verdicts[shared] = selfcheck.attempt(backend, small, device)
    fault = _verdicts[backend.NAME, trial, setting] = _verdicts[shared]
    return fault
