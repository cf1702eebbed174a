"""The choice of back end, the self-check and the fallback, with fake GPU back ends."""

import warnings
from types import SimpleNamespace

import pytest
import torch

import kan_fast
from kan_fast.backends import guard, reference, selection, selfcheck
from kan_fast.backends.plan import Edges, Term, make_plan
from kan_fast.bases import BSpline, Chebyshev
from tests.conformance import cases, refit_cases

CASE = cases.Case("any", 7, 20, 21)
PLAN = CASE.plans()["outputs"]
KERNELS = ("run", "point_gradients", "spline_moments", "solve_banded")


class Fake:
    """The reference, with results that pass through `fault(results, x)`."""

    TAKES_HALF = False

    def __init__(self, name, fault=lambda results, x: results):
        self.NAME, self.fault, self.rows_seen = name, fault, []
        self.missing = self.refusal = None

    def unavailable(self):
        return self.missing

    def declines(self, x, plan):
        return self.refusal

    def run(self, plan, edges, points, cotangents):
        self.rows_seen.append(len(points[0]))
        return self.fault(reference.run(plan, edges, points, cotangents), points[0])

    def point_gradients(self, plan, edges, points, cotangents, rows):
        reference.point_gradients(plan, edges, points, cotangents, rows)
        rows.copy_(*self.fault([rows], points[0]))

    def spline_moments(self, degree, *operands):
        return self.fault(reference.spline_moments(degree, *operands), operands[0])

    def solve_banded(self, band, right):
        return self.fault([reference.solve_banded(band, right)], band)[0]


def slightly_off(results, x):
    return [result * 1.002 for result in results]


def one_unwritten(results, x):
    results[-1].view(-1)[-1] = torch.nan
    return results


def does_not_compile(results, x):
    raise RuntimeError("ptxas failed")


def fails_on_the_real_shape(results, x):
    return does_not_compile(results, x) if len(x) == CASE.rows else results


@pytest.fixture(autouse=True)
def nothing_proven(monkeypatch):
    monkeypatch.setattr(guard, "_verdicts", {})
    monkeypatch.setattr(guard, "_reported", set())


@pytest.fixture
def fakes(monkeypatch):
    """They stand in for "triton" and "cuda"."""
    backends = {name: Fake(name) for name in ("triton", "cuda")}
    caches = selection._guarded, selection._for_gpu, selection._usable
    monkeypatch.setattr(selection, "load", backends.get)
    for cached in caches:
        cached.cache_clear()
    yield SimpleNamespace(**backends)
    for cached in caches:
        cached.cache_clear()


def selected(dtype=torch.float32):
    on_gpu = SimpleNamespace(is_cpu=False, is_cuda=True, dtype=dtype)
    return selection.select("", on_gpu, PLAN, CASE.operands(dtype)[0])


def serve(backend, dtype=torch.float32):
    edges, points, _ = CASE.operands(dtype)
    (expected,) = reference.run(PLAN, *cases.widened(edges, points, []))
    cases.assert_matches(*backend.run(PLAN, edges, points, []), expected, dtype, "outputs")


@pytest.mark.parametrize(
    ("inputs", "outputs", "basis", "dtype", "terms", "first"),
    [
        (64, 64, BSpline(), torch.float32, cases.PLAIN, "triton"),
        (16, 16, BSpline(), torch.bfloat16, cases.weighted(2), "triton"),
        (64, 64, Chebyshev(100), torch.float32, cases.PLAIN, "triton"),
        (64, 64, BSpline(32), torch.bfloat16, cases.PLAIN, "triton"),
        (64, 64, BSpline(32), torch.float32, cases.PLAIN, "cuda"),
        (64, 64, BSpline(100), torch.bfloat16, cases.PLAIN, "cuda"),
        (64, 64, BSpline(), torch.float64, cases.PLAIN, "cuda"),
        (2, 64, BSpline(), torch.float32, cases.PLAIN, "cuda"),
        (64, 10, BSpline(), torch.float16, cases.PLAIN, "cuda"),
        (64, 64, BSpline(), torch.float32, cases.JET, "cuda"),
    ],
)
def test_the_rule(inputs, outputs, basis, dtype, terms, first):
    edges = Edges(None, torch.empty(inputs, basis.size, outputs, device="meta"), None, None)
    for plan in cases.Case("", basis=basis, terms=terms).plans().values():
        assert selection.gpu_order(dtype, plan, edges)[0] == first


def test_grid_extension_prefers_cuda():
    assert selection.gpu_order(torch.float32, None, None) == ("cuda", "triton")


def test_a_back_end_that_is_missing_or_declines_is_passed_over(fakes):
    assert selected().NAME == "triton"
    fakes.triton.refusal = "not this one"
    assert selected().NAME == "cuda"
    fakes.cuda.refusal = "nor this"
    assert selected() is reference


def test_one_missing_back_end_is_no_news(fakes):
    fakes.cuda.missing = "not built"
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert selected(torch.float64).NAME == "triton"


def test_the_user_is_told_once_when_both_are_missing(fakes):
    fakes.cuda.missing, fakes.triton.missing = "not built", "not installed"
    with pytest.warns(UserWarning, match="not built; not installed") as caught:
        chosen = selected(), selected(torch.float64)
    assert chosen == (reference, reference)
    assert len(caught) == 1


