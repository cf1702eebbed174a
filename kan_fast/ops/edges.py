"""The one differentiable operation behind every fused layer: a plan, run on a back end."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kan_fast.backends import selection
from kan_fast.backends.plan import Edges, Plan, parse_plan
from kan_fast.backends.precision import HALF_TYPES, call, in_float32
from kan_fast.backends.protocol import Backend
from kan_fast.backends.registry import reference
from kan_fast.backends.results import allocate
from kan_fast.ops import torch_state
from kan_fast.ops.adjoint import Adjoint, adjoint

Gradients = list[Tensor | None]


def evaluate(
    plan: Plan,
    edges: Edges,
    points: Sequence[Tensor],
    cotangents: Sequence[Tensor] = (),
    forced: str | None = None,
) -> Sequence[Tensor]:
    """Route one call. Backward rules pass the `forced` name that their forward call saw."""
    if forced is None:
        forced = selection.forced.name
    operands: Sequence[Any] = (*edges, *points, *cotangents)

    if obstacle := _obstacle_to_kernels(edges.grid):
        return _without_kernels(obstacle, forced, plan, edges, points, cotangents)
    if torch.compiler.is_compiling() or torch_state.dispatch_modes():
        if forced == "reference":
            return call(reference, plan, edges, points, cotangents)
        return _registered(plan.key, forced, *edges, list(points), list(cotangents))
    if not torch_state.all_plain(operands):
        operands = tuple(map(torch_state.materialized, operands))
        edges, points, cotangents = _split(operands, len(points))
        if not torch_state.all_plain(operands):
            obstacle = "the kernels take plain tensors, not subclasses, meta or batched ones"
            return _without_kernels(obstacle, forced, plan, edges, points, cotangents)

    backend = selection.select(forced, points[0], plan, edges)
    if backend is not reference and torch.is_grad_enabled():
        for operand in operands:
            if operand is not None and operand.requires_grad:
                return _apply_kernel((plan, backend, forced, len(points)), *operands)
    return call(backend, plan, edges, points, cotangents)


def point_gradients(
    plan: Plan,
    edges: Edges,
    points: Sequence[Tensor],
    cotangents: Sequence[Tensor],
    incoming: Sequence[Tensor],
    rows: Tensor,
) -> None:
    """Fill `rows` with each point's weight gradient, given a gradient for each result of a plan."""
    pull = adjoint(plan, (), len(points), wanted=(False, True)).pull
    assert pull is not None
    points, cotangents = _paired(plan, points, cotangents, incoming)
    operands = [torch_state.materialized(t) for t in (*edges, *points, *cotangents)]
    edges, points, cotangents = _split(operands, len(points))
    name = selection.forced.name if torch_state.all_plain(operands) else "reference"
    kernel = selection.select(name, points[0], pull, edges).point_gradients
    if rows.dtype in HALF_TYPES:
        in_float32(kernel, pull, edges, points, cotangents, rows)
        return
    with torch.autocast(rows.device.type, enabled=False):
        kernel(pull, edges, points, cotangents, rows)


def _obstacle_to_kernels(grid: Tensor) -> str | None:
    if torch_state.transformed():
        return "torch.func and forward-mode differentiation need plain torch operations"
    if grid.requires_grad:
        return "the kernels do not differentiate the grid"
    if torch.compiler.is_compiling():
        return "an exported graph holds no custom operator" if torch_state.exporting() else None
    if torch.jit.is_tracing():
        return "a traced graph holds no custom operator"
    return None


def _without_kernels(
    obstacle: str,
    forced: str,
    plan: Plan,
    edges: Edges,
    points: Sequence[Tensor],
    cotangents: Sequence[Tensor],
) -> list[Tensor]:
    if forced not in ("", "reference"):
        raise selection.refusal(forced, obstacle)
    return call(reference, plan, edges, points, cotangents)


def _split(
    operands: Sequence[Any], point_count: int
) -> tuple[Edges, Sequence[Tensor], Sequence[Tensor]]:
    return Edges(*operands[:4]), operands[4 : 4 + point_count], operands[4 + point_count :]


def _paired(
    plan: Plan, points: Sequence[Tensor], cotangents: Sequence[Tensor], incoming: Sequence[Tensor]
) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    """The points and cotangents of a plan's adjoint, given the gradients of its results."""
    return (points, incoming) if plan.outputs else ([*points, *incoming], cotangents)


def _backward(
    plan: Plan,
    forced: str,
    point_count: int,
    operands: Sequence[Any],
    wanted: tuple[bool, ...],
    incoming: Sequence[Tensor | None],
) -> Gradients:
    """The gradient in each operand: grid, three weights, points, cotangents. `wanted` likewise."""
    edges, points, cotangents = _split(operands, point_count)
    gradients: Gradients = [None] * len(operands)

    count = plan.channels if plan.outputs else len(plan.inputs)
    arrived, absent = [], []
    for result in range(count):
        if (gradient := incoming[result]) is None:
            absent.append(result)
        else:
            arrived.append(gradient)
    if arrived:
        step = adjoint(plan, tuple(absent), point_count, wanted)
        factors, seeds = _paired(plan, points, cotangents, arrived)
        _accumulate(gradients, step, edges, factors, seeds, forced)

    if plan.weights and any(gradient is not None for gradient in incoming[count:]):
        # A weight gradient does not depend on the weights; what flows into it takes their place.
        if edges.scale is not None or plan.family.kind == "wavelet":
            raise RuntimeError("this weight gradient was not taken with create_graph=True")
        weights = [weight for weight in edges[1:] if weight is not None]
        curve, *base = (
            torch.zeros_like(weight) if gradient is None else gradient
            for weight, gradient in zip(weights, incoming[count:], strict=True)
        )
        stand_ins = Edges(edges.grid, curve, None, base[0] if base else None)
        step = adjoint(plan, None, point_count, (False,) * 4 + wanted[4:])
        _accumulate(gradients, step, stand_ins, points, cotangents, forced)
    return gradients


