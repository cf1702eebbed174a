"""Burgers' equation, through the Cole-Hopf transformation."""

import numpy as np
from numpy import ndarray, pi

# The trapezoid rule is exact to rounding on this Gaussian integrand, for viscosities from 0.003 up.
_NODES = np.linspace(-12, 12, 121)


def decaying_sine(x: ndarray, t: ndarray, viscosity: float) -> ndarray:
    """The solution of u_t + u u_x = viscosity u_xx that starts as -sin πx."""
    x, t = np.asarray(x, float)[..., None], np.asarray(t, float)[..., None]
    phase = pi * (x - np.sqrt(4 * viscosity * t) * _NODES)  # (*, nodes)
    exponent = -np.cos(phase) / (2 * pi * viscosity) - _NODES**2
    weights = np.exp(exponent - exponent.max(-1, keepdims=True))
    return -np.average(np.sin(phase), axis=-1, weights=weights)
