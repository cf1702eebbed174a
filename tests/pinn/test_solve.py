"""The solver with its defaults, against closed forms. Budgets are steps, so every run repeats."""

import numpy as np
import pytest
import torch
from scipy.special import ellipj, ellipk
from torch import cos, exp, pi, sin

from kan_fast.pinn import Box, Condition, Integral, Observations, Periodic, Problem, Table, solve

UNIT = Box(x=(0, 1))
X = torch.linspace(0, 1, 401, dtype=torch.float64)


def error(found, expected):
    expected = torch.as_tensor(expected)
    return float((found - expected).norm() / expected.norm())


def on_unit(equation, at_ends):
    return Problem(UNIT, ["u"], equation, [Condition(UNIT.boundary, at_ends)])


def cooling(length=1.0, time=1.0, ambient=0.0, rise=1.0):
    domain = Box(x=(0, length), t=(0, time))
    return Problem(
        domain,
        ["T"],
        lambda p: p.T_t - 0.1 * length**2 / time * p.T_xx,
        [
            Condition(domain.initial, lambda p: p.T - ambient - rise * cos(pi * p.x / length)),
            Condition(domain.boundary, lambda p: 7 * p.T_x * p.normal.x),
        ],
    )


@pytest.mark.parametrize("units", [(1, 1, 0, 1), (5e-6, 2e-9, 293.15, 0.4), (3e4, 8e6, -1e5, 2e7)])
def test_units_do_not_matter(units):
    length, time, ambient, rise = units
    solution = solve(cooling(*units), steps=24)
    found = solution(x=length * X[:, None], t=time * X)
    expected = cos(pi * X[:, None]) * exp(-0.1 * pi**2 * X)
    assert error((found.T - ambient) / rise, expected) < 2e-5
    assert error(found.T_xx * length**2 / rise, -(pi**2) * expected) < 1e-3
    assert solution.converged
    assert solution.status == "step limit"


def test_a_beam_in_si_units():
    domain, stiffness, load = Box(x=(0, 3)), 1.6e6, 5e3
    clamped = Condition(domain.at(x=0), lambda p: [p.w, p.w_x])
    free = Condition(domain.at(x=3), lambda p: [p.w_xx, p.w_xxx])
    solution = solve(Problem(domain, ["w"], lambda p: stiffness * p.w_xxxx - load, [clamped, free]))
    assert solution(x=3).w.item() == pytest.approx(load * 3**4 / (8 * stiffness), rel=1e-10)
    assert solution.status == "no further progress"


def test_a_tabulated_conductivity_with_a_robin_end():
    conductivity = Table(np.linspace(0, 1, 6), 1 + np.linspace(0, 1, 6))
    conditions = [
        Condition(UNIT.at(x=0), lambda p: p.u),
        Condition(UNIT.at(x=1), lambda p: 2 * p.u_x + p.u - 1 - np.log(2)),
    ]
    problem = Problem(UNIT, ["u"], lambda p: p.diff(conductivity(p.x) * p.u_x, "x"), conditions)
    solution = solve(problem, tolerance=1e-9)
    assert error(solution(x=X).u, X.log1p()) < 1e-8
    assert solution.status == "tolerance reached"


def test_a_pendulum_over_many_periods():
    domain, amplitude = Box(t=(0, 80)), 2.0
    released = Condition(domain.initial, lambda p: [p.u - amplitude, p.u_t])
    solution = solve(Problem(domain, ["u"], lambda p: p.u_tt + sin(p.u), [released]), steps=1000)
    m, t = np.sin(amplitude / 2) ** 2, 80 * X.numpy()
    expected = 2 * np.arcsin(np.sqrt(m) * ellipj(ellipk(m) - t, m)[0])
    assert error(solution(t=t).u, expected) < 1e-6
    assert solution.converged


def test_a_thin_layer():
    problem = on_unit(lambda p: p.u_x - 2e-5 * p.u_xx - 1, lambda p: p.u)
    solution, x = solve(problem, steps=400, tolerance=1e-4), torch.cat([X, 1 - 1e-4 * X])
    assert error(solution(x=x).u, x - exp((x - 1) / 2e-5)) < 1e-3


def test_a_periodic_wave_repeats_exactly_across_windows():
    domain = Box(x=(0, 1), t=(0, 1))
    start = Condition(domain.initial, lambda p: p.u - sin(2 * pi * p.x))
    problem = Problem(domain, ["u"], lambda p: p.u_t + p.u_x, [start, Periodic("x")])
    solution = solve(problem, steps=80, windows=2)
    assert error(solution(x=X[:, None], t=X).u, sin(2 * pi * (X[:, None] - X))) < 1e-3
    torch.testing.assert_close(solution(x=0, t=X).u_x, solution(x=3, t=X).u_x)
    assert "continuity in time" in solution.residuals


def test_boundary_values_that_jump_at_corners():
    domain = Box(x=(0, 1), y=(0, 1))
    hot = Condition(domain.boundary, lambda p: p.u - (p.y == 1).double())
    solution = solve(Problem(domain, ["u"], lambda p: p.u_xx + p.u_yy, [hot]), steps=32)
    # The four rotations of this problem add up to one with u = 1.
    x, y = X[1:-1, None], X[1:-1]
    turns = [(x, y), (y, x), (x, 1 - y), (y, 1 - x)]
    assert error(sum(solution(x=a, y=b).u for a, b in turns), 1 + 0 * (x + y)) < 1e-3


