"""A trained network, with its ranges, and its answer for one case."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from kan_fast.airfoil import features
from kan_fast.airfoil.conformal import map_of
from kan_fast.airfoil.forces import coefficients
from kan_fast.airfoil.network import FlowNetwork
from kan_fast.airfoil.ranges import Regime, regime_for
from kan_fast.airfoil.section import Airfoil
from kan_fast.arguments import check_positive
from kan_fast.storage import register
from kan_fast.storage.modules import register_shell
from kan_fast.storage.structure import attributes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CHUNK = 8192


class Field(NamedTuple):
    """NaN inside the section."""

    u: ndarray
    v: ndarray
    p: ndarray  # Cp / 2


@dataclass(frozen=True, eq=False)
class Surrogate:
    """`surrogate(airfoil, reynolds, angle)` gives a `Flow`, if its training data cover that."""

    network: FlowNetwork = field(repr=False)
    regimes: Sequence[Regime]
    is_interrupted: bool = field(default=False, repr=False)  # by Ctrl-C; it is not saved

    def __call__(self, airfoil: Airfoil, reynolds: float, angle: float) -> "Flow":
        if not isinstance(airfoil, Airfoil):
            raise TypeError(f"expected an Airfoil, as airfoil.read(path) gives, not {airfoil!r}")
        regime = regime_for(
            self.regimes, airfoil.cst(), check_positive("reynolds", reynolds), angle
        )
        return Flow(self, airfoil, float(reynolds), float(angle), regime)


class Flow:
    """
    Attributes:
        cl, cd, cm: from the wall's pressure and friction; the moment is about the quarter chord.
        wall: (N, 2), in Selig order. Lengths are in chords, from the nose of the section's `cst()`.
        cp, cf: there. The friction is positive toward the trailing edge.
    """

    def __init__(
        self, surrogate: Surrogate, airfoil: Airfoil, reynolds: float, angle: float, regime: Regime
    ) -> None:
        self.surrogate, self.airfoil, self.regime = surrogate, airfoil, regime
        self.reynolds, self.angle, self.section = reynolds, angle, map_of(airfoil.cst())
        places, changes, _ = self._evaluated(features.WALL)
        pressure, friction = features.on_wall(places, changes, torch.tensor(reynolds))
        z, loads = features.wall_loads(places, pressure, friction)
        self.cl, self.cd, self.cm = map(
            float, coefficients(z, loads, np.radians(angle).item()).values()
        )
        self.wall, self.cp = torch.view_as_real(z).numpy(), pressure.numpy()
        self.cf = friction.numpy() * np.where(np.arange(len(z)) <= self.wall[:, 0].argmin(), -1, 1)

    def __repr__(self) -> str:
        return f"Flow(cl={self.cl:.4f}, cd={self.cd:.5f}, cm={self.cm:.4f})"

    def at(self, x: Any, y: Any) -> Field:
        """The velocity and pressure at these points, which broadcast."""
        z = np.asarray(x, float) + 1j * np.asarray(y, float)
        if (reach := np.abs(z - 0.5).max(initial=0)) > features.REACH:
            raise ValueError(
                f"a point lies {reach:.3g} chords from mid-chord, and the flow is known within "
                f"{features.REACH}; give x and y in chords"
            )
        parts = np.array_split(z.ravel(), z.size // _CHUNK + 1)
        values = np.concatenate([self.at_places(self.section.places(part)) for part in parts])
        return Field(*values.T.reshape(3, *z.shape))

    def at_places(self, w: ndarray) -> ndarray:
        """(N, 3), at places of the conformal map."""
        return features.flow(*self._evaluated(w)[:2]).numpy()

    def attention(self, w: ndarray) -> ndarray:
        """(N, heads, tokens), likewise."""
        if (weights := self._evaluated(w)[2]) is None:
            raise ValueError("this surrogate was trained with attention=False")
        return weights.numpy()

    def plot(self) -> "Figure":
        """The speed, the pressure, Cp along the wall, and the polar at this Reynolds number."""
        from kan_fast.airfoil.plots import plot_flow

        return plot_flow(self)

    def plot_attention(self) -> "Figure":
        """How much each head draws on the place, the conditions and the shape."""
        from kan_fast.airfoil.plots import plot_attention

        return plot_attention(self)

    @torch.no_grad()
    def _evaluated(self, w: ndarray) -> tuple[Tensor, Tensor, Tensor | None]:
        with np.errstate(invalid="ignore"):
            places = torch.from_numpy(
                features.of_places(self.section, self.reynolds, self.angle, w)
            )
        case = features.of_case(self.section, self.airfoil.cst(), self.reynolds, self.angle)
        changes, weights = self.surrogate.network.attended(
            places[None], torch.from_numpy(case)[None]
        )
        return places, changes[0], None if weights is None else weights[0]


register(Surrogate, "airfoil.Surrogate", attributes("network", "regimes"))
register(Regime, "airfoil.Regime", attributes(*Regime._fields))
register_shell(FlowNetwork, "airfoil.FlowNetwork", ["has_attention"])
