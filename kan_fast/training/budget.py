"""How much work a run may do, and where its time went."""

import math
import numbers
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm.auto import tqdm

from kan_fast.arguments import check_integer

_BAR = "{percentage:3.0f}% |{bar}| {elapsed}, {desc}"


class StopError(Exception):
    """Ends the training from any depth. Its text is the status."""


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

    def check(self, next_seconds: float) -> None:
        """Stop the training, unless there is room for a step that takes so long."""
        if self.taken >= self.steps:
            raise StopError("step limit")
        if self.elapsed + next_seconds >= self.seconds:
            raise StopError("time limit")

    def share_of(self, steps: float, seconds: float) -> float:
        """The share that so much work would use."""
        return max(seconds / self.seconds, steps / self.steps)


@contextmanager
def progress_bar(budget: Budget, shown: bool | None) -> Iterator[Callable[[str], None]]:
    """Gives a function that moves the bar and sets its text. None shows it on a terminal only."""
    with tqdm(total=100, disable=None if shown is None else not shown, bar_format=_BAR) as bar:

        def show(text: str) -> None:
            bar.set_description_str(text, refresh=False)
            bar.update(min(100 * budget.spent, 100) - bar.n)

        yield show


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[name] += time.perf_counter() - start
