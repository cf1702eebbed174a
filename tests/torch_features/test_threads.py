"""Calls from several threads. Hooks and events fix the order in which they meet."""

import copy
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
import torch
from torch._dynamo.testing import CompileCounter

from kan_fast import KAN, derivatives, update_grid
from kan_fast.models import BayesianKAN
from tests.grid.oracle import assert_same_state


class Paused:
    """`function(model, x)` in a thread, held at the model's first call until `finish`."""

    def __init__(self, pool, function, model, x):
        arrived, self.released = Event(), Event()

        def hold(*_):
            if not arrived.is_set():
                arrived.set()
                assert self.released.wait(30)

        model.layers[0].register_forward_pre_hook(hold)
        self.future = pool.submit(function, model, x)
        assert arrived.wait(30)

    def finish(self):
        self.released.set()
        return self.future.result()


def slopes(model, x):
    return derivatives(model, x, [(0,)])


@pytest.mark.parametrize("function", [update_grid, slopes])
def test_the_compiler_is_off_until_the_last_thread_is_done(function):
    torch.compiler.reset()
    counter, x = CompileCounter(), torch.randn(20, 2)
    fast = torch.compile(lambda x: x + 1, backend=counter)
    with ThreadPoolExecutor(2) as pool:
        for call in [Paused(pool, function, KAN([2, 1]), x) for _ in range(2)]:
            fast(x)
            call.finish()
    assert counter.frame_count == 0
    fast(x)
    assert counter.frame_count == 1


def test_an_update_ignores_the_calls_of_other_threads():
    model, x = KAN([2, 3, 1]), torch.randn(50, 2)
    twin = copy.deepcopy(model)
    update_grid(twin, x)
    with ThreadPoolExecutor(1) as pool:

        def serve(*_):
            pool.submit(model.forward, x / 9).result()

        model.register_forward_pre_hook(serve)
        update_grid(model, x)
    assert_same_state(model, twin.state_dict())


def test_bayesian_predictions_leave_the_shared_weights_alone():
    model, x = BayesianKAN([2, 3, 1]).eval(), torch.randn(9, 2)
    mean, weights = model(x), list(map(id, model.parameters()))
    with ThreadPoolExecutor(2) as pool:
        calls = [Paused(pool, lambda *_: model.predict(x, draws=2), model.network, x) for _ in "ab"]
        meanwhile = model(x)
        assert all(call.finish().spread.all() for call in calls)
    assert torch.equal(meanwhile, mean)
    assert list(map(id, model.parameters())) == weights
