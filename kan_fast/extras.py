"""Packages that only some features need."""

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    """The module, or an error that names the extra which brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this needs {module.partition('.')[0]}; in a clone of kan-fast, run "
            f"pip install '.[{extra}]'"
        ) from error
