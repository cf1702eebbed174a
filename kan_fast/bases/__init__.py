"""The families of one-variable functions that an edge's curve is drawn from."""

from kan_fast.bases.basis import Basis
from kan_fast.bases.bspline import BSpline
from kan_fast.bases.polynomials import Chebyshev, Hermite, Jacobi, Legendre, Polynomial
from kan_fast.bases.rational import Rational
from kan_fast.bases.rbf import RBF
from kan_fast.bases.wavelet import Wavelet

__all__ = [
    "RBF",
    "BSpline",
    "Basis",
    "Chebyshev",
    "Hermite",
    "Jacobi",
    "Legendre",
    "Polynomial",
    "Rational",
    "Wavelet",
]
