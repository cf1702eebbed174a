"""What is timed is what was checked: each baseline gives our outputs and gradients."""

import random

import numpy as np
import pytest
import torch

import kan_fast
from bench import losses
from bench.cases import Network
from bench.test_bases import LAYERS
from kan_fast.comparison import contenders, mlp, peers, timing
from kan_fast.comparison.dense import DenseLayer, dense_layer
from kan_fast.training.least_squares import weight_count

CUBIC = Network(50, (3, 5, 2), dtype=torch.float64)
UNEVEN = Network(50, (3, 5, 2), grid=7, degree=5, dtype=torch.float64, uneven=True)


def shaken(model):
    """With every weight moved, so that a scale of one hides nothing."""
    with torch.no_grad():
        for weight in model.parameters():
            weight.add_(0.2 * torch.randn_like(weight))
    return model


def assert_same_function(theirs, ours):
    x = (2.5 * timing.sample_input(ours, 50)).requires_grad_()  # past the last knot too
    expected, actual = ours(x), theirs(x)
    torch.testing.assert_close(actual, expected)
    cotangent = torch.randn_like(expected)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, cotangent) for y in (actual, expected)))


def eager_settings(network):
    """A compiled setting builds the same module as its eager one, so it is checked uncompiled."""
    found = contenders.peer_contenders(network.layers(), compiled=True)
    return [
        pytest.param(network, c, id=f"{c.name}-{c.setting}-k{network.degree}")
        for c in {c.build: c for c in reversed(found)}.values()
        if c.name != contenders.INKAN or not network.uneven
    ]


@pytest.mark.parametrize(("network", "contender"), eager_settings(CUBIC) + eager_settings(UNEVEN))
def test_peers(network, contender):
    layers = network.layers("cpu")
    ours = shaken(contenders.KAN_FAST.build(layers))
    assert contender.declines(layers, network.rows) is None
    assert_same_function(contender.build(layers), ours)


@pytest.mark.parametrize("title", LAYERS)
def test_other_bases(title):
    layer = shaken(LAYERS[title](16, 3, dtype=torch.float64))
    usual = dense_layer(layer)
    assert_same_function(usual, layer)
    assert weight_count(usual) == weight_count(layer)


def test_chebyshev_by_cosines():
    layer = shaken(LAYERS["Chebyshev"](4, 3, dtype=torch.float64))
    assert_same_function(DenseLayer(layer, cosines=True), layer)


def test_whole_pykan_model_leaves_no_trace(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    ours = shaken(kan_fast.KAN([3, 5, 2], dtype=torch.float64))

    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    before = states()
    theirs = peers.pykan_network(list(ours.layers))
    assert states() == before
    assert not list(tmp_path.iterdir())
    assert capsys.readouterr().out == ""
    assert_same_function(theirs, ours)


@pytest.mark.parametrize(
    ("network", "rows", "reason"),
    [
        (UNEVEN, 50, "cubic"),
        (Network(50, (3, 2), uneven=True), 50, "even knots"),
        (CUBIC, 10**13, "GB"),
    ],
)
def test_a_peer_says_why_it_cannot_run(network, rows, reason):
    layers = network.layers("cpu")
    inkan = next(c for c in contenders.all_contenders(layers, False) if c.name == "inkan")
    assert reason in inkan.declines(layers, rows)


@pytest.mark.parametrize(
    "widths", [(1, 1), (129, 1), (1, 300), (784, 64), (2, 5, 1), (5, 10, 4), (2, 32, 32, 32, 1)]
)
def test_equal_size_mlps_have_our_parameter_count(widths):
    layers = Network(1, widths).layers()
    ours = sum(weight.numel() for layer in layers for weight in layer.parameters())
    same_width, *equal_size = contenders.mlp_contenders(layers)
    assert same_width.setting == str(list(widths))
    for contender in equal_size:
        assert weight_count(contender.build(layers)) == pytest.approx(ours, rel=0.1)


@pytest.mark.parametrize(
    ("problem", "widths"),
    [
        (losses.laplacian, (2, 4, 1)),
        (losses.helmholtz, (2, 4, 1)),
        (losses.swing, (2, 4, 1)),
        (losses.four_bus, (5, 4, 4)),
    ],
)
def test_losses_agree_by_autograd_and_in_one_pass(problem, widths):
    for model in (kan_fast.KAN(widths), mlp.mlp(widths, torch.nn.Tanh)):
        x = timing.sample_input(model.double(), 100)
        steps = [losses.gradient_step(problem, one_pass, model, x) for one_pass in (False, True)]
        torch.testing.assert_close(steps[0](), steps[1]())


def test_helmholtz_loss_vanishes_on_the_exact_solution():
    def exact(x):
        return torch.sin(torch.pi * x[:, :1]) * torch.sin(4 * torch.pi * x[:, 1:])

    assert losses.helmholtz(torch.empty(100, 2, dtype=torch.float64), False)(exact) < 1e-20
