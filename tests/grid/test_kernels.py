import numpy as np
import pytest
import torch

import kan_fast
from kan_fast.backends import reference, selection
from tests.conformance.refit_cases import (
    DISORDERED,
    REFIT_CASES,
    RefitCase,
    check_disordered,
    check_refit,
)
from tests.grid.oracle import change, design, rough_layer


@pytest.fixture
def cpu():
    backend = selection.load("cpu")
    if reason := backend.unavailable():
        pytest.skip(reason)
    return backend


@pytest.mark.parametrize("case", REFIT_CASES, ids=str)
def test_reference_gives_scipys_normal_equations(case):
    knots, coefficients, new_knots, points, masses = operands = case.operands()
    band, right = reference.spline_moments(case.degree, *operands)
    new = design(new_knots[-1], case.degree, points[-1])
    weighted = new.T if masses is None else new.T * masses[-1].numpy()
    wanted = weighted @ design(knots[-1], case.degree, points[-1]) @ coefficients[-1].numpy()
    np.testing.assert_allclose(right[-1], wanted, atol=1e-11)
    gram = np.pad(weighted @ new, (0, case.degree))
    diagonals = [gram.diagonal(j)[: new.shape[1]] for j in range(case.degree + 1)]
    np.testing.assert_allclose(band[-1].T, diagonals, atol=1e-11)


@pytest.mark.parametrize("width", range(2, 9))
def test_reference_solves_as_a_dense_solver_does_and_drops_empty_rows(width):
    lower = torch.randn(12, 12, dtype=torch.float64).tril().triu(1 - width) + 5 * torch.eye(12)
    lower[4] = 0
    matrix, right = lower @ lower.T, torch.randn(12, 3, dtype=torch.float64)
    padded = torch.nn.functional.pad(matrix, (0, width))
    band = torch.stack([padded.diagonal(j) for j in range(width)], 1)
    solution = reference.solve_banded(band[None], right[None])[0]
    torch.testing.assert_close(solution, torch.linalg.pinv(matrix) @ right)


@pytest.mark.parametrize("case", REFIT_CASES, ids=str)
def test_cpu_matches_the_reference(cpu, case):
    check_refit(cpu, case)


@pytest.mark.parametrize("case", DISORDERED, ids=str)
def test_cpu_confines_disorder_to_its_input(cpu, case):
    check_disordered(cpu, case)


def test_cpu_results_do_not_depend_on_threads(cpu):
    operands, threads = RefitCase("large", 3000, 16, 64, 20, 50).operands(), torch.get_num_threads()
    solutions = []
    try:
        for count in (1, 2):
            torch.set_num_threads(count)
            solutions.append(cpu.solve_banded(*cpu.spline_moments(3, *operands)))
    finally:
        torch.set_num_threads(threads)
    assert torch.equal(*solutions)


def test_a_forced_back_end_serves_both_calls_alike(cpu):
    layer, x = rough_layer(3, 2), torch.randn(90, 3, dtype=torch.float64)
    results = []
    for name in ("reference", "cpu"):
        with kan_fast.use_backend(name):
            results.append(kan_fast.refine(layer, 7))
            kan_fast.update_grid(results[-1], x)
    assert change(*results, x) < 1e-11
