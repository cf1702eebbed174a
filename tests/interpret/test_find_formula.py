import numpy as np
import pytest
import sympy
import torch
from scipy import special

from kan_fast import find_formula
from kan_fast.formulas.numbers import Exact
from kan_fast.formulas.polish import quietly
from kan_fast.formulas.program import Inputs, Program, evaluate
from kan_fast.formulas.tidy import tidied
from kan_fast.formulas.tree import PLAIN, Factor, Term

SYMBOLS = sympy.symbols("a b c")
NAMES = ["a", "b", "c"]


def sampled(text, low, high, rows=500):
    law, x = sympy.sympify(text), np.random.default_rng(0).uniform(low, high, (rows, 3))
    return law, x, sympy.lambdify(SYMBOLS, law)(*x.T)


@pytest.mark.parametrize(
    ("text", "low", "high"),
    [
        ("2*pi*sqrt(a/b)", 1, 5),
        ("exp(sin(pi*a) + b**2)", -1, 1),
        ("a*b - 3*c + 2", -2, 2),
        ("a*sin(2*b)", -2, 2),
        ("a*b/(c + b)", 0.1, 4),
        ("8.314*a*b/c", [1e-3, 250, 1e5], [1e-2, 350, 2e5]),
        ("a*exp(-5200/b)", [1e9, 280, 0], [2e9, 400, 1]),
    ],
)
def test_laws_are_recovered_exactly(text, low, high):
    law, x, y = sampled(text, low, high)
    found = find_formula(x, y, names=NAMES, seconds=120)
    beyond = 3 * np.abs(x[:20]).T
    values = (sympy.lambdify(SYMBOLS, each)(*beyond) for each in (found.expression, law))
    np.testing.assert_allclose(*values, rtol=1e-9)
    assert sympy.count_ops(found.expression) <= sympy.count_ops(law) + 2
    assert found.error < 1e-11


def test_single_precision_and_noise_are_not_fitted():
    law, x, y = sampled("a*b**2/2", 1, 3)
    assert find_formula(torch.tensor(x).float(), y.astype("f"), names=NAMES).expression == law
    noise = np.where(np.arange(500) % 2, 0.01, 5)
    found = find_formula(x, np.random.default_rng(1).normal(y, noise), noise=noise, names=NAMES)
    assert found.expression == law
    assert found.error == pytest.approx(np.linalg.norm(noise) / np.linalg.norm(y), rel=0.3)


def test_without_a_law_the_spline_model_comes_back():
    x = np.random.default_rng(0).uniform(0, 1, (500, 1))
    y = special.airy(-25 * x)[0] + special.gamma(0.2 + x)
    found = find_formula(x, y, seconds=3)
    assert found.expression is None
    assert "no compact law" in str(found)
    assert np.abs(found.model(torch.tensor(x)).detach().numpy() - y).mean() < 0.1


def test_a_constant():
    assert find_formula(np.arange(20.0), np.full(20, 3.0)).expression == 3


def random_formula(random, depth):
    def factor():
        function = random.choice([PLAIN, PLAIN, "exp", "tanh"])
        power = random.choice([Exact(1), Exact(-2), random.uniform(-1, 1)], 1)[0]
        return Factor(str(function), random_formula(random, depth - 1), float(power))

    def term():
        powers = tuple(
            (int(n), random.uniform(-1, 1)) for n in random.integers(3, size=random.integers(3))
        )
        return Term(
            random.uniform(0.2, 0.6),
            powers,
            tuple(factor() for _ in range(random.integers(depth + 1))),
        )

    return tuple(term() for _ in range(random.integers(1, 3)))


@pytest.mark.parametrize("seed", range(25))
def test_tidying_keeps_the_values_and_the_slopes_match_differences(seed):
    random = np.random.default_rng(seed)
    formula, inputs = random_formula(random, 2), Inputs(random.uniform(1, 2, (9, 3)))
    with quietly():
        values = evaluate(formula, inputs)
        np.testing.assert_allclose(evaluate(tidied(formula), inputs), values, rtol=1e-9)
    program = Program(formula, inputs)
    step = 1e-7 * random.normal(size=len(program.start))
    change = (program.values(program.start + step) - program.values(program.start - step)) / 2
    np.testing.assert_allclose(step @ program.jacobian(np.ones(9)), change, rtol=1e-3, atol=1e-12)
