"""What the subcommands share: argument types, their error, and names for unfinished results."""

from argparse import ArgumentTypeError
from itertools import count
from pathlib import Path

import torch


class UsageError(Exception):
    """Printed with the subcommand's usage, with no traceback."""


def unused(*paths: Path) -> list[Path]:
    """These paths, or others beside them, so that an interrupted run replaces no file."""
    free, numbers = list(paths), count(1)
    while any(path.exists() for path in free):
        ending = f"-interrupted-{next(numbers)}"
        free = [path.with_stem(path.stem + ending) for path in paths]
    return free


def positive_integer(text: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"expected a whole number from 1 up, got {text!r}")
    return int(text)


def seconds(text: str) -> float:
    try:
        if 0 < float(text) < float("inf"):
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"expected a number of seconds above zero, got {text!r}")


def widths(text: str) -> list[int]:
    try:
        if len(found := [positive_integer(part) for part in text.split(",")]) >= 2:
            return found
    except ArgumentTypeError:
        pass
    raise ArgumentTypeError(
        f"expected two or more widths from 1 up, separated by commas as in 784,64,10; got {text!r}"
    )


def device(text: str) -> torch.device:
    present = ["cpu"]
    if accelerator := torch.accelerator.current_accelerator(check_available=True):
        numbered = [f"{accelerator.type}:{n}" for n in range(torch.accelerator.device_count())]
        present += [accelerator.type, *numbered]
    if text not in present:
        raise ArgumentTypeError(f"torch finds no {text!r} here; choose from {', '.join(present)}")
    return torch.device(text)
