"""Layer normalisation from elementary operations, for series and for tensors.

torch's own gives wrong derivatives past the second, with no error.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode


def layer_norm(
    x: Any,
    normalized_shape: Sequence[int],
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
) -> Any:
    axes = tuple(range(-len(normalized_shape), 0))
    centred = x - x.mean(axes, True)
    y = centred * ((centred * centred).mean(axes, True) + eps) ** -0.5
    y = y if weight is None else y * weight
    return y if bias is None else y + bias


class ElementaryLayerNorm(TorchFunctionMode):
    """Within it, torch's layer normalisation runs as `layer_norm`."""

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is functional.layer_norm or function is torch.layer_norm:
            options = {key: value for key, value in kwargs.items() if key != "cudnn_enable"}
            return layer_norm(*args[:5], **options)
        return function(*args, **kwargs)
