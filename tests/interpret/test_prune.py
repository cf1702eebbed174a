import re

import pytest
import torch
from torch import nn

from kan_fast import KAN, KANLinear, fit, plot, prune, refine, scores, suggest_symbolic, update_grid
from kan_fast.layers.nodes import InputUnits
from kan_fast.layers.normalized import NormalizedKANLinear
from tests.interpret.support import drawn, toy, uniform
from tests.support import BASES, assert_agree, points, shaken


def size(model):
    return sum(weight.numel() for weight in model.parameters())


@pytest.mark.parametrize("basis", BASES.values(), ids=BASES)
@pytest.mark.parametrize("activation", [nn.SiLU, nn.GELU, None])
def test_edge_activations_add_up_to_the_output(basis, activation):
    layer, x = shaken(KANLinear(3, 2, basis=basis, base_activation=activation)), points(4, 5, 3)
    assert_agree(layer.edge_activations(x).sum(-2), layer(x))


def test_scores_are_shares_of_the_outputs_spread():
    model, x = drawn([2, 1], {(0, 0, 0): lambda a: 3 * a + 5, (0, 1, 0): torch.sin}), uniform(99, 2)
    parts = torch.stack([3 * x[:, 0], x[:, 1].sin()], 1)
    found = scores(model, x)
    assert_agree(
        [found.inputs, found.edges[0][:, 0]], [parts.std(0) / parts.sum(1).std()] * 2, 1e-6
    )


def test_pruning_shrinks_the_model_and_keeps_its_function_and_columns():
    model, x = toy(), uniform(200, 3)
    small = prune(model, x)
    assert [(layer.in_features, layer.out_features) for layer in small.layers] == [(2, 1), (1, 1)]
    assert model.layers[0].out_features == 3
    assert_agree(small(x), model(x), 1e-4)
    assert (scores(small, x).inputs > 0).tolist() == [True, False, True]
    assert update_grid(finer := refine(small, 120), x) < 1e-4
    assert fit(finer, x, model(x), steps=4).error < 1e-3


def test_a_removed_edge_leaves_its_mean_and_stays_removed_in_training():
    edges = {(0, 0, 0): torch.sin, (0, 1, 0): lambda b: 0 * b + 2, (0, 1, 1): torch.cos}
    model, x = drawn([2, 2], edges), uniform(100, 2)
    small = prune(model, x)
    assert_agree(small(x), model(x), 1e-4)
    trained = fit(small, x, x.sum(1, keepdim=True).repeat(1, 2), grids=(), steps=4).model
    assert (scores(trained, x).edges[0] > 0).tolist() == [[True, False], [False, True]]


@pytest.mark.parametrize(("outputs", "left"), [((3, 4), 2), ((0,), 1)])
def test_product_nodes_go_or_stay_whole(outputs, left):
    edges = {(0, n % 2, output): torch.sin for n, output in enumerate(outputs)}
    model = drawn([2, [1, 2], 1], {**edges, (1, outputs[0] * 2 // 3, 0): torch.exp})
    small = prune(model, x := uniform(100, 2))
    assert (small.layers[0].out_features, len(small.products)) == (left, left - 1)
    assert_agree(small(x), model(x), 1e-4)


def test_nodes_go_from_chains_inside_any_module():
    first, second = toy().layers
    model, x = nn.Sequential(nn.Linear(3, 3), first, nn.Tanh(), second).double(), uniform(100, 3)
    small = prune(model, x)
    assert size(small) < size(model) / 2
    assert_agree(small(x), model(x), 1e-3)


def test_the_error_for_an_empty_layer_gives_a_threshold_that_works():
    model, x = toy(), uniform(100, 3)
    with pytest.raises(ValueError, match="every edge") as raised:
        prune(model, x, threshold=50)
    assert prune(model, x, float(re.findall(r"threshold=(\S+)", str(raised.value))[1]))(x).std() > 0


def test_sparse_training_then_pruning_finds_the_smallest_network():
    x = uniform(600, 3)
    y = torch.exp(torch.sin(torch.pi * x[:, 0]) + x[:, 1] ** 2)
    small = prune(fit(KAN([3, 5, 1]), x, y, grids=(5,), sparsity=1e-3, steps=200).model, x)
    assert (small.layers[0].in_features, small.layers[0].out_features) == (2, 1)


def test_the_plot_shows_each_curve_and_keeps_names_as_text(tmp_path):
    model, x, names = toy(), uniform(100, 3), ["$a_{", "idle", "cost in $ or $"]
    figure = plot(prune(model, x), x, names)
    curves = [line.get_xydata() for line in figure.axes[0].lines if len(line.get_xdata()) > 3]
    assert len(curves) == 3
    assert abs(curves[1][:, 1].argmax() - 60) < 5  # the parabola's vertex; the axis points down
    assert set(names) & {text.get_text() for text in figure.axes[0].texts} == {names[0], names[2]}
    figure.savefig(tmp_path / "picture.png")
    with pytest.raises(ValueError, match="prune it"):
        plot(KAN([784, 64, 10]), torch.zeros(2, 784))


@pytest.mark.parametrize("width", [2, 3, 6])
def test_a_first_stage_that_mixes_the_columns(width):
    x, mix = uniform(100, 3), nn.Linear(3, width).double()
    mix.weight.detach()[:, 1] = 0
    model = KAN.from_layers([mix, KANLinear(width, 1).double()])
    model.input_units = InputUnits(0 * x[0], 0 * x[0] + 1)
    found = scores(model, x)
    assert (found.inputs > 0).tolist() == [True, False, True]
    assert found.edges[0].shape == (width, 1)
    assert suggest_symbolic(model, x, (0, width - 1, 0))
    assert "x0" not in [text.get_text() for text in plot(model, x).axes[0].texts]


def test_an_input_that_goes_round_the_curves_is_scored():
    x, curves, base = uniform(100, 3), KANLinear(3, 1), nn.Linear(3, 1)
    base.weight.detach().copy_(torch.tensor([0, 0, 1e3]))
    model = NormalizedKANLinear(nn.Identity(), curves, base)
    assert scores(model, x).inputs.tolist() == pytest.approx([0, 0, 1], abs=0.01)
    assert "x0" in [text.get_text() for text in plot(model, x).axes[0].texts]
