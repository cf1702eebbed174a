"""List the back ends, and check each one that runs here against the reference."""

import platform
import textwrap
from argparse import ArgumentParser, Namespace

import torch

from kan_fast import __version__
from kan_fast.backends import selection, selfcheck


def add_arguments(parser: ArgumentParser) -> None:
    """It takes none."""


def run(options: Namespace) -> int:
    print(
        f"kan-fast {__version__}, torch {torch.__version__}, Python {platform.python_version()}, "
        f"{platform.system()} {platform.machine()}\n"
    )
    failed = False
    for name in selection.NAMES:
        sound, verdict = _examine(name)
        failed |= not sound
        print(
            textwrap.fill(
                verdict,
                100,
                initial_indent=f"{name:<11}",
                subsequent_indent=" " * 11,
                break_on_hyphens=False,
                break_long_words=False,
            )
        )
    return int(failed)


def _examine(name: str) -> tuple[bool, str]:
    """Whether nothing is wrong with a back end (being absent is not wrong), and its state."""
    try:
        backend = selection.load(name)
        if reason := backend.unavailable():
            return True, f"not available: {reason}"
    except (ImportError, OSError) as error:
        return False, f"FAILED to load: {error}. Reinstall kan-fast"
    if name == "reference":
        return True, f"in use where no kernel serves ({backend.describe()})"
    if fault := selfcheck.check_backend(name):
        return False, f"FAILED ({backend.describe()}): {fault}"
    return True, f"in use ({backend.describe()}); agrees with the reference"
