"""Models whose every edge is known."""

import torch

from kan_fast import KAN

NODES = torch.linspace(-3, 3, 400, dtype=torch.float64)[:, None]


def uniform(*shape):
    return torch.rand(shape, dtype=torch.float64) * 2 - 1


def drawn(widths, edges, idle=1e-5):
    """`edges` maps (layer, input, output) to a function; every other edge is all but zero."""
    model = KAN(widths, 60, 5, base_activation=None, grid_range=(-3, 3), dtype=torch.float64)
    for number, layer in enumerate(model.layers):
        curves = idle * NODES[..., None].sin().repeat(1, layer.in_features, layer.out_features)
        for (of, i, o), function in edges.items():
            if of == number:
                curves[:, i, o] = function(NODES[:, 0])
        fitted = layer.curve2coeff(NODES.expand(-1, layer.in_features), curves)
        layer.spline_weight.detach().copy_(fitted)
    return model


def toy():
    """exp(sin(pi a) + c^2), with an idle input and two idle nodes."""
    inner = {(0, 0, 1): lambda a: torch.sin(torch.pi * a), (0, 2, 1): torch.square}
    return drawn([3, 3, 1], {**inner, (1, 1, 0): torch.exp})
