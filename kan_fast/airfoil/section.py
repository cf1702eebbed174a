"""An airfoil's outline."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy import ndarray

from kan_fast.airfoil import cst
from kan_fast.arguments import check_integer

_OVERLAP = 2e-3  # of the chord: rounding may let the sides cross by so much near a cusp


@dataclass(frozen=True, eq=False)
class Airfoil:
    """`points` (N, 2) run from the trailing edge over the top to the nose, and back; in chords."""

    points: ndarray = field(repr=False)
    name: str = ""

    def __post_init__(self) -> None:
        points = np.array(self.points, float)
        if points.shape[1:] != (2,) or not np.isfinite(points).all() or len(points) < 5:
            raise ValueError(f"an Airfoil takes finite points of shape (N, 2), not {points.shape}")
        object.__setattr__(self, "points", points)
        if not 1 < points[:, 0].argmin() < len(points) - 2:
            raise ValueError("the points must start and end at the trailing edge")
        upper, lower = cst.sides(points, points[points[:, 0].argmin()])
        x = np.r_[upper[:, 0], lower[:, 0]].clip(max=min(upper[-1, 0], lower[-1, 0]))
        top, bottom = (np.interp(x**0.5, side[:, 0] ** 0.5, side[:, 1]) for side in (upper, lower))
        if (top - bottom).min() < -_OVERLAP:
            raise ValueError(
                f"the upper side lies under the lower at x = {x[(top - bottom).argmin()]:.3g}; "
                "check the signs of y there"
            )

    @classmethod
    def from_cst(cls, parameters: Any, name: str = "", points: int = 81) -> "Airfoil":
        """With so many `points` on each side, which crowd toward both ends."""
        parameters = np.asarray(parameters, float)
        if parameters.shape != (cst.COUNT,):
            raise ValueError(f"from_cst takes {cst.COUNT} numbers, not shape {parameters.shape}")
        x = np.sin(np.linspace(0, np.pi / 2, check_integer("points", points, 4))) ** 2
        upper, lower = (np.c_[x, cst.shapes(x) @ parameters[n]] for n in (cst.UPPER, cst.LOWER))
        return cls(np.r_[upper[::-1], lower[1:]], name)

    def cst(self) -> ndarray:
        """Six weights for the upper side, six for the lower, and the y of each at x = 1."""
        return self._fit.parameters.copy()

    @property
    def cst_error(self) -> float:
        """The largest distance of a point from the shape that `cst()` gives, in chords."""
        return self._fit.error

    @property
    def cst_nose(self) -> tuple[float, float]:
        """Where that shape's origin lies among `points`."""
        return self._fit.nose

    @cached_property
    def _fit(self) -> Any:
        return cst.fitted(self.points)


def naca(camber: float, place: float, thickness: float) -> Airfoil:
    """A four-digit section, in shares of the chord: `naca(0.02, 0.4, 0.15)` is the 2415."""
    if not (abs(camber) < 1 and 0 <= place < 1 and 0 < thickness < 1):
        raise ValueError(
            f"naca takes shares of the chord, not ({camber}, {place}, {thickness}); the 2412 is "
            "naca(0.02, 0.4, 0.12), and the 0012 is naca(0, 0, 0.12)"
        )
    x = np.sin(np.linspace(0, np.pi / 2, 61)) ** 2
    half = 5 * thickness * (0.2969 * x**0.5 - np.polyval([0.1015, -0.2843, 0.3516, 0.126, 0], x))
    reach = np.where(x < place, place, 1 - place)
    line = x + 1j * camber * (1 - ((x - place) / reach) ** 2)
    across = 1j * half * np.exp(1j * np.arctan(-2 * camber * (x - place) / reach**2))
    z = np.r_[(line + across)[::-1], (line - across)[1:]]
    return Airfoil(
        np.c_[z.real, z.imag],
        f"NACA {100 * camber:g}{10 * place * bool(camber):g}{100 * thickness:02g}",
    )
