"""Stating a problem: what `p` holds, and the mistakes that are caught before training."""

import math

import numpy as np
import pytest
import torch
from scipy.interpolate import CubicSpline

from kan_fast import derivatives
from kan_fast.pinn import Box, Condition, Integral, Observations, Periodic, Problem, Table, solve
from kan_fast.pinn.sampling import Sampler
from kan_fast.pinn.statement import terms_of
from kan_fast.pinn.terms import reader

CPU = torch.device("cpu")
ROD, SQUARE = Box(x=(0, 1), t=(0, 1)), Box(x=(0, 1), y=(-1, 2))
START, ENDS = Condition(ROD.initial, lambda p: p.u - 1), Condition(ROD.boundary, lambda p: p.u)


def heat(p):
    return p.u_t - p.u_xx


def wave(p):
    return p.u_tt - p.u_xx


def in_halves(function):
    return [Condition(ROD.at(t=0, x=half), function) for half in ((0, 0.5), (0.5, 1))]


def rod(equations=heat, conditions=(START, ENDS), fields="u"):
    return Problem(ROD, list(fields), equations, conditions)


def evaluated(problem, number, fields):
    """The points and residuals of one term, for fields in closed form."""
    term = terms_of(problem, CPU)[number]
    points = Sampler(0, (), CPU).draw(term, 40)
    found = dict(zip(term.wrt, derivatives(fields, points.x, term.wrt), strict=True))
    return points.x.T, term.residuals(points, reader(found))


def two_fields(z):
    return torch.stack([z[:, 0] ** 3 * z[:, 1] ** 2, z[:, 0].sin() * z[:, 1].exp()], 1)


def test_laplacians_conservation_forms_and_complex_residuals_match_closed_forms():
    table = Table([0, 0.3, 0.5, 0.6, 1], [0, 0.027, 0.125, 0.216, 1])

    def equations(p):
        wave = p.diff(p.diff(p.v * torch.exp(1j * p.y), "y"), "x")
        return [p.u_xx + p.u_yy, p.v_xx + p.v_yy, p.u_yxyx, p.diff(table(p.x) * p.u_x, "x"), wave]

    problem = Problem(SQUARE, ["u", "v"], equations, [Condition(SQUARE.boundary, lambda p: p.u)])
    (x, y), residuals = evaluated(problem, 0, two_fields)
    wave = (1 + 1j) * x.cos() * torch.exp((1 + 1j) * y)
    expected = [6 * x * y**2 + 2 * x**3, 0 * x, 12 * x, 15 * x**4 * y**2, wave.real, wave.imag]
    torch.testing.assert_close(residuals, torch.stack(expected))


def test_normals_point_outward_on_each_face():
    flux = Condition(SQUARE.boundary, lambda p: [p.normal.x + p.u, p.normal.y + p.u])
    problem = Problem(SQUARE, ["u"], lambda p: p.u_xx + p.u_yy, [flux])
    (x, y), normals = evaluated(problem, 1, lambda z: z[:, :1] * 0)
    expected = [(x == 1).double() - (x == 0).double(), (y == 2).double() - (y == -1).double()]
    assert torch.equal(normals, torch.stack(expected))
    assert (normals.abs().sum(0) == 1).all()


def test_the_boundary_leaves_out_time_parameters_and_periodic_coordinates():
    domain = Box(x=(0, 1), y=(2, 3), t=(0, 1), parameters={"k": (1, 2)})
    conditions = [Condition(domain.boundary | domain.initial, lambda p: p.u), Periodic("x")]
    (x, y, t, k), _ = evaluated(Problem(domain, ["u"], heat, conditions), 1, lambda z: z[:, :1])
    assert ((y == 2) | (y == 3) | (t == 0)).all()
    assert len(x.unique()) == len(k.unique()) == len(x)


@pytest.mark.parametrize("count", [2, 3, 4, 5, 40])
def test_a_table_is_scipys_spline_and_goes_on_along_its_tangents(count):
    xs, values = np.random.default_rng(count).uniform(size=(2, count))
    spline = CubicSpline(np.sort(xs), values[xs.argsort()])
    x = torch.linspace(-1, 2, 301, dtype=torch.float64, requires_grad=True)
    inside = x.detach().numpy().clip(xs.min(), xs.max())
    y = Table(xs, values)(x)
    np.testing.assert_allclose(torch.autograd.grad(y.sum(), x)[0], spline(inside, 1), rtol=1e-7)
    expected = spline(inside) + spline(inside, 1) * (x.detach().numpy() - inside)
    np.testing.assert_allclose(y.detach(), expected, rtol=1e-7)


