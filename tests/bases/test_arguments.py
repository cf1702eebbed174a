"""A basis refuses what it cannot build, and says what it expected."""

import pytest
import torch

from kan_fast import KANLinear
from kan_fast.bases import RBF, Basis, BSpline, Chebyshev, Jacobi, Polynomial, Rational, Wavelet


class Unwritten(Basis):
    size = 2


class Misshapen(Unwritten):
    def expand(self, u):
        return torch.stack([u, u * u])


class Sizeless(Basis):
    pass


class Undefined(Unwritten):
    def expand(self, u):
        return torch.stack([u, u * torch.nan], -1)


class Roots(Unwritten):
    def expand(self, u):
        return torch.stack([(1 + u).sqrt(), (1 - u).sqrt()], -1)


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda: BSpline(0), ValueError, "grid_size must be an integer from 1"),
        (lambda: BSpline(10**9), ValueError, "grid_size must be an integer from 1 to"),
        (lambda: BSpline(5, 8), ValueError, "spline_order must be an integer from 1 to 7"),
        (lambda: Chebyshev(2.0), TypeError, "degree must be an integer"),
        (lambda: Jacobi(3, alpha=-1), ValueError, "above -1"),
        (lambda: RBF(1), ValueError, "size must be an integer from 2"),
        (lambda: Wavelet("haar"), ValueError, "'mexican_hat', 'morlet', 'dog'"),
        (lambda: Rational(kind="taylor"), ValueError, "'pade', 'jacobi'"),
        (Polynomial, NotImplementedError, r"must define step\(n\)"),
        (Unwritten, NotImplementedError, r"must define expand\(u\)"),
        (Misshapen, ValueError, r"must return shape \(\*u.shape, size\)"),
        (Sizeless, TypeError, "Sizeless.size must be an integer"),
        (Undefined, ValueError, "finite"),
    ],
)
def test_bad_bases(build, error, message):
    with pytest.raises(error, match=message):
        KANLinear(2, 2, basis=build())


def test_a_basis_defined_on_its_range_alone_starts_finite():
    assert KANLinear(2, 2, basis=Roots())(torch.rand(5, 2)).isfinite().all()
