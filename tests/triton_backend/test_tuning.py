"""How sums are split, when tiles are timed and which is kept, with a stand-in for the clock."""

from types import SimpleNamespace

import pytest
import torch

from kan_fast.backends import selfcheck
from kan_fast.backends.triton import launch, tiles

MILLISECONDS = {"default": 3, "faster": 2, "wrong": 1, "too large": 0}
LARGE = launch.WORTH_TUNING


@pytest.fixture
def tuner(monkeypatch):
    state = SimpleNamespace(capturing=False, deterministic=False, timed=[], factor=1.0)

    def job(tile):
        state.last = tile
        if tile == "too large":
            raise RuntimeError("out of shared memory")
        return state.factor * torch.full((3,), 1.0 + (tile == "wrong"))

    def milliseconds(job, tile, device):
        state.timed.append(tile)
        return MILLISECONDS[tile]

    def choose(work):
        launch.tuned(job, list(MILLISECONDS), "layer", work, torch.zeros(1))
        return state.last

    monkeypatch.setattr(launch, "_fastest", {})
    monkeypatch.setattr(launch, "_milliseconds", milliseconds)
    monkeypatch.setattr(launch, "capturing", lambda _: state.capturing)
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: state.deterministic)
    state.choose = choose
    return state


def test_the_fastest_sound_tile_is_found_once_for_every_batch_size(tuner):
    assert [tuner.choose(n * LARGE) for n in (1, 2, 7)] == ["faster"] * 3
    assert tuner.timed == ["default", "faster"]


@pytest.mark.parametrize("factor", [0.0, torch.inf, torch.nan])
def test_a_call_that_cannot_tell_tiles_apart_keeps_the_default(tuner, factor):
    tuner.factor = factor
    assert tuner.choose(LARGE) == "default"


def test_small_calls_are_not_timed(tuner):
    assert tuner.choose(LARGE - 1) == "default"
    assert not tuner.timed


def test_a_capture_times_nothing_but_uses_what_is_known(tuner):
    tuner.capturing = True
    assert tuner.choose(LARGE) == "default"
    assert not tuner.timed
    tuner.capturing = False
    tuner.choose(LARGE)
    tuner.capturing = True
    assert tuner.choose(LARGE) == "faster"


def test_timings_do_not_decide_a_deterministic_sum(tuner):
    tuner.choose(LARGE)
    tuner.deterministic = True
    assert tuner.choose(LARGE) == "default"


@pytest.mark.parametrize("arithmetic", tiles.FUSED)
def test_on_an_h100_the_self_check_repeats_the_loop_and_splits_the_sum(monkeypatch, arithmetic):
    monkeypatch.setattr(launch, "_multiprocessors", lambda _: 132)
    rows = tiles.FUSED[arithmetic]["weight_gradient"][0].rows
    short, tall = (launch.split(launch.tiles_in(n, rows), 1, None) for n in selfcheck.ROWS)
    assert min(short[1], *tall) >= 2
