"""What a kernel is compiled for, and the tile shapes that it may take."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Literal

from kan_fast.backends.plan import Activation, Warp

# How a product is formed: on the matrix units from half or TF32 operands, or in full precision.
Arithmetic = Literal["half", "tf32", "single", "double"]


@dataclass(frozen=True)
class Variant:
    kind: str
    degree: int  # of a spline; zero otherwise, since the other bases take their size at run time
    warp: Warp = "none"
    activation: Activation = "none"
    order: int = 0
    arithmetic: Arithmetic = "double"

    @property
    def heavy(self) -> bool:
        """Whether a point's state takes so many registers that a thread must hold fewer points."""
        return self.degree > 3 or self.order > 1 or self.arithmetic == "double"


@dataclass(frozen=True)
class Tile:
    rows: int
    inputs: int
    outputs: int
    warps: int
    stages: int = 1


# For each fused kernel. Among tiles of one width the first is the default, and the rest are timed
# against it. On an H100 one matrix instruction takes four warps and 64 rows.
FUSED: dict[Arithmetic, dict[str, tuple[Tile, ...]]] = {
    "half": {
        "forward": (Tile(64, 32, 64, 4, 3), Tile(64, 32, 128, 4, 3), Tile(128, 32, 128, 8, 3)),
        "input_gradient": (
            Tile(64, 32, 64, 4, 3),
            Tile(64, 32, 128, 4, 3),
            Tile(128, 32, 128, 8, 3),
        ),
        "weight_gradient": (
            Tile(64, 16, 64, 4, 2),
            Tile(64, 16, 128, 8, 2),
            Tile(128, 16, 128, 8, 2),
        ),
    },
    "tf32": {
        "forward": (Tile(64, 16, 64, 4, 3), Tile(128, 16, 64, 8, 3)),
        "input_gradient": (Tile(64, 16, 64, 4, 3), Tile(64, 32, 64, 4, 3)),
        "weight_gradient": (Tile(32, 16, 64, 4, 2), Tile(64, 16, 64, 4, 2)),
    },
    "single": {
        "forward": (Tile(64, 16, 64, 4, 2), Tile(128, 16, 64, 8, 2)),
        "input_gradient": (Tile(32, 32, 64, 8, 2),),
        "weight_gradient": (Tile(16, 16, 64, 8, 2), Tile(32, 16, 64, 8, 2)),
    },
    "double": {
        "forward": (Tile(32, 16, 32, 4, 2),),
        "input_gradient": (Tile(32, 16, 32, 4, 2),),
        "weight_gradient": (Tile(16, 8, 32, 4),),
    },
}

# Kernels with no product take one shape. An axis that a kernel does not tile has length one.
ON_WEIGHTS = Tile(1, 8, 128, 4)
PER_POINT = Tile(32, 1, 16, 4)
MOMENTS = Tile(32, 8, 128, 8)  # rows are points, and inputs are (input, spline) pairs, a warp each
FACTORS = Tile(1, 32, 1, 1)
SUBSTITUTION = Tile(1, 4, 64, 4)


@cache
def on_points(variant: Variant) -> Tile:
    return Tile(8 if variant.heavy else 32, 64, 1, 4)


@cache
def widest(arithmetic: Arithmetic) -> int:
    """The most outputs that one fused tile covers."""
    return max(tile.outputs for tile in FUSED[arithmetic]["forward"])


@cache
def candidates(kernel: str, variant: Variant, outputs: int) -> tuple[Tile, ...]:
    """The narrowest tiles that cover the outputs, so that the basis is computed once."""
    tiles = FUSED[variant.arithmetic][kernel]
    covering = [tile.outputs for tile in tiles if tile.outputs >= outputs]
    width = min(covering, default=widest(variant.arithmetic))
    if variant.heavy:
        tiles = tuple(replace(tile, inputs=min(tile.inputs, 16)) for tile in tiles)
    return tuple(dict.fromkeys(tile for tile in tiles if tile.outputs == width))
