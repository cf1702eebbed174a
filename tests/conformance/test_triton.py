"""The Triton kernels: in the interpreter, and on a GPU where there is one."""

from dataclasses import replace
from unittest import mock

import pytest
import torch

from kan_fast.backends import triton
from kan_fast.bases import BSpline, Chebyshev
from tests.conformance import cases, refit_cases
from tests.conformance.cases import Case
from tests.triton_backend import support


def served(group):
    return [case for case in group if case.basis.family.kind != "wavelet"]


# Wide and tall enough to store the basis, with inputs that do not fill their padding.
STAGED = [
    Case("staged", 133, 37, 130, uneven=True),
    Case("staged-bare", 129, 16, 144, Chebyshev(3), cases.weighted(2), "none", False),
]
CASES = served(cases.CASES) + STAGED
HOSTILE = [
    *served(cases.HOSTILE),
    Case("staged", 130, outputs=129, special=cases.HOSTILE[0].special),
]
REFITS = [(refit_cases.check_refit, case) for case in refit_cases.REFIT_CASES]
REFITS += [(refit_cases.check_disordered, case) for case in refit_cases.DISORDERED]
OTHER_DTYPES = [torch.float64, torch.float16, torch.bfloat16]
# Each pair compiles its own kernels, so the other dtypes take turns over the cases.
ON_GPU = [(case, torch.float32) for case in CASES + HOSTILE]
ON_GPU += [(case, OTHER_DTYPES[n % 3]) for n, case in enumerate(CASES[:-2] + HOSTILE)]
ON_GPU += [(case, dtype) for case in STAGED for dtype in OTHER_DTYPES]

each_refit = pytest.mark.parametrize(("check", "case"), REFITS, ids=[str(c) for _, c in REFITS])


class Brief(Case):
    """Without the halves of the backward plan, which launch the same kernels again."""

    def plans(self):
        return {job: plan for job, plan in super().plans().items() if job in ("outputs", "both")}


def in_large_tiles(check, case, dtype):
    """The interpreter takes milliseconds over each basis function of a tile, whatever its size."""
    from kan_fast.backends.triton import refit, tiles

    if getattr(case, "basis", None) and case.basis.size > 100:
        case = replace(case, basis=BSpline(50))
    with (
        mock.patch.object(tiles, "candidates", return_value=[tiles.Tile(512, 32, 128, 4)]),
        mock.patch.object(tiles, "on_points", return_value=tiles.Tile(256, 32, 1, 4)),
        mock.patch.object(refit, "MOMENTS", tiles.Tile(128, 128, 64, 4)),
    ):
        check(triton, case, dtype)


def in_real_tiles(check, case, dtype, choice=0, tf32=False, workspace=None):
    from kan_fast.backends.triton import products

    with (
        mock.patch.object(products, "tuned", lambda job, tiles, *_: job(tiles[choice])),
        mock.patch.object(products, "WORKSPACE_BYTES", workspace or products.WORKSPACE_BYTES),
        mock.patch("kan_fast.backends.triton.edges.tf32_allowed", return_value=tf32),
    ):
        check(triton, case, dtype)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_matches_the_reference(interpreted, case):
    interpreted(in_large_tiles, cases.check_run, Brief(**vars(case)), torch.float32)


@pytest.mark.parametrize("case", HOSTILE, ids=str)
def test_hostile_inputs_stay_in_their_rows(interpreted, case):
    interpreted(in_large_tiles, cases.check_hostile_rows, case, torch.float32)


@each_refit
def test_refit_matches_the_reference(interpreted, check, case):
    interpreted(in_large_tiles, check, case, torch.float64)


@pytest.mark.parametrize("dtype", OTHER_DTYPES, ids=str)
@pytest.mark.parametrize("name", ["degree-2", "order-0", "order-2", "rational-order-4", "staged"])
def test_other_dtypes(interpreted, name, dtype):
    (case,) = (case for case in CASES if case.name == name)
    interpreted(in_large_tiles, cases.check_run, case, dtype)


def test_hostile_inputs_in_float16(interpreted):
    interpreted(in_large_tiles, cases.check_hostile_rows, HOSTILE[1], torch.float16)


@pytest.mark.parametrize(
    ("outputs", "dtype", "choice", "tf32"),
    [
        (33, torch.float64, 0, False),
        (65, torch.float32, 0, False),
        (20, torch.float32, -1, False),
        (20, torch.float32, 0, True),
        (20, torch.float32, -1, True),
        (20, torch.float16, 0, False),
        (70, torch.float16, 0, False),
        (70, torch.float16, -1, False),
    ],
    ids=str,
)
def test_real_tiles_with_ragged_edges(interpreted, outputs, dtype, choice, tf32):
    case = Brief("ragged", 67, 35, outputs, BSpline(1, 1), uneven=True)
    interpreted(in_real_tiles, cases.check_run, case, dtype, choice, tf32)


def test_a_workspace_of_several_blocks(interpreted):
    case = Brief("blocks", 131, 35, 70, Chebyshev(1), (cases.Term(0, 0, (1,)),))
    interpreted(in_real_tiles, cases.check_run, case, torch.float32, 0, False, 2**15)


def test_refit_in_real_tiles(interpreted):
    case = refit_cases.RefitCase("ragged", 70, 5, 129, 2, 3, 1)
    interpreted(in_real_tiles, refit_cases.check_refit, case, torch.float64)


@pytest.mark.parametrize("name", ["empty", "bare", "no-base", "identity-base", "hermite-jet"])
def test_point_gradients(interpreted, name):
    (case,) = (case for case in CASES if case.name == name)
    dtype = torch.float16 if name == "bare" else torch.float64
    interpreted(in_real_tiles, cases.check_point_gradients, replace(case, inputs=2), dtype)


@pytest.fixture
def on_gpu():
    support.require_gpu("triton")


@pytest.mark.gpu
@pytest.mark.usefixtures("on_gpu")
class TestOnGpu:
    @pytest.mark.parametrize(("case", "dtype"), ON_GPU, ids=str)
    def test_matches_the_reference(self, case, dtype):
        x = torch.empty(0, dtype=dtype, device="cuda")
        if reason := triton.declines(x, case.plans()["both"]):
            pytest.skip(reason)
        if case.special:
            cases.check_hostile_rows(triton, case, dtype, "cuda")
            return
        cases.check_run(triton, case, dtype, "cuda")
        if dtype is torch.float64:
            cases.check_point_gradients(triton, case, dtype, "cuda")

    @each_refit
    def test_refit_matches_the_reference(self, check, case):
        check(triton, case, torch.float64, "cuda")
