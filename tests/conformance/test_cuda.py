"""The CUDA kernels: on the host under each sanitizer, and on a GPU if there is one."""

from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch

from kan_fast.backends import cuda
from tests.conformance import cases, refit_cases
from tests.cuda_backend.cases import EXTRA
from tests.cuda_backend.emulator import H100, TINY, emulated
from tests.native import missing

# Each sanitizer sees both precisions and both devices' tilings.
TARGETS = [
    pytest.param(("address", H100, torch.float32), id="address-h100-f32"),
    pytest.param(("address", TINY, torch.float64), id="address-tiny-f64"),
    pytest.param(("thread", TINY, torch.float32), id="thread-tiny-f32"),
    pytest.param(("thread", H100, torch.float64), id="thread-h100-f64"),
    pytest.param((None, None, torch.float32), id="gpu-f32", marks=pytest.mark.gpu),
    pytest.param((None, None, torch.float64), id="gpu-f64", marks=pytest.mark.gpu),
]


def served(all_cases):
    return [case for case in all_cases if case.basis.family.kind != "wavelet"]


@pytest.fixture(params=TARGETS)
def target(request):
    """The dtype and device of the operands."""
    sanitizer, gpu, dtype = request.param
    if sanitizer is None:
        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")
        if reason := cuda.unavailable():
            missing(reason)
    with emulated(sanitizer, gpu) if sanitizer else nullcontext():
        yield dtype, "cpu" if sanitizer else "cuda"


@pytest.mark.parametrize("case", served(cases.CASES) + EXTRA, ids=str)
def test_matches_the_reference(case, target):
    cases.check_run(cuda, case, *target)


@pytest.mark.parametrize("case", served(cases.CASES) + EXTRA, ids=str)
def test_point_gradients_match_the_reference(case, target):
    most_rows = max(2, 100_000 // (case.inputs * case.basis.size * case.outputs))  # to stay quick
    cases.check_point_gradients(cuda, replace(case, rows=min(case.rows, most_rows)), *target)


@pytest.mark.parametrize("case", served(cases.HOSTILE), ids=str)
def test_hostile_inputs_stay_in_their_rows(case, target):
    cases.check_hostile_rows(cuda, case, *target)


@pytest.mark.parametrize("case", refit_cases.REFIT_CASES, ids=str)
def test_refit_matches_the_reference(case, target):
    refit_cases.check_refit(cuda, case, *target)


@pytest.mark.parametrize("case", refit_cases.DISORDERED, ids=str)
def test_disordered_refit_stays_in_bounds(case, target):
    refit_cases.check_disordered(cuda, case, *target)
