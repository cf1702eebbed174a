"""Initial-value problems with one parameter, by an eighth-order Runge-Kutta method."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy import ndarray

from kan_fast.pinn.references.interpolation import Interpolant, quintic

_TIMES = 801


@dataclass
class SweptODE:
    """state' = rates(state, parameter), over the `ranges` of time and the parameter, in that order.

    It is solved when first called, and returns (states, *).
    """

    ranges: Mapping[str, tuple[float, float]]
    rates: Callable[[ndarray, ndarray], Sequence[ndarray]]
    initial: Sequence[float]
    values: int = 401  # of the parameter; the states are interpolated between them

    def __call__(self, t: ndarray, parameter: ndarray) -> ndarray:
        return self._states(t, parameter)

    @cached_property
    def _states(self) -> Interpolant:
        from scipy.integrate import solve_ivp

        span, sweep = self.ranges.values()
        times, values = np.linspace(*span, _TIMES), np.linspace(*sweep, self.values)
        path = solve_ivp(
            lambda _, state: np.concatenate(self.rates(state.reshape(-1, self.values), values)),
            span,
            np.repeat(self.initial, self.values),
            method="DOP853",
            t_eval=times,
            rtol=1e-12,
            atol=1e-12,
        )
        return quintic(times, values, [table.T for table in np.split(path.y, len(self.initial))])
