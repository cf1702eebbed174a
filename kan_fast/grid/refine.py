"""A copy of a model on finer or coarser grids."""

import copy
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from kan_fast.arguments import check_integer
from kan_fast.bases import RBF, BSpline, Polynomial
from kan_fast.grid.passes import unwrapped, visit_in_order
from kan_fast.grid.resize import Resized, resized_gaussians, resized_polynomials, resized_splines
from kan_fast.layers.edge_module import EdgeModule
from kan_fast.layers.finding import check_own_coefficients, kan_layers, spline_layers
from kan_fast.layers.regrid import Ranks, ordered_samples, spline_degree
from kan_fast.ops.refit import refit, to_array

# For each argument, the bases that it sizes.
_RESIZERS: dict[str, dict[type, Callable[[EdgeModule, int], Resized]]] = {
    "grid_size": {BSpline: resized_splines, RBF: resized_gaussians},
    "degree": {Polynomial: resized_polynomials},
}


def refine[Model: nn.Module](
    model: Model,
    grid_size: int | None = None,
    *,
    degree: int | None = None,
    x: Any = None,
    distributed: Ranks = True,
) -> Model:
    """A copy of the model, with bases of another size and as nearly as possible the same function.

    Layers that neither size applies to are copied as they are. The copy needs its own optimiser.

    Args:
        grid_size: the intervals of each B-spline layer, and the centres of each RBF layer. For
            splines a multiple of the old size keeps the function exactly, for every input; any
            other size gives the best fit.
        degree: the degree of each polynomial or rational layer, no lower than the old. The
            function is kept exactly.
        x: an input of the model, or a tuple of its arguments. Splines are then fitted where its
            activations lie, which makes the most of a coarser grid.
        distributed: with `x`, whose rows count, as in `update_grid`.
    """
    if (inner := unwrapped(model, False)[0]) is not model:
        raise TypeError(
            f"a {type(model).__name__} is tied to the parameters that it wrapped; refine the "
            f"{type(inner).__name__} inside it, and wrap the result"
        )
    plan = _resized_layers(model, {"grid_size": grid_size, "degree": degree})
    copies: dict[int, Any] = {}  # seeded, so that deepcopy skips the tensors that are replaced
    for layer, resized in plan.items():
        for attribute in ("coefficients", "denominator"):
            if (old := getattr(layer, attribute)) is not None:
                copies[id(old)] = nn.Parameter(getattr(resized, attribute), old.requires_grad)
        copies[id(layer.grid)] = resized.grid
    refined = copy.deepcopy(model, copies)
    for layer, resized in plan.items():  # other layers may share the old basis
        copies[id(layer)].basis = resized.basis
    if x is not None:
        if grid_size is None or not (originals := spline_layers(model)):
            raise ValueError("x guides the fit of B-spline layers, and none is being resized")
        _fit_on_data(refined, {copies[id(k)]: (k, v) for k, v in originals.items()}, x, distributed)
    return refined


def _resized_layers(model: nn.Module, sizes: dict[str, int | None]) -> dict[EdgeModule, Resized]:
    layers = kan_layers(model)
    if all(size is None for size in sizes.values()):
        raise TypeError("refine needs grid_size (splines, RBF) or degree (polynomials, rationals)")
    plan: dict[EdgeModule, Resized] = {}
    for argument, size in sizes.items():
        if size is None:
            continue
        size = check_integer(argument, size, 1)
        resizers = {
            layer: resize
            for layer in layers
            for kind, resize in _RESIZERS[argument].items()
            if isinstance(layer.basis, kind)
        }
        if not resizers:
            bases = ", ".join(sorted({type(layer.basis).__name__ for layer in layers}))
            raise ValueError(
                f"{argument} applies to no layer of this model, whose bases are {bases}. grid_size "
                "sizes B-splines and RBF, and degree sizes polynomials and rationals"
            )
        check_own_coefficients({layer: layers[layer] for layer in resizers})
        plan |= {layer: resize(layer, size) for layer, resize in resizers.items()}
    return plan


def _fit_on_data(
    refined: nn.Module, originals: dict[EdgeModule, tuple[EdgeModule, str]], x: Any, ranks: Ranks
) -> None:
    def visit(layer: EdgeModule, samples: Tensor) -> None:
        old, name = originals[layer]
        ordered = ordered_samples(layer, name, samples, ranks)
        if _intervals(layer) % _intervals(old) == 0:
            return  # already exact
        curves = spline_degree(old), to_array(old.grid), old.coefficients
        layer.coefficients.detach().copy_(refit(*curves, to_array(layer.grid), ordered))

    visit_in_order(refined, x if isinstance(x, tuple) else (x,), {}, originals, visit)


def _intervals(layer: EdgeModule) -> int:
    return layer.basis.size - spline_degree(layer)
