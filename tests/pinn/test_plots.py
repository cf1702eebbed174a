import sys
from io import BytesIO

import numpy as np
import pytest

from kan_fast.pinn import Box, Condition, Problem, solve
from kan_fast.pinn.problems import load


def barely_solved(problem):
    return solve(problem, steps=2, seed=0, progress=False)


def panels(figure):
    figure.savefig(BytesIO(), dpi=30)  # some faults show only on drawing
    return {axes.get_title().partition(",")[0]: axes for axes in figure.axes if axes.get_title()}


@pytest.fixture(scope="module")
def flight():
    return barely_solved(load("projectile").problem)


def test_one_coordinate_gives_lines():
    domain = Box(t=(0, 2))
    start = Condition(domain.initial, lambda p: p.u - 1)
    solution = barely_solved(Problem(domain, ["u"], lambda p: p.u_t + p.u, [start]))
    drawn = panels(solution.plot())
    assert set(drawn) == {"u", "residual", "training"}
    t, u = drawn["u"].lines[0].get_data()
    np.testing.assert_allclose(u, solution(t=t).u)
    (residual,) = solution.residual_at(t=t).values()
    assert drawn["residual"].lines[0].get_ydata().max() == pytest.approx(residual.abs().max())
    assert list(drawn["training"].lines[0].get_ydata()) == [row.loss for row in solution.history]


def test_two_coordinates_give_a_map_with_time_across():
    solution = barely_solved(load("burgers").problem)
    axes = panels(solution.plot())["u"]
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("t", "x")
    image = np.asarray(axes.collections[0].get_array())
    x, t = np.linspace(-1, 1, len(image)), np.linspace(0, 1, image.shape[1])
    np.testing.assert_allclose(image, solution(x=x[:, None], t=t).u, atol=1e-12)


def test_a_parameter_gives_curves_and_further_coordinates_a_named_slice(flight):
    figure = flight.plot()
    drawn = panels(figure)
    assert set(drawn) == {"x", "z", "largest residual", "training"}
    assert "v0z = 2.5" in figure.get_suptitle()
    for line in drawn["x"].lines:
        t, x = line.get_data()
        np.testing.assert_allclose(x, flight(t=t, v0x=float(line.get_label()), v0z=2.5).x, 0, 1e-12)


def test_fixed_values_choose_the_slice(flight):
    figure = flight.plot(t=1, v0x=4)
    assert "t = 1, v0x = 4" in figure.get_suptitle()
    v0z, z = panels(figure)["z"].lines[0].get_data()
    np.testing.assert_allclose(z, flight(t=1, v0x=4, v0z=v0z).z, atol=1e-12)


@pytest.mark.parametrize(
    ("fixed", "message"),
    [
        ({"y": 1}, "no coordinate 'y'"),
        ({"t": 3}, "runs from 0 to 1"),
        ({"t": [0, 1]}, "one number"),
        ({"t": 1, "v0x": 1, "v0z": 1}, "nothing is left"),
    ],
)
def test_a_slice_that_does_not_exist_is_refused(flight, fixed, message):
    with pytest.raises(ValueError, match=message):
        flight.plot(**fixed)


def test_without_matplotlib_the_error_names_the_extra(flight, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r"\[solve\]"):
        flight.plot()
