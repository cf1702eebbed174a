"""The compiled module, and the instruction set that it runs."""

import importlib
import importlib.util
from typing import Any

import torch  # noqa: F401  # loaded first, so that the kernels share its OpenMP pool

_MODULE = "kan_fast._cpu"

# A module that is present and fails to load is a broken install, and raises.
native: Any = importlib.import_module(_MODULE) if importlib.util.find_spec(_MODULE) else None
