"""Models and solutions as safetensors files. Each class that can be saved registers itself."""

from kan_fast.storage import catalogue  # noqa: F401
from kan_fast.storage.modules import register_module
from kan_fast.storage.structure import register

__all__ = ["register", "register_module"]
