"""Whole models under compile, export and checkpointing."""

import pytest
import torch
from torch.export import Dim
from torch.utils.checkpoint import checkpoint

from kan_fast import KAN, models
from kan_fast.bases import RBF
from kan_fast.interpret.surgery import set_edits
from kan_fast.layers.edits import Symbolic
from kan_fast.layers.nodes import InputUnits, OutputUnits
from tests.support import assert_agree, points, shaken, weight_gradients

SMALL = {"basis": RBF(2)}  # the quickest to trace


def edited():
    """With a removed edge, two fixed ones, a dropped column and a squashed one."""
    model = KAN([2, [1, 1], 1], **SMALL)
    fixed = {(0, 0): Symbolic("sin", 1, 0.1, 1, 0), (1, 1): Symbolic("x^2", 1, 0, 0.5, 0)}
    set_edits(model.layers[0], torch.tensor([[False, True, True], [True, False, False]]), fixed)
    model.input_units = InputUnits(torch.randn(3), torch.rand(3) + 1, [0, 2], [0, 0, 2])
    model.output_units = OutputUnits(torch.randn(1), torch.rand(1) + 1)
    return model


def rows(*shape):
    return lambda count: (points(count, *shape),)


def graph(count):
    return points(count, 2), torch.randint(count, (2, count + 3))


# How to build each, and its arguments for a number of rows.
CASES = {
    "edited": (edited, rows(3)),
    "hamiltonian": (lambda: models.HamiltonianKAN([2, 1], **SMALL), rows(2)),
    "bayesian": (lambda: models.BayesianKAN([2, 1], **SMALL), rows(2)),
    "graph": (lambda: models.GraphKAN([2, 2], **SMALL), graph),
    "tkan": (lambda: models.TKAN(2, 2, **SMALL), rows(2, 2)),
    "mtkan": (lambda: models.MTKAN(2, 2, 1, head_size=2, **SMALL), rows(1, 2)),
    "sigkan": (lambda: models.SigKAN(2, 2, **SMALL), rows(3, 2)),
    "attention": (lambda: models.KANAttention(4, 2, **SMALL), rows(3, 4)),
    "feed_forward": (lambda: models.KANFeedForward(2, 2, **SMALL), rows(2)),
    "operator": (
        lambda: models.DeepOKAN([3, 2], [1, 2], **SMALL),
        lambda count: (points(count, 3), points(4, 1)),
    ),
}
pytestmark = pytest.mark.parametrize("name", CASES)


def built(name):
    build, arguments = CASES[name]
    return shaken(build()), arguments


def outputs(model, arguments):
    torch.manual_seed(1)  # a Bayesian model draws its weights
    y = model(*arguments)
    return y[0] if isinstance(y, tuple) else y


def assert_trains_alike(function, model, arguments):
    found, expected = outputs(function, arguments), outputs(model, arguments)
    assert_agree(found, expected)
    assert_agree(weight_gradients(model, [found]), weight_gradients(model, [expected]))


def test_compile(name):
    torch.compiler.reset()
    model, arguments = built(name)
    assert_trains_alike(torch.compile(model, fullgraph=True, backend="eager"), model, arguments(5))


def test_export_with_any_number_of_rows(name):
    model, arguments = built(name)
    others = {"graph": [{1: Dim("edges")}], "operator": [None]}.get(name, [])
    shapes = {0: Dim("rows")}, *others
    program = torch.export.export(model.eval(), arguments(5), dynamic_shapes=shapes)
    more = arguments(9)
    assert_agree(outputs(program.module(), more), outputs(model, more))


def test_checkpointing(name):
    model, arguments = built(name)
    assert_trains_alike(lambda *a: checkpoint(model, *a, use_reentrant=False), model, arguments(5))
