"""The product of a matrix with its own transpose."""

import torch
from torch import Tensor

from kan_fast.backends import selection
from kan_fast.backends.cpu.extension import native


def add_gram(gram: Tensor, rows: Tensor) -> None:
    """Add `rows.T @ rows` to the lower triangle of `gram`; the rest is left undefined.

    Both are contiguous float64. Torch has no symmetric product, so it does twice the work.
    """
    if gram.shape != (rows.shape[1],) * 2 or not all(
        t.is_contiguous() and t.dtype is torch.float64 and t.device == rows.device
        for t in (gram, rows)
    ):
        raise ValueError("expected contiguous float64 (n, n) and (rows, n) tensors on one device")
    if rows.is_cpu and selection.select(selection.forced.name, rows).NAME == "cpu":
        native.add_gram(rows.data_ptr(), *rows.shape, gram.data_ptr(), torch.get_num_threads())
    else:
        gram.addmm_(rows.T, rows)
