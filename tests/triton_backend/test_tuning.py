"""When tiles are timed and which one is kept, with a stand-in for the clock."""

from types import SimpleNamespace

import pytest
import torch

from kan_fast.backends.triton import launch

MILLISECONDS = {"default": 3, "faster": 2, "wrong": 1, "too large": 0}
LARGE = launch.WORTH_TUNING


@pytest.fixture
def tuner(monkeypatch):
    state = SimpleNamespace(capturing=False, deterministic=False, timed=[])

    def job(tile):
        state.last = tile
        if tile == "too large":
            raise RuntimeError("out of shared memory")
        return torch.full((3,), 1.0 + (tile == "wrong"))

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
