"""Fits a model to a table."""

import copy
import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from kan_fast.arguments import check_choice, check_integer, check_options
from kan_fast.grid.refine import refine
from kan_fast.layers.finding import check_own_coefficients
from kan_fast.training.budget import Budget, progress_bar
from kan_fast.training.course import Course, Record, grid_size
from kan_fast.training.knots import trained_layers
from kan_fast.training.least_squares import root_mean_square, trainable, weight_count
from kan_fast.training.normal_equations import MOST_WEIGHTS
from kan_fast.training.penalties import FIRST_STRENGTHS
from kan_fast.training.ranks import shared
from kan_fast.training.samples import Samples, regression_samples, split
from kan_fast.training.seeds import seeded
from kan_fast.training.tables import first_weight, in_order_of
from kan_fast.training.trainers import State, newton_rows
from kan_fast.training.units import is_untrained, with_units

DEFAULT_SECONDS = 30
_OPTIONS = "grids", "sparsity", "seconds", "steps", "optimizer", "progress"
_WORK_PER_SECOND = 2e9  # rows * weights^2 of one step, for each second of the budget


@dataclass(frozen=True)
class Fit:
    model: nn.Module  # takes and gives the data's own units
    error: float  # root mean square on the validation rows, over the targets' spread
    status: str  # why training stopped
    history: Sequence[Record] = field(repr=False)
    losses: Tensor = field(repr=False)  # on each validation row, before the last steps took it in


def fit(
    model: nn.Module,
    x: Any,
    y: Any,
    *,
    noise: Any = None,
    validation: float | tuple[Any, Any] = 0.2,
    seed: int = 0,
    distributed: bool = True,
    **options: Any,
) -> Fit:
    """Train a copy of the model by least squares, on x (rows, inputs) and y in any units.

    Args:
        noise: the standard deviation of each row, or of each entry of y. Only ratios matter.
        validation: the share of the rows that choose the best model; or a pair (x, y) of others.
        seed: with `steps` and no `seconds`, it repeats the run.
        distributed: whether the ranks of a `torchrun` job share this fit. All must then call it.
        grids: the sizes that spline layers are refined to, in turn; `()` keeps the model's. By
            default the grid doubles while that helps.
        sparsity: the weight of the L1 and entropy of the edges' activations. Try 1e-3 to prune.
        seconds, steps: the budget; 30 seconds if neither is given. Training may end sooner.
        optimizer: "lm" (Levenberg-Marquardt) or "adam"; by default, chosen by size.
        progress: whether to show a bar; by default, on a terminal only.
    """
    check_options("fit", options, _OPTIONS)
    samples = regression_samples(x, y, noise, first_weight(model).device)
    if refusal := getattr(model, "fit_refusal", None):
        raise TypeError(refusal)
    if isinstance(validation, tuple | list) and len(validation) == 2:
        held_x, held_y = in_order_of(x, validation[0], "x"), in_order_of(y, validation[1], "y")
        held = regression_samples(held_x, held_y, None, samples.x.device)
        if (held.x.shape[1], held.y.shape[1]) != (samples.x.shape[1], samples.y.shape[1]):
            raise ValueError("the validation pair must have the columns of x and of y")
        usual = samples.weight.square().mean(0).sqrt().expand_as(held.y)
        choosing: float | Samples = held._replace(weight=usual)
    elif isinstance(validation, numbers.Real) and 0 <= validation < 1:
        choosing = float(validation)
    else:
        raise ValueError(f"validation must be a share under 1 or a pair (x, y), not {validation!r}")
    chosen_by = choosing if isinstance(choosing, Samples) else [choosing]
    return shared(
        lambda: fit_samples(model, samples, choosing, seed, **options),
        lambda: [*samples, *chosen_by, seed, weight_count(model), options | {"progress": None}],
        distributed,
        samples.x.device,
    )


