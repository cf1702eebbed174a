"""Models that other KAN libraries saved, as modules that run on our kernels."""

from kan_fast.interop.pykan import from_pykan
from kan_fast.interop.state_dicts import from_chebykan, from_efficient_kan, from_fastkan

__all__ = ["from_chebykan", "from_efficient_kan", "from_fastkan", "from_pykan"]
