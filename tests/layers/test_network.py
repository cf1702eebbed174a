"""Stacks, product nodes and grouped layers."""

import pytest
import torch
from torch import nn

from kan_fast import KAN, GroupedKANLinear, KANActivation, KANLinear
from tests.support import PATHS, assert_agree, points, shaken


def test_product_nodes_follow_the_sum_nodes(backend):
    model, x = shaken(KAN([2, [1, 2], 1])), points(6, 2)
    a, b, c, d, e = model.layers[0](x).unbind(1)
    assert_agree(model(x), model.layers[1](torch.stack([a, b * c, d * e], 1)))


def test_a_range_for_each_input_serves_the_first_layer():
    first, second = KAN([2, 3, 1], grid_range=[(0, 255), (-1, 0)]).layers
    assert first.grid[:, [3, -4]].tolist() == [[0, 255], [-1, 0]]
    assert second.grid[:, [3, -4]].tolist() == [[-1, 1]] * 3


@pytest.mark.parametrize("widths", [[3], 3, [2, 0], [2, [0, 0]], [[1, 1], 2], [2, [1, 1, 1]]])
def test_bad_widths(widths):
    with pytest.raises(ValueError, match="layers_hidden"):
        KAN(widths)


@pytest.mark.parametrize("basis", PATHS)
@pytest.mark.parametrize("activation", [nn.SiLU, nn.Tanh, None])
def test_the_features_of_a_group_share_one_edge(backend, basis, activation):
    options = {"basis": PATHS[basis], "base_activation": activation}
    layer = shaken(GroupedKANLinear(6, 2, 2, bias=True, grid_range=[(-1, 1), (0, 2)], **options))
    edge = KANLinear(1, 1, enable_standalone_scale_spline=False, **options).double()
    x, hidden = points(2, 4, 6), []
    for feature in range(6):
        state = layer.activation.state_dict().items()
        edge.load_state_dict({name: tensor[feature // 3, None] for name, tensor in state})
        hidden.append(edge(x[..., feature, None]))
    assert_agree(layer(x), layer.linear(torch.cat(hidden, -1)))


def test_a_grouped_layer_is_as_small_as_nn_linear_and_keeps_the_variance():
    layer = GroupedKANLinear(128, 128, groups=4)
    assert sum(parameter.numel() for parameter in layer.parameters()) == 128 * 128 + 4 * 9
    assert 0.85 < layer(torch.randn(100, 128)).square().mean().sqrt() < 1.15


def test_groups_must_divide_the_features():
    with pytest.raises(ValueError, match="divide the 6 features"):
        KANActivation(6, 4)


def test_a_network_with_no_kan_linear_has_no_penalty():
    with pytest.raises(ValueError, match="this KAN holds none"):
        KAN.from_layers([GroupedKANLinear(2, 2)]).regularization_loss()
