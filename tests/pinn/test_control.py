"""Budgets, seeds, interruptions, models and methods; and what a solution can be asked."""

import copy
import subprocess
import sys
from functools import cache

import numpy as np
import pytest
import torch
from torch import nn, pi, sin

from kan_fast import KAN, use_backend
from kan_fast.pinn import Box, Condition, EntropyViscosity, Problem, gradient_snr, solve
from kan_fast.pinn.ladders import MODELS, Task, ladder_for
from kan_fast.pinn.problems import load, relative_error
from tests.pinn.test_solve import X, error

SQUARE = Box(x=(0, 1), y=(0, 1))


def poisson(hook=lambda residual: residual):
    return Problem(
        SQUARE,
        ["u"],
        lambda p: hook(p.u_xx + p.u_yy + 2 * pi**2 * sin(pi * p.x) * sin(pi * p.y)),
        [Condition(SQUARE.boundary, lambda p: p.u)],
    )


def miss(solution):
    return error(solution(x=X[:, None], y=X).u, sin(pi * X[:, None]) * sin(pi * X))


@cache
def early():
    return solve(poisson(), steps=6, seed=3)


def test_a_seed_repeats_a_run_and_leaves_torchs_generator_alone():
    state = torch.get_rng_state()
    with torch.inference_mode():
        again = solve(poisson(), steps=6, seed=3)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(again(x=X, y=0.3).u, early()(x=X, y=0.3).u)
    assert again.residuals == early().residuals
    assert again.steps == 6
    assert solve(poisson(), steps=6, seed=4).residuals != again.residuals


def test_going_on_improves_a_solution_and_leaves_it_whole():
    before = miss(early())
    assert miss(solve(poisson(), steps=16, start=early())) < before / 10
    assert miss(early()) == before
    with pytest.raises(ValueError, match="same domain"):
        solve(poisson(), steps=1, start=early(), model="mlp")


def test_going_on_finishes_a_march_that_was_cut_short():
    domain = Box(t=(0, 100))
    released = Condition(domain.initial, lambda p: [p.u - 1, p.u_t])
    problem = Problem(domain, ["u"], lambda p: p.u_tt + p.u, [released])
    partial = solve(problem, steps=3)
    assert not partial.converged
    assert partial(t=100).u.isfinite()
    assert error(solve(problem, steps=500, start=partial)(t=100 * X).u, (100 * X).cos()) < 1e-7


def interrupt(residual):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("fault", "status"), [(interrupt, "interrupted"), (lambda r: r * torch.nan, "NaN")]
)
def test_the_best_so_far_survives(fault, status):
    seen = []
    problem = poisson(lambda residual: fault(residual) if len(seen) >= 4 else residual)
    solution = solve(problem, steps=100, callback=seen.append)
    assert status in solution.status
    assert miss(solution) == miss(seen[-1]) < 1e-3


def test_nan_under_lbfgs_keeps_the_best_and_names_the_term():
    calls = []

    def spoilt(residual):
        calls.append(None)
        return residual * torch.nan if len(calls) > healthy else residual

    healthy, options = np.inf, {"optimizer": "lbfgs", "points": 50}
    solve(poisson(spoilt), steps=1, **options)
    healthy = 2 * len(calls) + 10
    solution = solve(poisson(spoilt), steps=100, **options)
    assert solution.status.startswith(
        "NaN or infinite residuals; equation is NaN or infinite at x="
    )
    assert not solution.converged
    assert 0 < solution.steps < 100
    assert solution(x=X, y=0.5).u.isfinite().all()


def test_the_best_survives_a_restart_for_a_corner():
    corner, seen = load("l-shape"), []

    def stop_at_the_restart(solution):
        seen.append(solution)
        if len(seen) > 1 and solution.history[-1].residual > 5 * solution.history[-2].residual:
            raise KeyboardInterrupt

    solution = solve(corner.problem, steps=200, callback=stop_at_the_restart)
    assert (solution.status, solution.design.layout.wedges) == ("interrupted", ())
    assert relative_error(solution, corner.reference) == relative_error(seen[-2], corner.reference)
    assert solve(corner.problem, steps=1, start=solution).design.task == seen[0].design.task


def test_windows_take_a_weight_and_must_agree_with_a_start():
    domain = Box(t=(0, 1))
    decay = Problem(
        domain, ["u"], lambda p: p.u_t + p.u, Condition(domain.initial, lambda p: p.u - 1)
    )
    halves = solve(decay, steps=12, windows=2, weights={"continuity in time": 2})
    assert "continuity in time" in halves.residuals
    assert len(solve(decay, steps=1, windows=2, start=halves).stretches) == 2
    with pytest.raises(ValueError, match="windows=4, but start keeps its own"):
        solve(decay, steps=1, windows=4, start=halves)


def test_a_time_limit_gives_a_whole_solution():
    solution = solve(poisson(), seconds=1e-3)
    assert (solution.status, solution.converged, solution.steps) == ("time limit", False, 0)
    assert solution(x=0.5, y=0.5).u.isfinite()


