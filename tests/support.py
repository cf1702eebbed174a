"""Models and oracles that the tests of layers and of their derivatives share."""

from functools import cache

import torch
from torch import nn

from kan_fast import use_backend
from kan_fast.bases import (
    RBF,
    Basis,
    BSpline,
    Chebyshev,
    Hermite,
    Jacobi,
    Legendre,
    Rational,
    Wavelet,
)
from kan_fast.ops.norms import ElementaryNorms


class Fourier(Basis):
    """A user's basis, in plain torch."""

    size = 4

    def expand(self, u):
        return torch.stack([u.sin(), u.cos(), (2 * u).sin(), (2 * u).cos()], -1)


BASES = {
    "spline": BSpline(4, 5),
    "chebyshev": Chebyshev(4),
    "legendre": Legendre(3),
    "jacobi": Jacobi(3, 0.5, 1.5),
    "hermite": Hermite(4),
    "rbf": RBF(5),
    "mexican_hat": Wavelet(),
    "morlet": Wavelet("morlet"),
    "dog": Wavelet("dog"),
    "pade": Rational(3),
    "rational_jacobi": Rational(3, "jacobi"),
    "user": Fourier(),
}
# One basis for each path through a layer.
PATHS = {name: BASES[name] for name in ("spline", "chebyshev", "rbf", "dog", "pade", "user")}


class Wired(nn.Module):
    """`function(self, x)`, with the other arguments as its modules, parameters and buffers."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            if type(part) is torch.Tensor:
                self.register_buffer(name, part)
            else:
                setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def shaken(model):
    """In float64, with no parameter left at a special value such as 0 or 1."""
    model.double()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    return model


def points(*shape):
    return torch.randn(shape, dtype=torch.float64)


def nested_gradients(model, x, wrt):
    """Each partial by one `autograd.grad` after another, on the reference back end."""
    x = x.detach().requires_grad_()
    with use_backend("reference"), ElementaryNorms():
        y = model(x.clone())

    @cache
    def outputs(entry):
        if not entry:
            return y[..., None].flatten(x.ndim - 1).unbind(-1)
        return [gradient(lower, x)[..., entry[-1]] for lower in outputs(entry[:-1])]

    results = [torch.stack(outputs(tuple(entry)), -1).reshape(y.shape) for entry in wrt]
    return tuple(results)


def gradient(y, x):
    if not y.requires_grad:
        return torch.zeros_like(x)
    return torch.autograd.grad(y.sum(), x, create_graph=True, materialize_grads=True)[0]


def weight_gradients(model, results):
    """Of a loss that is not linear in any of the results."""
    loss = sum(result.sin().sum() for result in results)
    return torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)


def assert_agree(actual, expected, tolerance=1e-9):
    """Tensors, or sequences of them, to a share of each expected tensor's largest entry."""
    if isinstance(expected, torch.Tensor):
        actual, expected = [actual], [expected]
    for found, wanted in zip(actual, expected, strict=True):
        scale = max(float(wanted.detach().abs().max()), 1e-3) if wanted.numel() else 1
        torch.testing.assert_close(found, wanted, rtol=0, atol=tolerance * scale)
