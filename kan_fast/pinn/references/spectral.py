"""Evolution on a periodic line, by Fourier modes and Runge-Kutta with an integrating factor."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy import ndarray

from kan_fast.pinn.references.interpolation import Interpolant, quintic

_OVERLAP = 8  # nodes repeated past each end, so that the interpolant is periodic too


@dataclass
class PeriodicEvolution:
    """u_t = diffusivity u_xx + reaction(u), over the `ranges` of x and t.

    It is solved when first called, and returns complex values.
    """

    ranges: Mapping[str, tuple[float, float]]
    initial: Callable[[ndarray], ndarray]
    diffusivity: complex
    reaction: Callable[[ndarray], ndarray]
    points: int
    steps: int

    def __call__(self, x: ndarray, t: ndarray) -> ndarray:
        real, imaginary = self._parts(t, x)
        return real + 1j * imaginary

    @cached_property
    def _parts(self) -> Interpolant:
        from scipy.fft import fft, fftfreq, ifft

        left, right = self.ranges["x"]
        dx = (right - left) / self.points
        x = left + dx * np.arange(-_OVERLAP, self.points + _OVERLAP)
        times, dt = np.linspace(*self.ranges["t"], self.steps + 1, retstep=True)
        # What diffusion alone does to each mode in half a step.
        half = np.exp(-self.diffusivity * (2 * np.pi * fftfreq(self.points, dx)) ** 2 * dt / 2)

        def change(modes: ndarray) -> ndarray:
            return dt * fft(self.reaction(ifft(modes)))

        history = [fft(self.initial(x[_OVERLAP:-_OVERLAP]))]
        for _ in range(self.steps):
            midway, a = half * history[-1], half * change(history[-1])
            b = change(midway + a / 2)
            c = change(midway + b / 2)
            d = change(half * (midway + c))
            history.append(half * (midway + (a + 2 * b + 2 * c) / 6) + d / 6)
        u = np.pad(ifft(np.stack(history)), [(0, 0), (_OVERLAP, _OVERLAP)], mode="wrap")
        return quintic(times, x, [u.real, u.imag])
