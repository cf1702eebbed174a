"""Starts a kernel, and picks its tile by timing."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy
import torch
from torch import Tensor

from kan_fast.backends.guard import capturing
from kan_fast.backends.selfcheck import disagreement
from kan_fast.backends.triton.tiles import Tile

Job = Callable[[Tile], Tensor]

# Basis values in a call. Below this a kernel takes about as long as its launch, whatever the tile.
WORTH_TUNING = 2**25

_fastest: dict[Hashable, Tile] = {}


def launch(kernel: Any, programs: tuple[int, ...], tile: Tile, *arguments: Any) -> None:
    """On the current stream of the first argument's device."""
    first = arguments[0]
    # The interpreter computes with NumPy, which would warn of each NaN.
    with torch.cuda.device(first.get_device()) if first.is_cuda else numpy.errstate(all="ignore"):
        kernel[programs](
            *arguments, tile, num_warps=tile.warps, num_stages=tile.stages, enable_fp_fusion=True
        )


def tiles_in(length: int, tile: int) -> int:
    return -(-length // tile)


def split(steps: int, programs: int, device: torch.device) -> tuple[int, int]:
    """Cuts a sum of `steps` so that the programs fill the GPU: the pieces, and steps in each.

    A piece has two steps if it can, so that the self-check's small calls go round the loops too:
    a fault in the compiler's pipelining does not show in a single turn.
    """
    wanted = max(1, 2 * _multiprocessors(device) // programs)
    each = min(steps, max(2, tiles_in(steps, wanted)))
    return tiles_in(steps, each), each


def tuned(job: Job, tiles: Sequence[Tile], key: Hashable, work: int, x: Tensor) -> Tensor:
    """The job's result with the fastest tile for `key`, which says nothing of the batch size.

    Triton's own tuner is not used: it would time the self-check's tiny call, would run during a
    graph capture, and would let the timings decide the order of a deterministic sum.
    """
    if len(tiles) == 1 or work < WORTH_TUNING or torch.are_deterministic_algorithms_enabled():
        return job(tiles[0])
    if key not in _fastest:
        if capturing(x.device):
            return job(tiles[0])
        _fastest[key] = _race(job, tiles, x)
    return job(_fastest[key])


def _race(job: Job, tiles: Sequence[Tile], x: Tensor) -> Tile:
    """Only the first tile has met the self-check, so another must also match its result."""
    proven, sound = job(tiles[0]), [tiles[0]]
    if not proven.nan_to_num(0, 0, 0).any():  # zeros, or an overflowed step, would pass any tile
        return tiles[0]
    for tile in tiles[1:]:
        with suppress(Exception):  # one that does not compile or fit is merely out of the race
            if disagreement([job(tile)], [proven], x.dtype) is None:
                sound.append(tile)
    return min(sound, key=lambda tile: _milliseconds(job, tile, x.device))


def _milliseconds(job: Job, tile: Tile, device: torch.device) -> float:
    stream = torch.cuda.current_stream(device)
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    job(tile)  # keeps the GPU busy while the timed launches are queued
    start.record(stream)
    for _ in range(8):
        job(tile)
    end.record(stream)
    end.synchronize()
    return start.elapsed_time(end)


@cache
def _multiprocessors(device: torch.device) -> int:
    if device.type != "cuda":
        return 2  # so that the interpreter splits sums too
    return torch.cuda.get_device_properties(device).multi_processor_count
