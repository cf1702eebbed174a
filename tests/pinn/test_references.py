"""The classical solutions, against published data and against other methods."""

from pathlib import Path

import numpy as np
import pytest
from scipy.integrate import odeint
from scipy.io import loadmat

from kan_fast.pinn.problems import load
from kan_fast.pinn.references.stream_function import cavity_velocity

DATA = Path(__file__).parents[3] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the published data are not here")


def distance(found, expected):
    return np.linalg.norm(np.subtract(found, expected)) / np.linalg.norm(expected)


# Each bound on a published file is that file's own accuracy.
@needs_data
def test_burgers_matches_the_published_field():
    data = loadmat(DATA / "burgers" / "burgers_shock.mat")
    assert distance(load("burgers").reference(x=data["x"], t=data["t"].T)["u"], data["usol"]) < 1e-9


@needs_data
def test_allen_cahn_matches_the_published_field():
    data = loadmat(DATA / "allen_cahn" / "AC.mat")
    found = load("allen-cahn").reference(x=data["x"].T, t=data["tt"])["u"]
    assert distance(found, data["uu"]) < 1.5e-5


@needs_data
def test_swing_matches_the_published_field():
    data = loadmat(DATA / "power" / "swingEquation_inference.mat")
    found = load("swing").reference(t=data["t"].T, power=data["x"].T)["delta"]
    assert distance(found, data["usol"]) < 3e-4


@needs_data
@pytest.mark.parametrize(
    ("name", "order"), [("four-bus", [0, 1, 2, 3]), ("four-bus-swapped", [0, 1, 3, 2])]
)
@pytest.mark.parametrize("a", [0.777, 8.61, 9.49])
def test_four_bus_matches_an_integration_of_the_published_network(name, order, a):
    table = np.loadtxt(DATA / "power" / "four_bus" / "parameters.csv", delimiter=",", skiprows=1)
    m, d, power, lines = table[:, 1], table[:, 2], table[order, 3], table[:, 4:]

    def rates(state, _):
        left = a * power - (lines * np.sin(state[:4, None] - state[:4])).sum(1)
        return [*state[4:], *left[2:] / d[2:], *(left[:2] - d[:2] * state[4:]) / m[:2]]

    t = np.linspace(0, 5, 98)
    expected = odeint(rates, np.zeros(6), t, rtol=1e-12, atol=1e-12)[:, :4].T
    assert distance(list(load(name).reference(t=t, a=a).values()), expected) < 3e-7


@pytest.mark.parametrize("power", [0.0813, 0.1799])
def test_swing_matches_another_integrator(power):
    def rates(state, _):
        return [state[1], (power - 0.15 * state[1] - 0.2 * np.sin(state[0])) / 0.4]

    t = np.linspace(0, 20, 98)
    expected = odeint(rates, [0.1, 0.1], t, rtol=1e-12, atol=1e-12)[:, 0]
    assert distance(load("swing").reference(t=t, power=power)["delta"], expected) < 1e-9


def breather(x, t):
    """The nonlinear Schrödinger equation's solution from 2 sech x, on the whole line."""
    above = 4 * np.exp(0.5j * t) * (np.cosh(3 * x) + 3 * np.exp(4j * t) * np.cosh(x))
    return above / (np.cosh(4 * x) + 4 * np.cosh(2 * x) + 3 * np.cos(4 * t))


def test_schrodinger_keeps_its_mass_and_follows_the_breather_of_the_whole_line():
    x, t = np.linspace(-5, 5, 1000, endpoint=False)[:, None], np.linspace(0, np.pi / 2, 14)
    parts = load("schrodinger").reference(x=x, t=t)
    h = parts["u"] + 1j * parts["v"]
    np.testing.assert_allclose(10 * (abs(h) ** 2).mean(0), 8 * np.tanh(5), rtol=1e-6)
    assert distance(h, breather(x, t)) < 0.02  # its tails are 0.03 high where our line wraps


@needs_data
def test_cavity_matches_ghias_tables_and_the_published_field():
    reference, folder = load("cavity").reference, DATA / "cavity"
    u, v = (
        np.genfromtxt(folder / "ghia" / f"{name}_centreline.csv", delimiter=",", names=True)
        for name in ("u_vertical", "v_horizontal")
    )
    v = v[v["x"] != 0.9063]  # a misprint
    np.testing.assert_allclose(reference(x=0.5, y=u["y"])["u"], u["Re400"], atol=7e-3)
    np.testing.assert_allclose(reference(x=v["x"], y=0.5)["v"], v["Re400"], atol=7e-3)
    data = loadmat(folder / "ldc_Re400.mat")
    found = reference(x=data["x"].T[::5], y=data["y"][:, ::5])
    assert distance([found["u"], found["v"]], [data["u"][::5, ::5], data["v"][::5, ::5]]) < 0.01


def test_cavity_matches_the_extrema_of_botella_and_peyret():
    """Their spectral benchmark (1998) is at Re 1000, with the lid moving the other way."""
    x, y = np.array([0.5, 0.1578, 0.9092]), np.array([0.1717, 0.5, 0.5])
    u, v = cavity_velocity(x, y, reynolds=1000, modes=44)
    np.testing.assert_allclose([u[0], *v[1:]], [-0.3885698, 0.3769447, -0.5270771], atol=1e-4)