def fit_samples(
    model: nn.Module,
    samples: Samples,
    validation: float | Samples,
    seed: int,
    *,
    grids: Sequence[int] | None = None,
    sparsity: float = 0.0,
    seconds: float | None = None,
    steps: int | None = None,
    optimizer: str | None = None,
    progress: bool | None = None,
    adam_steps: int = 1,  # for each of `steps`
) -> Fit:
    budget = Budget(DEFAULT_SECONDS if seconds is None and steps is None else seconds, steps)
    if not isinstance(sparsity, numbers.Real) or not 0 <= sparsity < math.inf:
        raise ValueError(f"sparsity must be a finite number from 0 up, not {sparsity!r}")
    if isinstance(grids, numbers.Integral):
        raise TypeError(f"grids lists sizes; write grids=({grids},)")
    sizes = None if grids is None else [check_integer("each of grids", n, 1) for n in grids]
    if not trainable(model):
        raise ValueError("the model has no weights to train; unfreeze some")
    like = first_weight(model)
    with seeded(seed, like.device), torch.inference_mode(False), torch.enable_grad():
        training, held = split(samples, validation, seed)
        working = copy.deepcopy(model).eval()
        if sizes:
            refine(working, max(sizes))  # any error comes before the training
        is_new = is_untrained(working, training)
        working = with_units(working, samples, rescale=is_new)
        scaled = _fold_scales(working)
        is_newton = _takes_newton(
            working, training, seconds or DEFAULT_SECONDS / adam_steps, sparsity, optimizer
        )
        budget.steps *= 1 if is_newton else adam_steps
        working.to(torch.float64 if is_newton else torch.promote_types(like.dtype, torch.float32))
        anchor = None if is_new or sparsity or not is_newton else copy.deepcopy(working)
        state = State(working, samples.x.new_tensor(FIRST_STRENGTHS), anchor)
        course = Course(state, training, held, budget, sparsity, is_newton, like.dtype)
        is_deep = len(trained_layers(working)) > 1
        is_free = all(weight.requires_grad for weight in working.parameters())
        with progress_bar(budget, progress) as show:
            course.on_round = lambda r: show(f"step {r.step}, error {r.validation_error:.1e}")
            status = course.run(sizes, is_new and is_newton and is_deep and is_free, samples)
        best = course.best.state.model
        if sizes and sizes[-1] % (grid_size(best) or sizes[-1] + 1) == 0:  # which changes nothing
            best = refine(best, sizes[-1])
    for name in scaled:
        layer: Any = best.get_submodule(name)
        layer.scale = nn.Parameter(torch.ones_like(layer.coefficients[:, 0]), scaled[name])
    best, error = _in_dtype(best, like.dtype, held, course.best.error)
    return Fit(best, error, status, course.history, course.best.losses)


def _in_dtype(
    model: nn.Module, dtype: torch.dtype, held: Samples, error: float
) -> tuple[nn.Module, float]:
    """It stays in float64 if float32 would spoil it, as it does targets of 1e7 that vary by 1."""
    model.zero_grad()
    narrow = copy.deepcopy(model).to(dtype)
    rounded = root_mean_square(held.misfit(narrow))
    if dtype is torch.float32 and rounded > max(2 * error, 1e-3):
        return model, error
    return narrow, max(error, rounded)


def _fold_scales(model: nn.Module) -> dict[str, bool]:
    """A curve's scale would let it dodge the penalties. Returns which were trainable, by layer."""
    folded, layers = {}, trained_layers(model)
    check_own_coefficients(
        {layer: repr(name) for name, layer in model.named_modules() if layer in layers}
    )
    for name, layer in model.named_modules():
        if layer in layers and layer.scale is not None:
            layer.coefficients.detach().mul_(layer.scale.detach()[:, None])
            folded[name], layer.scale = layer.scale.requires_grad, None
    return folded


def _takes_newton(
    model: nn.Module, training: Samples, seconds: float, sparsity: float, optimizer: str | None
) -> bool:
    weights = weight_count(model)
    is_able = weights <= MOST_WEIGHTS and not (
        sparsity and any(not layer.basis.linear for layer in trained_layers(model))
    )
    if optimizer is None:
        rows = min(training.size, newton_rows(weights)) * training.y[0].numel()
        return is_able and (rows + weights) * weights**2 <= _WORK_PER_SECOND * max(seconds, 1)
    check_choice("optimizer", optimizer, ("lm", "adam"))
    if optimizer == "lm" and not is_able:
        raise ValueError(
            f"optimizer='lm' takes at most {MOST_WEIGHTS} weights (this model has {weights}), and "
            "no sparsity on wavelets; use optimizer='adam'"
        )
    return optimizer == "lm"
