"""Gauss-Newton steps on several processes.

Rank 0 runs the whole of a fit or a solve, and the others only serve it sums over their share of the
rows. So no choice, which may hang on a clock or on rounding, can differ between ranks.
"""

import hashlib
import threading
from collections.abc import Callable, Sequence
from datetime import timedelta
from enum import IntEnum
from functools import cache
from typing import Any

import cloudpickle
import torch
import torch.distributed as dist
from torch import Tensor

from kan_fast.training.budget import Stopwatch
from kan_fast.training.least_squares import Block
from kan_fast.training.linearized import Linearized, Workspace

_LEAST_WORK = 5e8  # rows * weights^2: a smaller step takes less time than its messages
_LONGEST_WAIT = timedelta(weeks=3)  # rank 0 may work alone for the whole of a budget
_leading = threading.local()


class _Order(IntEnum):
    START = 0
    SQUARES = 1
    PULL = 2
    END = 3


def shared[Result](
    work: Callable[[], Result], inputs: Callable[[], Any], distributed: bool, device: torch.device
) -> Result:
    """`work()` on rank 0, with the others' help; all get its result or its error.

    `inputs()` gives numbers, text and arrays, which must be the same on every rank.
    """
    if not distributed or device.type != "cpu" or hasattr(_leading, "group") or not _has_peers():
        return work()
    group = _group(dist.group.WORLD)
    _check_alike(inputs(), group)
    if dist.get_rank():
        result, error = _serve(group)
    else:
        result, error, _leading.group = None, None, group
        try:
            result = work()
        except Exception as raised:
            error = raised
        finally:
            del _leading.group
        _send(group, _Order.END, [(result, error)] * (dist.get_world_size() - 1))
    if error is not None:
        raise error
    return result


def linearized(
    blocks: Sequence[Block], parameters: Sequence[Tensor], workspace: Workspace
) -> Linearized:
    """Shared among the ranks, if this one leads any."""
    work = sum(block.rows for block in blocks) * sum(p.numel() for p in parameters) ** 2
    if (group := getattr(_leading, "group", None)) is None or work < _LEAST_WORK:
        return Linearized(blocks, parameters, workspace)
    count = dist.get_world_size()
    splits = [block.split(count) for block in blocks]
    own, *others = ([share for split in splits for share in split[n : n + 1]] for n in range(count))
    _send(group, _Order.START, [(share, parameters) for share in others])
    return _Share(own, parameters, workspace, group)


class _Share(Linearized):
    """One rank's rows. On rank 0 its answers are the sums over all ranks."""

    def __init__(
        self, blocks: Sequence[Block], parameters: Sequence[Tensor], space: Workspace, group: Any
    ) -> None:
        super().__init__(blocks, parameters, space)
        self._group = group

    def start(self, gram: Tensor | None, clock: Stopwatch) -> tuple[Tensor, Tensor]:
        squares, gradient = super().start(gram, clock)
        self._summed(gram)
        both = self._summed(torch.cat([squares[None], gradient]))
        return both[0], both[1:]

    def squares_at(self, weights: Tensor) -> Tensor:
        self._order(_Order.SQUARES)
        dist.broadcast(weights, 0, self._group)
        return self._summed(super().squares_at(weights))

    def pull(self) -> Tensor:
        self._order(_Order.PULL)
        return self._summed(super().pull())

    def _order(self, order: _Order) -> None:
        if not dist.get_rank():
            _send(self._group, order)

    def _summed(self, values: Any) -> Tensor:
        dist.reduce(values, 0, group=self._group)
        return values


@torch.no_grad()
def _serve(group: Any) -> Any:
    """Until the end, whose content it returns."""
    workspace, share = Workspace(), None
    while True:
        header = torch.zeros(dist.get_world_size(), dtype=torch.int64, device="cpu")
        dist.broadcast(header, 0, group)
        order, size = int(header[0]), int(header[dist.get_rank()])
        if size:
            dist.recv(parcel := torch.empty(size, dtype=torch.uint8, device="cpu"), 0, group)
            with torch.inference_mode(False):
                content = cloudpickle.loads(parcel.numpy())
        if order == _Order.END:
            return content
        if order == _Order.START:
            share = _Share(content[0], content[1], workspace, group)
            side = len(share.origin)
            share.start(workspace.take("gram", share.origin, side, side).zero_(), Stopwatch())
        elif share is not None and order == _Order.SQUARES:
            share.squares_at(torch.empty_like(share.origin))
        elif share is not None:
            share.pull()


def _send(group: Any, order: _Order, contents: Sequence[Any] = ()) -> None:
    """`contents` has nothing, or something for each other rank; users' lambdas may be in it."""
    parcels = [bytearray(cloudpickle.dumps(content)) for content in contents]
    sizes = [len(parcel) for parcel in parcels] or [0] * (dist.get_world_size() - 1)
    dist.broadcast(torch.tensor([int(order), *sizes], device="cpu"), 0, group)
    for rank, parcel in enumerate(parcels, 1):
        dist.send(torch.frombuffer(parcel, dtype=torch.uint8), rank, group)


def _has_peers() -> bool:
    if not dist.is_available():
        return False
    if dist.is_torchelastic_launched() and not dist.is_initialized():
        dist.init_process_group("gloo")
    return dist.is_initialized() and dist.get_world_size() > 1


@cache
def _group(world: Any) -> Any:
    """The program's own may take GPU tensors only."""
    return dist.new_group(backend="gloo", timeout=_LONGEST_WAIT)


def _check_alike(inputs: Sequence[Any], group: Any) -> None:
    digest = hashlib.sha256()
    for each in inputs:  # in float32, since machines may round differently
        digest.update(
            each.float().numpy().tobytes() if isinstance(each, Tensor) else repr(each).encode()
        )
    found: list[str | None] = [None] * dist.get_world_size()
    dist.all_gather_object(found, digest.hexdigest(), group)
    if len(set(found)) > 1:
        raise ValueError(
            "the ranks were given different data, problems, starts or seeds. To share one job, "
            "give all the same, with any random data seeded; for a job on each, pass "
            "distributed=False"
        )
