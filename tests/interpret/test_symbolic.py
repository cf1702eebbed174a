import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import sympy
import torch
from torch import nn

import kan_fast
from kan_fast import KAN, derivatives, fit, fix_symbolic, prune, release_symbolic, to_formula
from kan_fast.bases.library import FUNCTIONS
from tests.interpret.support import drawn, toy, uniform
from tests.support import assert_agree, nested_gradients

A, B, C = sympy.symbols("a b c")


@pytest.mark.parametrize("name", sorted(FUNCTIONS.keys() - {"sgn", "abs"}))
def test_each_function_is_recognised_and_has_its_derivatives(name):
    def curve(a):
        return 1.5 * FUNCTIONS[name].apply(0.1 * a + 0.6, torch) - 2

    model, x = drawn([1, 1], {(0, 0, 0): curve}), 2.5 * uniform(200, 1)
    fixed, wrt = fix_symbolic(model, x, (0, 0, 0), name), [(), (0,), (0, 0, 0, 0)]
    assert_agree(fixed(x), curve(x), 1e-4)
    assert_agree(derivatives(fixed, x, wrt), nested_gradients(fixed, x, wrt))


def test_suggest_fix_train_and_release():
    x = uniform(300, 3)
    model = prune(toy(), x)
    best = [kan_fast.suggest_symbolic(model, x, e)[0].function for e in ((0, 2, 0), (1, 0, 0))]
    assert best == ["x^2", "exp"]
    fixed = model
    for edge, name in {(0, 0, 0): "sin", (0, 2, 0): "x^2", (1, 0, 0): "exp"}.items():
        fixed = fix_symbolic(fixed, x, edge, name)
    assert model.layers[1].edits is None
    y = 2 * torch.exp(torch.sin(3 * x[:, :1]) + x[:, 2:] ** 2)
    polished = fit(fixed, x, y, grids=(), steps=40).model
    for same in (copy.deepcopy(polished), pickle.loads(pickle.dumps(polished))):
        assert_agree(same(x), y, 1e-9)
    found = to_formula(polished, x, names=["a", "b", "c"])
    assert found.expression == 2 * sympy.exp(sympy.sin(3 * A) + C**2)
    released = release_symbolic(fixed, x, (1, 0, 0))
    assert released.layers[1].edits is None
    assert_agree(released(x), fixed(x), 1e-4)


def test_a_formula_has_the_users_names_and_units_and_its_stated_error():
    random = np.random.default_rng(0)
    x = pd.DataFrame(
        {"p (Pa)": random.uniform(1e5, 2e5, 500), "lambda": random.uniform(0, 1e-3, 500)}
    )
    y = 7.3 * np.log(x["p (Pa)"]) + 4e6 * x["lambda"] ** 2
    model = fit(KAN([2, 1], dtype=torch.float64), x, y, steps=40).model
    found = to_formula(model, x, y)
    symbols = [sympy.Symbol(name) for name in x]
    assert found.error < 1e-11
    assert found.expression.free_symbols == set(symbols)
    noisy = y + random.normal(0, 0.1, 500)
    found = to_formula(model, x, noisy, names=["a", "b"])
    values = sympy.lambdify([A, B], sympy.sympify(str(found.expression)))(*x.to_numpy().T)
    assert np.linalg.norm(values - noisy) / np.linalg.norm(noisy) == pytest.approx(found.error)


def test_products_and_several_outputs():
    edges = {(0, 0, 1): torch.sin, (0, 1, 2): torch.exp, (0, 1, 0): torch.square}
    model, x = drawn([2, [1, 1]], edges, idle=0), 2 * uniform(200, 2)
    found = to_formula(prune(model, x), x, names=["a", "b"])
    assert found.expression == (B**2, sympy.sin(A) * sympy.exp(B))


def test_a_model_with_no_compact_law_says_so():
    x = uniform(300, 1)
    model = drawn([1, 1], {(0, 0, 0): lambda a: torch.sin(6 * a * a) + torch.sin(9 * a)})
    found = to_formula(model, x)
    assert (found.expression, found.model) == (None, model)
    assert "no compact law" in found.status
    assert to_formula(KAN([3, 20, 20, 1]), uniform(50, 3)).expression is None


def test_a_users_function(monkeypatch):
    monkeypatch.setitem(FUNCTIONS, "erf", None)
    kan_fast.add_symbolic("erf", torch.erf, sympy.erf)
    model, x = drawn([1, 1], {(0, 0, 0): lambda a: 3 * torch.erf(2 * a)}), uniform(200, 1)
    assert to_formula(model, x, names=["a"]).expression == 3 * sympy.erf(2 * A)
    with pytest.raises(ValueError, match="two forms"):
        kan_fast.add_symbolic("erf", torch.erf, sympy.tanh)


def test_the_state_of_other_fixed_edges_is_refused():
    model, x = toy(), uniform(50, 3)
    sine, other = (fix_symbolic(model, x, (0, 0, 1), name) for name in ("sin", "tanh"))
    sine.load_state_dict(sine.state_dict())
    with pytest.raises(RuntimeError, match="other edges or functions"):
        other.load_state_dict(sine.state_dict())


def test_bad_input():
    model, x = prune(toy(), uniform(50, 3)), uniform(50, 3)
    for edge, name, message in [
        ((0, 1, 0), "sin", "has been pruned"),
        ((2, 0, 0), "sin", "from 0 to 1"),
        ((0, 0, 0), "sine", "'sin'"),
    ]:
        with pytest.raises(ValueError, match=message):
            fix_symbolic(model, x, edge, name)
    with pytest.raises(ValueError, match="a name of its own"):
        to_formula(model, x, names=["a", "a", "b"])
    with pytest.raises(TypeError, match="find_formula"):
        to_formula(nn.Sequential(model, nn.Softplus()), x)


@pytest.mark.parametrize("curve", [torch.log, torch.sqrt, torch.reciprocal])
def test_a_formula_is_defined_on_every_row(curve):
    """The curve is that function but for the last twentieth of the rows, where it has no value."""
    x = uniform(400, 1)
    model = drawn([1, 1], {(0, 0, 0): lambda a: curve((a + 0.9).clamp(min=0.05))})
    best = kan_fast.suggest_symbolic(model, x, (0, 0, 0))
    assert best
    for suggestion in best[:3]:
        assert fix_symbolic(model, x, (0, 0, 0), suggestion.function)(x).isfinite().all()
    expression = to_formula(model, x, names=["a"], tolerance=1).expression
    assert expression is not None
    assert np.isfinite(sympy.lambdify(A, expression)(x.numpy())).all()
