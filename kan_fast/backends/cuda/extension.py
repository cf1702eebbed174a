"""The compiled module, and where its launches go."""

import importlib
import importlib.util
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

_MODULE = "kan_fast._cuda"

# Its CUDA runtime is linked in, and does not look for a driver until the first call.
native: Any = importlib.import_module(_MODULE) if importlib.util.find_spec(_MODULE) else None


@contextmanager
def queue_of(tensor: Tensor) -> Iterator[tuple[int, int]]:
    """The tensor's device, and torch's current stream on it. The caller's device is restored."""
    index = tensor.get_device()
    with torch.cuda.device(index):
        yield index, torch.cuda.current_stream(index).cuda_stream


def addresses(tensors: Iterable[Tensor | None]) -> list[int]:
    return [0 if tensor is None else tensor.data_ptr() for tensor in tensors]