def test_measurements_stand_in_for_initial_conditions():
    t = np.linspace(1, 5, 9)
    problem = Problem(
        Box(t=(0, 6)), ["u"], lambda p: p.u_tt + p.u, [Observations(t=t, u=np.cos(t))]
    )
    assert error(solve(problem, steps=40)(t=6 * X).u, cos(6 * X)) < 1e-8


def test_a_root_of_a_field_that_no_condition_sets():
    solution = solve(Problem(UNIT, ["u"], lambda p: p.u.sqrt() - 1 - p.x), steps=60)
    assert error(solution(x=X).u, (1 + X) ** 2) < 1e-8


TIMES = Box(t=(0, 2))
UNSOLVABLE = {
    "fluxes that do not balance": on_unit(lambda p: p.u_xx - 1, lambda p: p.u_x),
    "resonance": on_unit(lambda p: p.u_xx + pi**2 * p.u - sin(pi * p.x), lambda p: p.u),
    "past Bratu's fold": on_unit(lambda p: p.u_xx + 4 * exp(p.u), lambda p: p.u),
    "one condition too many": on_unit(lambda p: p.u_x, lambda p: p.u - p.x),
    "blow-up": Problem(
        TIMES, ["u"], lambda p: p.u_t - p.u**2, [Condition(TIMES.initial, lambda p: p.u - 1)]
    ),
}


@pytest.mark.parametrize("name", UNSOLVABLE)
def test_a_problem_with_no_solution_does_not_converge(name):
    solution = solve(UNSOLVABLE[name], steps=120)
    assert not solution.converged
    assert max(solution.residuals.values()) > 1e-2


def test_a_branch_whose_unused_slope_is_nan():
    problem = on_unit(
        lambda p: p.u_xx + torch.where(p.u > 0, p.u**1.5, 0) - (2 * p.x - 1).relu() ** 1.5,
        lambda p: p.u + 1 - 2 * p.x,
    )
    assert error(solve(problem, steps=24)(x=X).u, 2 * X - 1) < 1e-6


def test_an_algebraic_equation_stands_in_for_an_initial_condition():
    problem = Problem(TIMES, ["x", "v"], lambda p: [p.v - p.x_t, p.x - sin(p.t)])
    assert error(solve(problem, steps=40)(t=2 * X).v, cos(2 * X)) < 1e-6


def test_a_field_with_a_rate_only_on_the_boundary_carries_over_between_windows():
    domain = Box(x=(0, 1), t=(0, 1))
    conditions = [
        Condition(domain.initial, lambda p: [p.a, p.b - 1]),
        Condition(domain.at(x=0), lambda p: p.b_t + p.b),
    ]
    problem = Problem(domain, ["a", "b"], lambda p: [p.a_t - 1, p.b_x], conditions)
    assert error(solve(problem, steps=48, windows=2)(x=0.5, t=X).b, exp(-X)) < 1e-3


def test_a_start_from_far_larger_data_does_not_flatter_the_residuals():
    def loaded(load):
        return on_unit(lambda p: p.u_xx + load * pi**2 * sin(pi * p.x), lambda p: p.u)

    solution = solve(loaded(1e-6), start=solve(loaded(1)), tolerance=1e-4)
    assert error(solution(x=X).u, 1e-6 * sin(pi * X)) < 1e-3


def test_a_condition_that_is_flat_near_one_kelvin():
    ends = [
        Condition(UNIT.at(x=0), lambda p: p.T - 300),
        Condition(UNIT.at(x=1), lambda p: 1e7 * exp(-5000 / p.T) - 1),
    ]
    solution = solve(Problem(UNIT, ["T"], lambda p: p.T_xx, ends), steps=12)
    assert solution(x=1).T.item() == pytest.approx(5000 / np.log(1e7))


def test_unknowns_that_act_only_at_hundreds_of_kelvin():
    domain, times = Box(t=(0, 10)), 10 * X[::20]

    def equations(p):
        return [p.c_t + p.A * exp(-5000 / p.T) * p.c, p.T_t - 1, p.S_t + p.h * (p.S - 300).relu()]

    start = Condition(domain.initial, lambda p: [p.c - 1, p.T - 350, p.S - 350])
    rates = 2e5 * exp(-5000 / (350 + 10 * X))
    c = exp(-torch.cat([X[:1], torch.cumulative_trapezoid(rates, 10 * X)]))[::20]
    seen = Observations(t=times, c=c, S=300 + 50 * exp(-0.2 * times))
    problem = Problem(domain, list("cTS"), equations, [start, seen], {"A": 1e5, "h": 0.1})
    assert solve(problem, steps=12).unknowns == pytest.approx({"A": 2e5, "h": 0.2}, rel=1e-3)


def test_training_goes_on_with_a_pulse_that_only_the_last_look_finds():
    domain, width = Box(t=(0, 1)), 1e-4
    problem = Problem(
        domain,
        ["u"],
        lambda p: p.u_t - exp(-(((p.t - 0.37) / width) ** 2)) / (width * pi**0.5),
        [Condition(domain.initial, lambda p: p.u - 1)],
    )
    solution = solve(problem, steps=500, tolerance=1e-4)
    assert (solution.converged, solution.status) == (True, "tolerance reached")
    assert solution(t=1).u.item() == pytest.approx(2, abs=1e-2)


def test_a_constant_solution_converges():
    problem = Problem(UNIT, ["u"], lambda p: p.u_x, [Integral(UNIT, lambda p: p.u, 1)])
    assert max(solve(problem, steps=16).residuals.values()) < 1e-8
