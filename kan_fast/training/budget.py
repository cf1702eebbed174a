"""How much work a run may do, and where its time went."""

import math
import numbers
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from kan_fast.arguments import check_integer


class Budget:
    """Seconds, steps or both. With steps alone nothing depends on the clock, so runs repeat."""

    def __init__(self, seconds: float | None, steps: int | None) -> None:
        if seconds is not None and not (isinstance(seconds, numbers.Real) and seconds > 0):
            raise ValueError(f"seconds must be a number above zero, not {seconds!r}")
        self.seconds = math.inf if seconds is None else float(seconds)
        self.steps = math.inf if steps is None else check_integer("steps", steps, 1)
        self.taken = 0
        self._start = time.perf_counter()

    @property
    def elapsed(self) -> float:
        return time.perf_counter() - self._start

    @property
    def spent(self) -> float:
        """The share that is used up."""
        return max(self.elapsed / self.seconds, self.taken / self.steps)

    def share_of(self, steps: float, seconds: float) -> float:
        """The share that so much work would use."""
        return max(seconds / self.seconds, steps / self.steps)


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - start
