"""Each basis and its derivatives, through a layer, against SciPy, NumPy or a closed form."""

import math

import numpy as np
import pytest
import torch
from numpy.polynomial import Polynomial as Powers
from scipy import interpolate, special

from kan_fast import KANLinear, derivatives
from kan_fast.bases import RBF, Chebyshev, Hermite, Jacobi, Legendre, Polynomial, Rational, Wavelet
from tests.support import Fourier, assert_agree, gradient, points, shaken

RANGE = (-0.5, 2.5)


def curves_only(outputs=3, **options):
    """A layer with one input, and its weights (size, outputs) with the scale folded in."""
    layer = shaken(KANLinear(1, outputs, base_activation=None, dtype=torch.float64, **options))
    scale = 1 if layer.scale is None else layer.scale[:, None]
    return layer, (layer.coefficients * scale)[0].detach()


def scipy_spline(knots, weights, degree, x, order):
    """Padded with splines of weight zero, so that SciPy's base interval spans all our knots."""
    pad = np.arange(1, degree + 1)
    padded = np.concatenate([knots[0] - pad[::-1], knots, knots[-1] + pad])
    spline = interpolate.BSpline(padded, np.pad(weights, ((degree, degree), (0, 0))), degree)
    inside = (x >= knots[0]) & (x < knots[-1])
    return torch.from_numpy(spline(x, nu=order) * inside[:, None])


@pytest.mark.parametrize("degree", range(1, 8))
@pytest.mark.parametrize(
    ("grid_size", "spacing"),
    [(1, "even"), (6, "even"), (9, "uneven"), (9, "repeated"), (1000, "even"), (1000, "uneven")],
)
def test_splines_match_scipy(backend, degree, grid_size, spacing):
    layer, weights = curves_only(grid_size=grid_size, spline_order=degree, grid_range=RANGE)
    knots = layer.grid[0]
    if spacing != "even":
        gaps = knots.diff() * (0.2 + 2 * torch.rand(len(knots) - 1))
        if spacing == "repeated":
            gaps[[degree + 1, degree + 4, degree + 5]] = 0
        knots[1:] = knots[0] + gaps.cumsum(0)
    inner = knots[:: 1 + grid_size // 20]
    spread = torch.lerp(knots[0], knots[-1], torch.linspace(-0.1, 1.1, 41).double())
    x = torch.cat([spread, inner, inner.nextafter(inner - 1), knots[-1:]])
    found = derivatives(layer, x[:, None], [(0,) * order for order in range(degree + 2)])
    for order, result in enumerate(found):
        expected = scipy_spline(knots.numpy(), weights.numpy(), degree, x.numpy(), order)
        assert_agree(result, expected, 1e-11)


def test_splines_in_float32_match_scipy(backend):
    layer, x = KANLinear(7, 19, 12, base_activation=None), 2 * torch.randn(300, 7)
    knots, weights = layer.grid.double().numpy(), layer.coefficients.detach().double().numpy()
    parts = [scipy_spline(knots[i], weights[i], 3, x[:, i].double().numpy(), 0) for i in range(7)]
    assert_agree(layer(x).double(), sum(parts), 2e-6)


class SecondKind(Polynomial):
    def step(self, n):
        return 2, 0, 1


POLYNOMIALS = {
    "chebyshev": (Chebyshev, special.chebyt),
    "legendre": (Legendre, special.legendre),
    "hermite": (Hermite, lambda n: special.hermitenorm(n) / math.sqrt(math.factorial(n))),
    "jacobi": (
        lambda degree, squash: Jacobi(degree, -0.5, 1.5, squash=squash),
        lambda n: special.jacobi(n, -0.5, 1.5),
    ),
    "a user's recurrence": (SecondKind, special.chebyu),
}


def scaled(x):
    return (2 * x - sum(RANGE)) / (RANGE[1] - RANGE[0])


def horner(powers, u):
    return sum(float(c) * u**n for n, c in enumerate(powers.coef))


def check_closed_form(layer, curves, order=4):
    """`curves` maps x (rows, 1) to the outputs, in plain torch."""
    x = (1 + 1.5 * points(25, 1)).requires_grad_()
    expected = [curves(x)]
    for _ in range(order):
        expected.append(torch.cat([gradient(column, x) for column in expected[-1].T], 1))
    assert_agree(derivatives(layer, x, [(0,) * n for n in range(order + 1)]), expected, 1e-10)
    assert_agree(layer(x), expected[0], 1e-12)


def check_polynomials(basis, polynomial, warp):
    layer, weights = curves_only(1, basis=basis, grid_range=RANGE)
    terms = [float(w) * Powers(polynomial(n).coeffs[::-1]) for n, w in enumerate(weights)]
    check_closed_form(layer, lambda x: horner(sum(terms), warp(scaled(x))))


@pytest.mark.parametrize("squash", [True, False])
@pytest.mark.parametrize("name", POLYNOMIALS)
def test_polynomials_match_scipy(backend, name, squash):
    make, polynomial = POLYNOMIALS[name]
    check_polynomials(make(6, squash=squash), polynomial, torch.tanh if squash else lambda s: s)


@pytest.mark.parametrize("degree", [1, 40, 255])
def test_chebyshev_of_any_degree(backend, degree):
    layer, weights = curves_only(basis=Chebyshev(degree))
    x = points(20, 1)
    values = special.eval_chebyt(np.arange(degree + 1), x.tanh().numpy())
    assert_agree(layer(x), torch.from_numpy(values) @ weights, 1e-11)


def test_rational_jacobi(backend):
    basis = Rational(5, "jacobi", 0.5, 2)
    check_polynomials(basis, lambda n: special.jacobi(n, 0.5, 2), lambda s: s / (1 + s * s).sqrt())


def test_pade(backend):
    layer, weights = curves_only(1, basis=Rational(4), grid_range=RANGE)
    p, q = Powers(weights[:, 0].numpy()), Powers(layer.denominator[0].detach().numpy())
    check_closed_form(layer, lambda x: horner(p, scaled(x)) / (1 + horner(q, scaled(x)) ** 2))


@pytest.mark.parametrize("size", [2, 8, 70])
def test_gaussians(backend, size):
    layer, weights = curves_only(basis=RBF(size), grid_range=RANGE)
    centres, width = torch.linspace(*RANGE, size, dtype=torch.float64), 3 / (size - 1)
    check_closed_form(layer, lambda x: torch.exp(-(((x - centres) / width) ** 2)) @ weights)


@pytest.mark.parametrize(
    ("kind", "factor"),
    [
        ("mexican_hat", lambda z: z * z - 1),
        ("morlet", lambda z: torch.cos(5 * z)),
        ("dog", torch.neg),
    ],
)
def test_wavelets(backend, kind, factor):
    layer, (height, shift, rate) = curves_only(basis=Wavelet(kind), grid_range=RANGE)

    def curves(x):
        z = rate * (x - shift)
        return height * factor(z) * torch.exp(-z * z / 2)

    check_closed_form(layer, curves)


def test_a_basis_in_plain_torch():
    layer, weights = curves_only(basis=Fourier(), grid_range=RANGE)
    check_closed_form(layer, lambda x: Fourier().expand(scaled(x[:, 0])) @ weights)


@pytest.mark.parametrize(
    "activation", [torch.nn.SiLU(), torch.nn.Identity(), torch.nn.ELU(inplace=True)], ids=str
)
def test_base_term(backend, activation):
    layer = KANLinear(1, 3, base_activation=activation, scale_spline=0, dtype=torch.float64)
    check_closed_form(layer, lambda x: activation(x.clone()) * layer.base)
