"""`torch.func` and forward mode, against the same layer written out in plain torch."""

from itertools import product

import pytest
import torch
from torch import func
from torch.autograd import forward_ad

from kan_fast import KAN, KANLinear, derivatives, use_backend
from kan_fast.bases import Chebyshev
from tests.support import PATHS, assert_agree, nested_gradients, points, shaken, weight_gradients

TRANSFORMS = {
    "grad": lambda f: func.grad(lambda x: f(x).sin().sum()),
    "jacrev": func.jacrev,
    "jacfwd": func.jacfwd,
    "hessian": func.hessian,
    "vmap": lambda f: lambda x: func.vmap(f)(torch.stack([x, x / 2])),
}
NESTINGS = [
    *product(TRANSFORMS),
    *product(TRANSFORMS, repeat=2),
    ("jacfwd", "jacfwd", "jacfwd"),
    ("jacrev", "jacfwd", "grad"),
    ("grad", "vmap", "jacfwd"),
    ("vmap", "jacfwd", "jacrev"),
]


@pytest.mark.parametrize("names", NESTINGS, ids="-".join)
def test_nestings(names):
    layer = shaken(KANLinear(2, 2, basis=Chebyshev(3)))

    def written_out(x):
        values = torch.cos(x.tanh().acos()[:, None] * torch.arange(4))
        curves = (values[..., None] * layer.coefficients).sum(1) * layer.scale
        return curves.sum(0) + (x * x.sigmoid()) @ layer.base

    found, expected, x = layer, written_out, points(2)
    for name in names:
        found, expected = TRANSFORMS[name](found), TRANSFORMS[name](expected)
    assert_agree(found(x), expected(x))


@pytest.mark.parametrize("basis", PATHS)
def test_second_derivatives_match_the_kernels(basis):
    model, x = shaken(KAN([2, 2, 1], basis=PATHS[basis])), points(4, 2)
    (expected,) = derivatives(model, x, [(0, 1)])
    for outer, inner in product([func.jacfwd, func.jacrev], repeat=2):
        assert_agree(func.vmap(outer(inner(model)))(x)[..., 0, 1], expected)


def test_per_sample_gradients_and_ensembles():
    models, x = [shaken(KAN([2, 3, 1], grid_size=30)) for _ in range(2)], points(4, 2)
    weights, grids = func.stack_module_state(models)
    ensemble = func.vmap(lambda *state: func.functional_call(models[0], state, x))(weights, grids)
    assert_agree(ensemble, torch.stack([model(x) for model in models]))

    model = models[0]
    by_row = func.vmap(
        func.grad(lambda w, row: func.functional_call(model, w, row).sin().sum()), (None, 0)
    )(dict(model.named_parameters()), x)
    assert_agree([g[2] for g in by_row.values()], weight_gradients(model, [model(x[2])]))


def test_derivatives_inside_transforms():
    model, x = shaken(KAN([2, 3, 1], spline_order=5)), points(4, 2)
    slope = func.vmap(func.grad(lambda row: derivatives(model, row, [(0, 0)])[0].sum()))(x)
    assert_agree(slope[:, 1:], nested_gradients(model, x, [(0, 0, 1)])[0])


def test_forward_mode():
    model, x = shaken(KAN([2, 3, 2])), points(4, 2)
    with forward_ad.dual_level():
        y = model(forward_ad.make_dual(x, torch.eye(2).to(x)[1].expand(4, 2).clone()))
        tangent = forward_ad.unpack_dual(y).tangent
    assert_agree(tangent, nested_gradients(model, x, [(1,)])[0])


def test_batched_gradients_of_a_graph_built_on_the_kernels():
    model, x = shaken(KAN([2, 3, 2])), points(4, 2).requires_grad_()
    y, seeds, operands = model(x), points(3, 4, 2), [x, *model.parameters()]

    def pull(seed, **options):
        return torch.autograd.grad(y, operands, seed, retain_graph=True, **options)

    expected = [torch.stack(parts) for parts in zip(*map(pull, seeds), strict=True)]
    assert_agree(pull(seeds, is_grads_batched=True), expected)
    assert_agree(func.vmap(pull)(seeds), expected)


def test_a_forced_kernel_refuses_a_transform(kernel_calls):
    with use_backend("cpu"), pytest.raises(RuntimeError, match=r"torch\.func"):
        func.vmap(KANLinear(2, 1))(torch.randn(3, 2))