def _accumulate(
    gradients: Gradients,
    step: Adjoint,
    edges: Edges,
    points: Sequence[Tensor],
    cotangents: Sequence[Tensor],
    forced: str,
) -> None:
    found = [*evaluate(step.push, edges, points, (), forced)] if step.push else []
    if step.pull:
        found += _pull(step.pull, edges, points, cotangents, forced)
    for place, gradient in zip(step.places[edges.scale is not None], found, strict=True):
        earlier = gradients[place]
        gradients[place] = gradient if earlier is None else earlier + gradient


def _pull(
    plan: Plan,
    edges: Edges,
    points: Sequence[Tensor],
    cotangents: Sequence[Tensor],
    forced: str,
) -> Sequence[Tensor]:
    if not (plan.weights and torch.is_grad_enabled()):
        return evaluate(plan, edges, points, cotangents, forced)
    if plan.family.kind == "wavelet":  # not linear in its weights, so no plan differentiates this
        obstacle = "a wavelet's weight gradient is differentiated in torch"
        return _without_kernels(obstacle, forced, plan, edges, points, cotangents)
    if edges.scale is None:
        return evaluate(plan, edges, points, cotangents, forced)
    # To be differentiated again, the product of scale and coefficients is left to torch.
    scale, at = edges.scale[:, None], len(plan.inputs)
    folded = edges._replace(coefficients=edges.coefficients * scale, scale=None)
    results = list(evaluate(plan, folded, points, cotangents, forced))
    results[at : at + 1] = results[at] * scale, (results[at] * edges.coefficients).sum(1)
    return results


class _Kernel(torch.autograd.Function):
    """The eager entrance. It has no `setup_context` or `jvp`: both cost time, and transforms
    take the reference."""

    @staticmethod
    def forward(ctx: Any, job: tuple[Plan, Backend, str, int], *operands: Any) -> Any:
        plan, backend, _, point_count = ctx.job = job
        ctx.save_for_backward(*operands)
        ctx.set_materialize_grads(False)
        return tuple(call(backend, plan, *_split(operands, point_count)))

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor | None) -> Any:
        plan, _, forced, point_count = ctx.job
        operands = ctx.saved_tensors
        wanted = ctx.needs_input_grad[1:]
        if not torch_state.full_backward():
            wanted = _asked_for(ctx.next_functions, operands)
        return None, *_backward(plan, forced, point_count, operands, wanted, incoming)


_apply_kernel = torch_state.native_apply(_Kernel)


def _asked_for(links: Any, operands: Sequence[Any]) -> tuple[bool, ...]:
    """`needs_input_grad` is fixed in forward, and would have `grad(u, x)` compute the weights'
    gradients too. Asking about a leaf is slow, so one weight answers for all three, which come from
    one call, and a small leaf just gets its gradient."""
    links = iter(links)
    wanted = [False] * len(operands)
    for place, operand in enumerate(operands):
        if operand is None or (node := next(links)[0]) is None:
            continue
        if place < 4:
            wanted[1] = wanted[1] or torch_state.will_be_used(node)
        else:
            small_leaf = operand.is_leaf and operand.numel() < 1000
            wanted[place] = small_leaf or torch_state.will_be_used(node)
    return tuple(wanted)


@torch.library.custom_op("kan_fast::edges", mutates_args=())
def _registered(
    key: str,
    forced: str,
    grid: Tensor,
    coefficients: Tensor,
    scale: Tensor | None,
    base: Tensor | None,
    points: list[Tensor],
    cotangents: list[Tensor],
) -> list[Tensor]:
    """The entrance for `torch.compile` and for dispatch modes such as `make_fx`."""
    plan, edges = parse_plan(key), Edges(grid, coefficients, scale, base)
    return call(selection.select(forced, points[0], plan, edges), plan, edges, points, cotangents)


@_registered.register_fake
def _shapes(key: str, forced: str, *operands: Any) -> list[Tensor]:
    return allocate(parse_plan(key), Edges(*operands[:4]), operands[4][0])


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    key, forced, *edges, points, cotangents = inputs
    ctx.job = parse_plan(key), forced, len(points)
    ctx.save_for_backward(*edges, *points, *cotangents)


def _registered_backward(ctx: Any, incoming: list[Tensor | None]) -> tuple[Any, ...]:
    plan, forced, point_count = ctx.job
    operands = ctx.saved_tensors
    *wanted, points, cotangents = ctx.needs_input_grad[2:]
    wanted += [*points, *(cotangents or ())]
    found = _backward(plan, forced, point_count, operands, tuple(wanted), incoming)
    return None, None, *found[:4], found[4 : 4 + point_count], found[4 + point_count :]


_registered.register_autograd(_registered_backward, setup_context=_save)
