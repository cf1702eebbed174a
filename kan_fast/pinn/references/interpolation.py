"""Values between the nodes of a classical solver's grid."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy import ndarray

Interpolant = Callable[[ndarray, ndarray], ndarray]


def quintic(first: ndarray, second: ndarray, tables: Sequence[ndarray]) -> Interpolant:
    """From tables, each (first, second), a function of two arrays that returns (tables, *)."""
    from scipy.interpolate import RectBivariateSpline

    splines = [RectBivariateSpline(first, second, table, kx=5, ky=5) for table in tables]
    return lambda a, b: np.stack([spline.ev(*np.broadcast_arrays(a, b)) for spline in splines])
