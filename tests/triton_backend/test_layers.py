"""The public layers on the Triton back end, in the interpreter."""

import copy
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import pytest
import torch

import kan_fast
from kan_fast import KAN, KANLinear
from kan_fast.backends import selfcheck, triton
from kan_fast.bases import Chebyshev, Wavelet


def on_both(compute, model, x):
    torch.manual_seed(0)
    results = []
    for name in ("triton", "reference"):
        with kan_fast.use_backend(name):
            results.append(compute(copy.deepcopy(model), x.clone().requires_grad_()))
    return results


def training_step(model, x):
    y = model(x).mul_(2)  # in place, as an activation may be
    return y.detach(), *torch.autograd.grad(y.sum(), [x, *model.parameters()])


def physics_step(model, x):
    (slope,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
    return torch.autograd.grad(slope.square().sum(), [x, *model.parameters()])


def new_grids(model, x):
    kan_fast.update_grid(model, x.detach())
    return kan_fast.refine(model, grid_size=3).state_dict()


@pytest.mark.parametrize(
    ("compute", "options"),
    [
        (training_step, {"grid_size": 2, "spline_order": 2}),
        (physics_step, {"basis": Chebyshev(2)}),
        (new_grids, {"grid_size": 2, "spline_order": 1}),
    ],
    ids=["training", "physics", "grids"],
)
def test_a_model_matches_the_reference(interpreted, compute, options):
    model = KAN([3, 2], dtype=torch.float64, **options)
    x = torch.randn(3, 5, 4, dtype=torch.float64).permute(2, 1, 0)
    torch.testing.assert_close(*interpreted(on_both, compute, model, x))


def test_bfloat16_is_right_though_the_interpreter_lacks_it(interpreted):
    layer = KANLinear(3, 2, basis=Chebyshev(2), dtype=torch.bfloat16)
    x = torch.randn(6, 3, dtype=torch.bfloat16)
    torch.testing.assert_close(*interpreted(on_both, training_step, layer, x))


def test_a_wavelet_is_refused(interpreted):
    with pytest.raises(RuntimeError, match="'triton' back end cannot serve this call: a wavelet"):
        interpreted(on_both, training_step, KANLinear(2, 2, basis=Wavelet()), torch.randn(3, 2))


def with_a_faulty_product(layer, x):
    from triton.runtime.interpreter import InterpreterBuilder

    with mock.patch.object(InterpreterBuilder, "create_dot", lambda _, a, b, total, *rest: total):
        fault = selfcheck.check_backend("triton")
        with kan_fast.use_backend("triton"), pytest.raises(RuntimeError, match="disagree"):
            layer(x)
    return fault


def test_a_miscompiled_kernel_is_caught(interpreted):
    fault = interpreted(with_a_faulty_product, KANLinear(1, 1, 1, 1), torch.randn(3, 1))
    assert "disagree with the reference" in fault


def test_triton_is_not_imported_without_a_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    program = "import sys, kan_fast; kan_fast.available_backends(); exit('triton' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_with_no_gpu_the_interpreter_is_offered(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "TRITON_INTERPRET" in triton.declines(torch.zeros(1), None)
    assert "no NVIDIA GPU" in triton.unavailable()


@pytest.mark.parametrize(
    ("module", "remedy"),
    [
        (None, "pip install triton"),
        (SimpleNamespace(), "pip install triton"),
        (SimpleNamespace(__version__="3.5.1"), "Upgrade it to 3.6"),
        (SimpleNamespace(__version__="3.10.0+git1"), None),
    ],
    ids=["absent", "a-folder", "old", "new"],
)
def test_on_a_gpu_triton_must_be_there_and_recent(monkeypatch, module, remedy):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setitem(sys.modules, "triton", module)
    assert remedy in triton.unavailable() if remedy else triton.unavailable() is None
