"""Users' data as checked float64 tables."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn


class Columns(NamedTuple):
    values: Tensor  # (rows, columns)
    names: list[str] | None  # a DataFrame's


def as_columns(table: Any, label: str) -> Columns:
    """From a tensor, an array, lists, a DataFrame or a Series. One axis makes one column."""
    names = [str(name) for name in table.columns] if hasattr(table, "columns") else None
    if names:
        parts = [
            as_floats(table.iloc[:, n], f"column {name!r} of {label}")
            for n, name in enumerate(names)
        ]
        values = torch.stack(parts, 1)
    else:
        values = as_floats(table, label)
    if values.ndim not in (1, 2) or not values.numel():
        raise ValueError(
            f"{label} must have shape (rows,) or (rows, columns), with at least one of each; got "
            f"{tuple(values.shape)}"
        )
    values = values.reshape(len(values), -1)
    if (missing := ~values.isfinite()).any():
        column = int(missing.any(0).nonzero()[0])
        rows = missing[:, column].nonzero()
        raise ValueError(
            f"column {repr(names[column]) if names else column} of {label} has missing or infinite "
            f"values (NaN or inf) in {len(rows)} of its rows, from row {int(rows[0])}; drop or "
            "fill them"
        )
    return Columns(values, names)


def column_names(table: Columns, names: Sequence[str] | None) -> list[str]:
    """Those given; else a DataFrame's; else x0, x1 and so on."""
    count = table.values.shape[1]
    if names is None:
        is_named = table.names and not all(name.isdecimal() for name in table.names)
        names = table.names if table.names and is_named else [f"x{n}" for n in range(count)]
    listed = [names] if isinstance(names, str) else list(map(str, names))
    if len(listed) != count or len(set(listed)) < count:
        raise ValueError(f"x has {count} columns, and each needs a name of its own; got {listed}")
    return listed


def in_order_of(table: Any, held: Any, label: str) -> Any:
    """Validation rows with their columns in a table's order, if DataFrames that share any name."""
    names, found = (list(getattr(each, "columns", ())) for each in (table, held))
    if names == found or not set(names) & set(found):
        return held
    if set(names) != set(found):
        raise ValueError(
            f"the validation {label} has the columns {found}, and {label} has {names}; give both "
            "the same"
        )
    return held[names]


def as_targets(y: Any, noise: Any, rows: int) -> tuple[Tensor, Tensor]:
    """The targets (rows, outputs), and one over the noise of each."""
    targets = as_columns(y, "y").values
    if len(targets) != rows:
        raise ValueError(f"x has {rows} rows and y has {len(targets)}; they must match")
    if noise is None:
        return targets, torch.ones_like(targets)
    sizes = as_columns(noise if np.ndim(noise) else [float(noise)], "noise").values
    if len(sizes) not in (1, rows) or sizes.shape[1] not in (1, targets.shape[1]):
        raise ValueError(
            f"noise must be one number, one for each of the {rows} rows, or one for each entry of "
            f"y; got shape {tuple(sizes.shape)}"
        )
    if not (sizes > 0).all():
        raise ValueError(f"noise is a standard deviation above zero, but holds {sizes.min():g}")
    return targets, (sizes.min() / sizes).expand_as(targets).to(targets)


def input_for(model: nn.Module, x: Any) -> Tensor:
    """A table on the model's device and in its dtype. A tensor of more axes keeps them."""
    has_axes = isinstance(x, Tensor) and x.ndim > 2
    values = as_columns(x.flatten(0, -2) if has_axes else x, "x").values
    return (values.view(x.shape) if has_axes else values).to(first_weight(model))


def first_weight(model: nn.Module) -> Tensor:
    if not isinstance(model, nn.Module):
        raise TypeError(f"expected a module, such as KAN([2, 5, 1]), not {type(model).__name__}")
    if (weight := next(model.parameters(), None)) is None:
        raise ValueError(f"this {type(model).__name__} has no weights")
    return weight


def as_floats(values: Any, label: str) -> Tensor:
    """A float64 copy on the host, with NaN for what is missing."""
    if isinstance(values, Tensor) and not values.is_complex():
        return values.detach().to("cpu", torch.float64, copy=True)
    try:
        if np.iscomplexobj(values):
            raise TypeError("they are complex")
        if getattr(getattr(values, "dtype", None), "kind", "f") in "mM":
            raise TypeError("they are dates or durations, which need a unit")
        if hasattr(values, "to_numpy"):
            values = values.to_numpy(dtype=np.float64, na_value=np.nan)
        return torch.tensor(np.ma.filled(np.ma.array(values, np.float64), np.nan).copy())
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{label} must hold real numbers ({error}); encode or drop what does not"
        ) from error


def broadcast(columns: dict[str, Tensor]) -> dict[str, Tensor]:
    try:
        return dict(zip(columns, torch.broadcast_tensors(*columns.values()), strict=True))
    except RuntimeError:
        shapes = ", ".join(f"{name} {tuple(values.shape)}" for name, values in columns.items())
        raise ValueError(
            f"these shapes do not broadcast: {shapes}. Give equal lengths for scattered points, "
            "or x[:, None] and y for a grid"
        ) from None
