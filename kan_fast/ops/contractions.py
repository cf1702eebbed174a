"""What layers ask of their edge functions, for a plain input or for a jet."""

import ast
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from kan_fast.backends.plan import Activation, Edges, Family, Plan, Term, make_plan
from kan_fast.ops import torch_state
from kan_fast.ops.adjoint import collect
from kan_fast.ops.checks import check_edges
from kan_fast.ops.edges import evaluate, point_gradients
from kan_fast.ops.jet import Jet, follow
from kan_fast.ops.series import Series
from kan_fast.ops.taylor import Partials, chain_rule

_VALUE: Partials = ((),)


def family_key(family: Family) -> str:
    """The form in which the functions here take a family. Text keeps its hash, and
    `torch.compile` compares it by value, so equal layers share their compiled code."""
    return repr(tuple(family))


def edge_sum(
    family: str, activation: Activation, edges: Edges, x: Tensor, factor: Tensor | None = None
) -> Tensor:
    """`y[..., o] = sum_i factor[..., i] * phi[i, o](x[..., i])`."""
    if isinstance(x, Jet):
        return follow(_on_series, family, activation, edges, x, factor, False)
    of_factor = None if factor is None else _VALUE
    plan = _plan(family, activation, _VALUE, _VALUE, of_factor, False)
    check_edges(plan, edges, x)
    return evaluate(plan, edges, (x,) if factor is None else (x, factor))[0]


def edge_values(family: str, activation: Activation, edges: Edges, x: Tensor) -> Tensor:
    """`y[..., i] = phi[i, 0](x[..., i])`, for edges with one output."""
    if isinstance(x, Jet):
        return follow(_on_series, family, activation, edges, x, None, True)
    plan = _plan(family, activation, _VALUE, _VALUE, None, True)
    check_edges(plan, edges, x)
    return evaluate(plan, edges, (x,), _ones(x))[0]


def _on_series(
    family: str,
    activation: Activation,
    edges: Edges,
    x: Series,
    factor: Series | None,
    elementwise: bool,
) -> Series:
    points, of_x, of_factor = list(x.channels.values()), tuple(x.channels), None
    if factor is not None:
        points += factor.channels.values()
        of_factor = tuple(factor.channels)
    plan = _plan(family, activation, x.run.partials, of_x, of_factor, elementwise)
    check_edges(plan, edges, x.value)
    ones = _ones(x.value) if elementwise else ()

    def compute(*weights: Any) -> Sequence[Tensor]:
        return evaluate(plan, Edges(edges.grid, *weights), points, ones)

    def write_rows(incoming: Sequence[Tensor], rows: Tensor) -> None:
        point_gradients(plan, edges, points, ones, incoming, rows)

    results = x.weighted(compute, [edges.coefficients, edges.scale, edges.base], write_rows)
    return Series(x.run, dict(zip(_reached(x.run.partials, of_x, of_factor), results, strict=True)))


def _ones(x: Tensor) -> tuple[Tensor]:
    return (torch.ones_like(x[..., :1], memory_format=torch.contiguous_format),)


@torch_state.constant
def _reached(partials: Partials, of_x: Partials, of_factor: Partials | None) -> Partials:
    return tuple(partial for partial in partials if chain_rule(partial, of_x, of_factor or _VALUE))


@torch_state.constant
def _plan(
    family: str,
    activation: Activation,
    partials: Partials,
    of_x: Partials,
    of_factor: Partials | None,
    elementwise: bool,
) -> Plan:
    """The points are x's channels, value first, then the factor's."""
    start = Family(*ast.literal_eval(family)), activation
    sums = []
    for channel, partial in enumerate(_reached(partials, of_x, of_factor)):
        terms = []
        for multiple, order, inner, outer in chain_rule(partial, of_x, of_factor or _VALUE):
            factors = [of_x.index(part) for part in inner]
            if of_factor:
                factors.append(len(of_x) + of_factor.index(outer))
            terms.append(Term(0 if elementwise else channel, order, tuple(factors), multiple))
        sums.append(collect(terms))
    if elementwise:  # a sum over the one output, against a cotangent of ones
        return make_plan(*start, inputs=tuple(sums))
    return make_plan(*start, outputs=sum(sums, ()))
