"""A formula as it prints has the error that it reports, on columns far from zero."""

import numpy as np
import pytest
import sympy
import torch

from kan_fast import KAN, find_formula, fit, to_formula
from kan_fast.interpret import from_model
from kan_fast.sklearn import CoxKAN

YEARS = np.random.default_rng(0).uniform(2000, 2010, (200, 1))
GROWTH = 3 * np.exp(0.5 * (YEARS[:, 0] - 2000))


def printed_error(found, x, y):
    values = sympy.lambdify(sympy.Symbol("t"), sympy.sympify(str(found.expression)))(x[:, 0])
    return np.linalg.norm(values - y) / np.linalg.norm(y)


@pytest.mark.parametrize("noise", [0, 0.01])
def test_from_a_model(noise):
    y = np.random.default_rng(1).normal(GROWTH, noise)
    model = fit(KAN([1, 1], dtype=torch.float64), YEARS, y, steps=10).model
    found = to_formula(model, YEARS, y, names=["t"])
    assert found.error < 1e-10 + noise / 100
    assert printed_error(found, YEARS, y) == pytest.approx(found.error, abs=1e-12)


def test_from_data():
    y = GROWTH * (1 + 1e-4 * np.random.default_rng(1).normal(size=200))
    found, held = (
        find_formula(YEARS, y, names=["t"]),
        np.random.default_rng(0).permutation(200)[:40],
    )
    assert found.error < 2e-4
    assert printed_error(found, YEARS[held], y[held]) == pytest.approx(found.error)


@pytest.mark.parametrize(
    ("start", "span", "curve"),
    [
        (2010, 10, lambda u: np.exp(5 * u) / 40),
        (202301, 11, lambda u: 8 * (u - 0.5) ** 2),
        (1.7e9, 1e5, lambda u: 2 * u),
    ],
    ids=["years", "yyyymm", "unix"],
)
def test_of_a_hazard(start, span, curve, monkeypatch):
    random = np.random.default_rng(0)
    x = start + span * (u := random.uniform(0, 1, (500, 1)))
    duration = random.exponential(np.exp(-curve(u[:, 0])))
    cox = CoxKAN(steps=6, random_state=0).fit(x, duration, np.ones(500))
    found = cox.formula(x, names=["t"])
    assert found.error < 0.2
    assert printed_error(found, x, cox.predict(x)) == pytest.approx(found.error)
    monkeypatch.setattr(from_model, "written", lambda *_: sympy.log(-sympy.Symbol("t")))
    assert cox.formula(x, names=["t"]).expression is None