@pytest.mark.parametrize("model", MODELS)
def test_each_model_solves(model):
    assert miss(solve(poisson(), steps=24, model=model)) < 5e-3


@pytest.mark.parametrize("model", ["chebyshev", "spline", "mlp"])
@pytest.mark.parametrize("inputs", [1, 3])
def test_growing_keeps_the_function(model, inputs):
    ladder = ladder_for(model, Task(inputs, outputs=2, order=2, degree=7))
    x = torch.rand(50, inputs, dtype=torch.float64) * 2 - 1
    for rung in range(len(ladder.rungs) - 3):
        if ladder.rungs[rung].depth == ladder.rungs[rung + 1].depth:
            old, new = ladder.build(rung), ladder.build(rung + 1)
            ladder.carry_over(old, new)
            torch.testing.assert_close(new(x), old(x), rtol=0, atol=1e-9)


def test_a_users_module_is_copied_and_need_not_have_taylor_rules():
    model = nn.Sequential(nn.Linear(2, 12), nn.Mish(), nn.Linear(12, 1))
    before = copy.deepcopy(model.state_dict())
    assert miss(solve(poisson(), steps=12, model=model)) < 0.1
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_the_reference_back_end_serves():
    with use_backend("reference"):
        assert miss(solve(poisson(), steps=6, seed=3)) == pytest.approx(miss(early()), rel=1e-2)


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": "adam+lbfgs"},
        {"optimizer": "adam", "weighting": "attention"},
        {"optimizer": "adam", "weighting": "adaptive"},
    ],
    ids=str,
)
def test_first_order_methods_learn(options):
    solution = solve(poisson(), steps=200, points=200, **options)
    assert solution.steps == 200
    assert miss(solution) < 0.3


def test_grids_are_refined_in_turn():
    model = KAN([2, 4, 1], grid_size=2, spline_order=5, base_activation=nn.Identity)
    solution = solve(poisson(), steps=24, model=model, grids=(2, 4))
    assert sorted({record.size for record in solution.history}) == [12 * 9, 12 * 11]
    assert miss(solution) < 0.05


def test_a_model_too_large_for_gauss_newton_gets_adam():
    model = nn.Sequential(nn.Linear(2, 300), nn.Tanh(), nn.Linear(300, 300), nn.Linear(300, 1))
    solution = solve(poisson(), steps=2, model=model)
    assert solution.steps == 2
    assert solution.timings["gram"] == 0


def test_entropy_viscosity_is_bounded_and_anneals():
    viscosity = EntropyViscosity(0.01, alpha=0.5, beta=5, half_life=6)
    flow = [torch.tensor([1.0, 2, 1])], [torch.tensor([0.0, -0.02, 9])]
    assert viscosity(*flow).tolist() == pytest.approx([0.01, 0.03, 0.06])
    viscosity.anneal(early())
    assert viscosity(*flow)[1].item() == pytest.approx(0.02)


def test_the_gradients_snr_grows_as_the_root_of_the_batch():
    untrained = solve(poisson(), steps=1, optimizer="adam")
    small, large = (gradient_snr(untrained, batches=200, points=n) for n in (16, 256))
    assert large / small == pytest.approx(4, rel=0.3)


def test_a_solution_takes_numbers_arrays_lists_and_tensors():
    solution, xs = early(), np.linspace(1, 0, 5)[::-1]
    grid = solution(x=xs[:, None], y=torch.tensor([0.25, 0.5]))
    assert grid.u.shape == grid.u_xy.shape == grid.y.shape == (5, 2)
    assert solution(x=0.75, y=0.5).u.item() == pytest.approx(grid.u[3, 1].item(), rel=1e-12)
    assert solution(x=[], y=[]).u.shape == (0,)
    assert solution.residual_at(x=xs, y=0.5)["equation"].shape == (5,)
    with pytest.raises(ValueError, match=r"x=1\.5, outside the domain"):
        solution(x=[0, 1.5], y=0)
    with pytest.raises(TypeError, match="each of x, y by name"):
        solution(x=0)
    with pytest.raises(AttributeError, match="its fields are u"):
        _ = grid.v


def test_the_progress_bar_shows_the_residual(capsys):
    solve(poisson(), steps=4, progress=True)
    assert "residual" in capsys.readouterr().err


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_on_a_gpu():
    assert miss(solve(poisson(), steps=24, device="cuda")) < 1e-4


def test_a_solve_needs_no_extra():
    program = """if True:
        import sys
        sys.modules.update(dict.fromkeys(["scipy", "matplotlib", "skfem", "pandas", "pyro"]))
        from kan_fast.pinn import Box, Condition, Disc, Problem, solve
        for domain in (Box(x=(0, 1), y=(0, 1)), Disc((0, 0), 1)):
            wall = Condition(domain.boundary, lambda p: p.u)
            solve(Problem(domain, ["u"], lambda p: p.u_xx + p.u_yy + 1, [wall]), steps=1)
    """
    subprocess.run([sys.executable, "-c", program], check=True)