def test_each_variant_is_proven_once(fakes):
    serve(selected())
    serve(selected())
    assert fakes.triton.rows_seen == [*selfcheck.ROWS, CASE.rows, CASE.rows]
    serve(selected(torch.bfloat16), torch.bfloat16)
    assert fakes.triton.rows_seen[4:] == [*selfcheck.ROWS, CASE.rows]
    assert not fakes.cuda.rows_seen


def test_a_fault_in_one_variant_leaves_the_others_in_use(fakes):
    fakes.cuda.missing = "not built"
    fakes.triton.fault = lambda results, x: [r * (1 + (x.dtype is torch.float64)) for r in results]
    with pytest.warns(UserWarning, match="float64 disagree"):
        serve(selected(torch.float64), torch.float64)
    serve(selected())
    assert fakes.triton.rows_seen[-1] == CASE.rows


@pytest.mark.parametrize(
    "fault", [slightly_off, one_unwritten, does_not_compile, fails_on_the_real_shape]
)
@pytest.mark.parametrize("both", [False, True], ids=["to-cuda", "to-reference"])
def test_a_faulty_kernel_never_answers(fakes, fault, both):
    fakes.triton.fault = fault
    if both:
        fakes.cuda.fault = fault
    with pytest.warns(UserWarning, match="passing over") as caught:
        serve(selected())
    tried = list(fakes.triton.rows_seen)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        serve(selected())
    assert len(caught) == 1 + both
    assert fakes.triton.rows_seen == tried
    assert both or fakes.cuda.rows_seen[-1] == CASE.rows


@pytest.mark.parametrize("fault", [slightly_off, does_not_compile, fails_on_the_real_shape])
def test_a_forced_back_end_raises_instead(fakes, fault):
    fakes.triton.fault = fault
    layer = kan_fast.KANLinear(CASE.inputs, CASE.outputs)
    for _ in range(2):
        with kan_fast.use_backend("triton"), pytest.raises(RuntimeError, match="cannot serve"):
            layer(torch.randn(CASE.rows, CASE.inputs))


@pytest.mark.filterwarnings("ignore:kan_fast is passing over")
def test_the_other_kernels_are_guarded_too():
    guarded = guard.Guard([Fake("triton", slightly_off)], forced=False)
    cases.check_point_gradients(guarded, CASE, torch.float32)
    cases.check_point_gradients(guarded, CASE, torch.float16)
    refit_cases.check_refit(guarded, refit_cases.RefitCase("any"))


def test_running_out_of_memory_is_not_held_against_a_kernel(fakes):
    def out_of_memory(results, x):
        raise torch.OutOfMemoryError

    serve(selected())
    working, fakes.triton.fault = fakes.triton.fault, out_of_memory
    with pytest.raises(torch.OutOfMemoryError):
        serve(selected())
    fakes.triton.fault = working
    serve(selected())
    assert not fakes.cuda.rows_seen


def test_nothing_is_proven_or_trusted_during_a_capture(fakes, monkeypatch):
    monkeypatch.setattr(guard, "capturing", lambda _: True)
    with pytest.warns(UserWarning, match="run the step once before capturing"):
        serve(selected())
    assert not fakes.triton.rows_seen
    monkeypatch.setattr(guard, "capturing", lambda _: False)
    serve(selected())
    monkeypatch.setattr(guard, "capturing", lambda _: True)
    serve(selected())
    assert fakes.triton.rows_seen == [*selfcheck.ROWS, CASE.rows, CASE.rows]


def test_the_self_check_leaves_and_ignores_the_callers_state():
    trial = selfcheck.EdgeTrial(PLAN, torch.float32, 3, 8, 4, scaled=True)
    state = torch.get_rng_state()
    with torch.autocast("cpu"), torch.device("meta"), torch.inference_mode():
        assert selfcheck.attempt(Fake("sound"), trial, torch.device("cpu")) is None
    assert torch.equal(torch.get_rng_state(), state)


def test_an_ill_conditioned_basis_raises_no_false_alarm():
    plan = make_plan(Chebyshev(255).family, "none", outputs=(Term(0, 2),))
    trial = selfcheck.EdgeTrial(plan, torch.float32, 3, 256, 2, scaled=False)
    assert selfcheck.attempt(Fake("rounded"), trial, torch.device("cpu")) is None


@pytest.mark.parametrize("name", ["reference", "cpu"])
def test_check_backend_passes_sound_kernels(name):
    if name not in kan_fast.available_backends():
        pytest.skip(f"the {name} back end is not available")
    assert selfcheck.check_backend(name) is None


@pytest.mark.parametrize("kernel", KERNELS)
def test_check_backend_finds_a_fault_in_any_kernel(monkeypatch, kernel):
    backend = Fake("cuda")
    setattr(backend, kernel, getattr(Fake("cuda", slightly_off), kernel))
    monkeypatch.setattr(selfcheck, "load", lambda _: backend)
    assert "with the reference" in selfcheck.check_backend("cuda")


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(ValueError, match="reference, cpu, triton, cuda"):
        kan_fast.use_backend("tpu").__enter__()
