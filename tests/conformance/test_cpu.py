"""The C++ kernels, on every instruction set that this processor has."""

import pytest
import torch

from kan_fast.backends import cpu
from kan_fast.backends.cpu.extension import native
from tests.conformance import cases

DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["f32", "f64"])


@pytest.fixture(autouse=True, params=native.instruction_sets())
def instruction_set(request):
    fastest = native.instruction_set()
    native.use_instruction_set(request.param)
    assert native.instruction_set() == request.param
    yield
    native.use_instruction_set(fastest)


@DTYPES
@pytest.mark.parametrize("case", cases.CASES, ids=str)
def test_matches_the_reference(case, dtype):
    cases.check_run(cpu, case, dtype)
    cases.check_point_gradients(cpu, case, dtype)


@DTYPES
@pytest.mark.parametrize("case", cases.HOSTILE, ids=str)
def test_hostile_inputs_stay_in_their_rows(case, dtype):
    cases.check_hostile_rows(cpu, case, dtype)
