"""Normalisation from elementary operations.

torch's own layer and instance norms give wrong derivatives past the second, with no error.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode


def standardized(x: Any, axis_count: int, eps: float) -> Any:
    """A tensor or a series, with mean zero and variance one over its last axes."""
    axes = tuple(range(-axis_count, 0))
    centred = x - x.mean(axes, True)
    return centred * ((centred * centred).mean(axes, True) + eps) ** -0.5


def _affine_norm(
    x: Tensor,
    shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *_: Any,
) -> Tensor:
    y = standardized(x, len(shape), eps)
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


class ElementaryNorms(TorchFunctionMode):
    """Within it, those two norms run as they are written here."""

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is functional.layer_norm or function is torch.layer_norm:
            return _affine_norm(*args, **kwargs)
        result = function(*args, **kwargs)  # which also updates any running statistics
        if function is functional.instance_norm and kwargs["use_input_stats"]:
            (x,), affine = args, (kwargs["weight"], kwargs["bias"])
            weight, bias = (t if t is None else t.view(-1, *[1] * (x.ndim - 2)) for t in affine)
            return _affine_norm(x, x.shape[2:], weight, bias, kwargs["eps"])
        return result
