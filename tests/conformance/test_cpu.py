"""The C++ kernels, on every instruction set that this processor has."""

import random
from unittest import mock

import pytest
import torch

from kan_fast.backends import cpu, reference
from kan_fast.backends.cpu.extension import native
from kan_fast.bases import BSpline, Chebyshev
from kan_fast.ops.gram import add_gram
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


@pytest.mark.parametrize("seed", range(40))
def test_random_shapes(seed):
    """Sizes on both sides of every tile, block and vector boundary."""
    case = random_case(seed)
    cases.check_run(cpu, case, (torch.float32, torch.float64)[seed % 2])


@pytest.mark.parametrize("basis", [BSpline(1, 1), Chebyshev(1)], ids=str)
def test_more_outputs_than_a_tile_holds(basis):
    cases.check_run(cpu, cases.Case("very-wide", 140, 66, 2200, basis), torch.float32)


@DTYPES
@pytest.mark.parametrize("terms", [cases.PLAIN, cases.JET, cases.weighted(2)], ids=len)
@pytest.mark.parametrize("shape", [(17, 1, 14), (131, 35, 19), (300, 18, 270)], ids=str)
def test_dense_products(shape, terms, dtype):
    options = cases.DENSE["rbf" if len(terms) == 1 else "chebyshev"], terms
    cases.check_run(cpu, cases.Case("dense", *shape, *options, scaled=shape[0] > 20), dtype)


@DTYPES
@pytest.mark.parametrize("nudge", [0, 1e-14, 1e-9, 1e-6, 1e-3])
@pytest.mark.parametrize("outputs", [1, 20])
def test_points_on_and_beside_nearly_even_knots(outputs, nudge, dtype):
    """The top derivative jumps at a knot, so it shows a wrong span."""
    for order in (0, 3):
        case = cases.Case("knots", 3 * 14, 3, outputs, BSpline(7), cases.weighted(order))
        edges, points, _ = case.operands(dtype)
        edges.grid[:, -2] += nudge
        knots = edges.grid.T
        points[0] = torch.cat([knots, knots.nextafter(knots - 1), knots.nextafter(knots + 1)])
        plan = case.plans()["outputs"]
        (expected,) = reference.run(plan, *cases.widened(edges, points, []))
        cases.assert_matches(cpu.run(plan, edges, points, [])[0], expected, dtype, f"order {order}")


def test_knots_too_close_to_invert_are_not_read_past():
    """Their inverse widths overflow, so a point outside them gives NaN or zero, and no other."""
    case = cases.Case("denormal", basis=BSpline(60), activation="none")
    edges, points, _ = case.operands(torch.float32)
    edges.grid[:] = torch.arange(edges.grid.shape[1]) * 2.0**-130
    points[0].fill_(1)
    assert not cpu.run(case.plans()["outputs"], edges, points, [])[0].nan_to_num().any()


@pytest.mark.parametrize("seed", range(100, 112))
def test_results_repeat_bit_for_bit_on_any_number_of_threads(seed):
    case = random_case(seed)
    edges, points, cotangents = case.operands(torch.float32)
    plans = case.plans()

    def results(threads):
        with mock.patch("torch.get_num_threads", return_value=threads):
            outputs = cpu.run(plans["outputs"], edges, points, [])
            gradients = cpu.run(plans["inputs"], edges, points, cotangents)
            return outputs + gradients + cpu.run(plans["both"], edges, points, cotangents)

    expected = results(1)
    for threads in (2, 2, 5):
        assert all(map(torch.equal, results(threads), expected))


def random_case(seed):
    pick = random.Random(seed)
    rows, inputs, outputs = (round(most ** pick.random()) for most in (3000, 150, 400))
    while rows * inputs * outputs > 1_000_000 or rows * inputs > 20_000:
        rows //= 2
    spline = BSpline(round(80 ** pick.random()), pick.randint(1, 7))
    basis = pick.choice([spline] * 12 + [*cases.DENSE.values(), *cases.WAVELETS.values()])
    terms = pick.choice([cases.PLAIN, cases.PLAIN, cases.JET, cases.weighted(1)])
    options = pick.choice(["silu", "silu", "none"]), pick.random() < 0.7, basis is spline
    return cases.Case(f"seed-{seed}", rows, inputs, outputs, basis, terms, *options)


@pytest.mark.parametrize("shape", [(0, 3), (1, 1), (7, 25), (129, 24), (1100, 49), (513, 263)])
def test_gram(shape):
    cases.check_gram(add_gram, *shape)