MISTAKES = {
    "low < high": lambda: Box(x=(1, 0)),
    "underscore": lambda: Box(x_1=(0, 1)),
    "u_xx could be read two ways": lambda: Box(x=(0, 1), xx=(0, 1)),
    "u_abc could be read two ways": lambda: Box(a=(0, 1), ab=(0, 1), bc=(0, 1), c=(0, 1)),
    "given twice": lambda: rod(fields="x"),
    "holds no point of the domain": lambda: ROD.at(x=2),
    "has no time": lambda: SQUARE.initial,
    "one domain": lambda: ROD.boundary | SQUARE.boundary,
    "but the domain is": lambda: rod(conditions=[Condition(SQUARE.boundary, heat)]),
    "names no coordinate": lambda: rod(conditions=[Periodic("y")]),
    "takes a region first": lambda: Condition(heat, ROD.initial),
    "takes a function": lambda: Condition(ROD.initial, 0),
    "two rows": lambda: Table([0, 1, 1], [1, 2, 3]),
    "do not broadcast": lambda: Observations(x=[0, 1], t=[0, 1, 1], u=0),
    "outside the domain": lambda: rod(conditions=[Observations(x=2, t=0, u=0)]),
    r"boundary\) holds no point": lambda: rod(conditions=[START, ENDS, Periodic("x")]),
    "no 'u_y'. Its coordinates are x, t; its fields are u": lambda: rod(lambda p: p.u_y),
    "p.normal exists only": lambda: rod(lambda p: p.u_t * p.normal.x),
    "one value for each point": lambda: rod(lambda p: p.u_t[:, None] - p.u_xx),
    "what has to be zero": lambda: rod(lambda p: p.u_t == p.u_xx),
    "depends on no field": lambda: rod(conditions=[START, Condition(ROD.boundary, lambda p: p.x)]),
    "depends on the other points": lambda: rod(lambda p: p.u_t - p.u.mean()),
    "no equation uses the field v": lambda: rod(fields="uv"),
    "as many equations": lambda: rod(lambda p: p.u_t - p.v, fields="uv"),
    "add conditions": lambda: rod(conditions=[]),
    "2 initial conditions": lambda: rod(lambda p: p.u_tt - p.u_xx),
    "1 initial condition, and there are 0": lambda: rod(
        conditions=[Condition(ROD.boundary, lambda p: p.u_x), Integral(ROD, lambda p: p.u, 1)]
    ),
    "2 initial conditions, and there are 1": lambda: rod(wave, [ENDS, *in_halves(lambda p: p.u)]),
    "equation takes .* torch.sin": lambda: rod(lambda p: p.u_t - math.sin(p.t)),
    "equation tests .* torch.where": lambda: rod(lambda p: p.u_t - (1 if p.t < 0.5 else 0)),
    r"equation is NaN or infinite at x=0\.[0-4].*whatever the fields": lambda: Problem(
        Box(x=(0, 1)),
        ["u"],
        lambda p: p.u - (p.x - 0.5).sqrt(),
    ),
    "hands NumPy.*Table": lambda: rod(
        lambda p: p.u_t - p.diff(torch.as_tensor(np.interp(p.x, [0, 1], [1, 2])) * p.u_x, "x")
    ),
    "lose a term.*Table": lambda: rod(lambda p: p.u_t - p.diff(p.x.detach() * p.u_x, "x")),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named_before_training(message):
    with pytest.raises((ValueError, TypeError, AttributeError), match=message):
        solve(MISTAKES[message](), steps=1, callback=pytest.fail)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "kan"}, "one of 'chebyshev'"),
        ({"model": torch.nn.Linear(3, 1)}, r"must map \(N, 2\) to \(N, 1\)"),
        ({"tolerance": 0}, "above zero"),
        ({"weights": {"pde": 2}}, "choose from .'equation'"),
        ({"grids": (5, 10)}, "a model of your own"),
        ({"windows": 2, "optimizer": "adam"}, "needs the default optimiser"),
        ({"tol": 1e-3}, "no option 'tol'; it has .*tolerance"),
        ({"scales": {"u": 2.0}}, r"scales\['u'\] must be a finite .offset, scale."),
        ({"start": "earlier"}, "must be a Solution"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        solve(rod(), steps=1, **options)


@pytest.mark.parametrize(
    "problem",
    [
        rod(wave, [ENDS, *in_halves(lambda p: [p.u - 1, p.u_t])]),
        rod(wave, [ENDS, *in_halves(lambda p: p.u), Condition(ROD.initial, lambda p: p.u_t)]),
        rod(wave, [ENDS, Condition(ROD.initial, lambda p: [p.u + p.u_t, p.u - p.u_t - 1])]),
        rod(lambda p: [p.u_t - p.v, p.u_x], [Integral(ROD, lambda p: p.u - p.t)], "uv"),
        Problem(Box(t=(0, 1)), "u", lambda p: p.u_t + p.u, Integral(Box(t=(0, 1)), lambda p: p.u)),
    ],
)
def test_initial_conditions_may_come_in_pieces_or_as_integrals(problem):
    terms_of(problem, CPU)


def test_names_that_share_a_start_are_read_rightly():
    domain = Box(t=(0, 1), parameters={"v": (0, 1), "v0": (0, 1), "v0x": (0, 1)})
    names = Problem(domain, ["z"], heat).names
    assert names.channel("z_v0xvtv0") == (0, (0, 1, 2, 3))


def test_an_end_in_float32_is_that_face():
    domain = Box(x=(0, 0.7))
    assert domain.at(x=np.float32(0.7)).parts == domain.at(x=0.7).parts
