import copy
import pickle

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize

from kan_fast import KAN, GroupedKANLinear, KANLinear, derivatives, update_grid
from kan_fast.bases import RBF, Chebyshev
from tests.grid.oracle import (
    assert_best_fit,
    assert_same_state,
    change,
    rough_layer,
    roughened,
    state_of,
    trained,
)


class Wired(nn.Module):
    """Layers, and any function of them and of the model's arguments."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, *arguments, **keywords):
        return self.function(*self.layers, *arguments, **keywords)


def assert_follows(layer, x):
    """The knots are those of an update on x alone."""
    alone = copy.deepcopy(layer)
    update_grid(alone, x)
    torch.testing.assert_close(layer.grid, alone.grid)


@pytest.mark.parametrize("degree", [1, 3, 7])
def test_a_trained_model_is_kept_and_the_movement_is_reported(degree):
    model, x = trained(10, degree)
    old = copy.deepcopy(model)
    moved = update_grid(model, x)
    assert moved == pytest.approx(change(old, model, x))
    assert moved < (0.15 if degree == 1 else 0.05)
    assert change(old, model, torch.rand_like(x) * 2 - 1) < 2 * moved
    assert (model(3 * x) - old(3 * x)).abs().max() < 50
    assert update_grid(model, x) < 1e-9


def test_later_layers_follow_the_updated_earlier_ones():
    model = roughened(
        nn.Sequential(
            KAN([3, [2, 1], 4]), nn.Linear(4, 6), nn.Sequential(GroupedKANLinear(6, 2, 3))
        )
    ).double()
    old, x = copy.deepcopy(model), 2 * torch.randn(20, 9, 3, dtype=torch.float64)
    update_grid(model, x)
    hidden = model[:2](x).detach()
    assert_follows(model[2][0].activation, hidden)
    assert_best_fit(old[2][0].activation, model[2][0].activation, hidden, 1e-8)


def test_knots_share_the_rows_evenly():
    layer, x = KANLinear(2, 2, 10, grid_eps=0), torch.randn(1000, 2).exp()
    update_grid(layer, x)
    for knots, column in zip(layer.grid, x.T, strict=True):
        assert (torch.histogram(column, knots[3:-3]).hist - 100).abs().max() <= 1


def test_a_layer_called_twice_gets_both_inputs_and_comes_before_the_next():
    def twice(first, shared, last, x):
        hidden = first(x)
        return last(shared(hidden) + shared(x=hidden.add_(5)))

    model = Wired(twice, *(rough_layer(2, 2) for _ in range(3)))
    old, x = copy.deepcopy(model), torch.randn(80, 2, dtype=torch.float64)
    assert update_grid(model, x) == pytest.approx(change(old, model, x))
    first, shared, last = model.layers
    hidden = first(x).detach()
    assert_follows(shared, torch.cat([hidden, hidden + 5]))
    assert_best_fit(old.layers[1], shared, torch.cat([hidden, hidden + 5]), 1e-8)
    assert_follows(last, shared(hidden) + shared(hidden + 5))


def test_arguments_are_passed_on_and_outputs_may_be_nested_or_masked():
    def call(layer, x, shift, *, gain):
        return {"y": [layer(x.mul_(gain) + shift), torch.tensor(-torch.inf)], "count": 3}

    model, x = Wired(call, rough_layer(2, 2)), torch.randn(50, 2, dtype=torch.float64)
    old, inputs = copy.deepcopy(model.layers[0]), 2 * x + 1
    assert update_grid(model, x, 1, gain=2) == pytest.approx(change(old, model.layers[0], inputs))
    assert_follows(model.layers[0], inputs)
    assert torch.equal(2 * x + 1, inputs)


def test_layers_with_no_call_no_rows_or_no_knots_stay_as_they_are():
    def call(used, unused, idle, gaussians, x):
        return used(gaussians(x)), idle(x[:0])

    model = Wired(call, *(KANLinear(2, 2, basis=basis) for basis in (None, None, None, RBF())))
    before, knots = state_of(model.layers[1:]), model.layers[0].grid.clone()
    update_grid(model, torch.randn(50, 2))
    assert_same_state(model.layers[1:], before)
    assert not torch.equal(model.layers[0].grid, knots)
    with pytest.warns(UserWarning, match="only B-spline layers have knots"):
        assert update_grid(KANLinear(2, 2, basis=Chebyshev()), torch.randn(5, 2)) == 0


def test_a_model_that_takes_derivatives_is_followed():
    model = Wired(lambda net, x: derivatives(net, x, [(0,)]), KAN([2, 3, 1]))
    x = 2 * torch.randn(50, 2)
    update_grid(model, x)
    first, second = model.layers[0].layers
    assert_follows(second, first(x))


def test_nothing_but_knots_and_coefficients_changes():
    noise = Wired(lambda x: x + torch.randn_like(x))
    model = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout(), noise, KANLinear(3, 2), nn.Tanh().eval())
    x, before, attributes = torch.randn(60, 3), state_of(model), set(vars(model[3]))
    modes, generator = [module.training for module in model.modules()], torch.get_rng_state()
    update_grid(model, x)
    changed = {k for k, v in model.state_dict().items() if not torch.equal(v, before[k])}
    assert changed == {"3.grid", "3.coefficients"}
    assert [module.training for module in model.modules()] == modes
    assert torch.equal(torch.get_rng_state(), generator)
    assert set(vars(model[3])) == attributes
    assert update_grid(model, x) < 1e-5
    assert torch.equal(pickle.loads(pickle.dumps(model[3]))(x), model[3](x))


def test_the_optimiser_keeps_training_the_same_parameters():
    model, x = KAN([2, 3, 1]), torch.randn(50, 2)
    parameters, optimiser = list(model.parameters()), torch.optim.SGD(model.parameters(), 0.01)
    update_grid(model, x)
    assert all(a is b for a, b in zip(parameters, model.parameters(), strict=True))
    loss = model(x).square().mean()
    loss.backward()
    optimiser.step()
    assert model(x).square().mean() < loss


def test_autocast_and_inference_mode_leave_a_trainable_float32_model():
    model, x = KAN([2, 3, 1]), torch.randn(200, 2)
    with torch.inference_mode(), torch.autocast("cpu"):
        assert update_grid(model, x) < 0.1
    model(x).sum().backward()
    assert {tensor.dtype for tensor in model.state_dict().values()} == {torch.float32}


def test_a_compiled_model_is_updated():
    model, x = KAN([2, 3, 1]), 2 * torch.randn(50, 2)
    outer = nn.Sequential(torch.compile(model, backend="eager"))
    outer(x)
    update_grid(outer, x)
    assert_follows(model.layers[1], model.layers[0](x))
    torch.testing.assert_close(outer(x), model(x))
    outer[0](3 * x, update_grid=True)
    assert model.layers[0].grid[0, 3] == pytest.approx(3 * float(x[:, 0].min()), abs=0.01)


@pytest.mark.parametrize("failure", [ValueError, KeyboardInterrupt])
def test_a_failure_in_a_later_layer_undoes_the_earlier_ones(failure):
    def spoil(first, second, x):
        hidden = first(x)
        if failure is KeyboardInterrupt and not torch.equal(first.grid, second.grid):
            raise failure
        return second(hidden * torch.tensor([1, torch.nan]))

    model = Wired(spoil, KANLinear(2, 2), KANLinear(2, 2))
    before = state_of(model)
    with pytest.raises(failure, match="column 1 .*'layers.1'" if failure is ValueError else None):
        update_grid(model, torch.randn(30, 2))
    assert_same_state(model, before)
    assert model.training
    assert not model.layers[0]._forward_pre_hooks


def test_bad_calls_say_why():
    layer, x = KANLinear(2, 2), torch.randn(9, 2)
    tied = KAN([2, 2, 2])
    tied.layers[1].coefficients = tied.layers[0].coefficients
    computed = parametrize.register_parametrization(KANLinear(2, 2), "coefficients", nn.Tanh())
    for model, inputs, error, message in [
        (layer, x[:0], ValueError, "no rows"),
        (layer, torch.randn(8, 3), ValueError, r"\(\*, 2\)"),
        (layer, x.long(), TypeError, "dtype"),
        (nn.Linear(2, 2), x, ValueError, "holds no kan_fast layer"),
        (Wired(lambda layer, x: layer.forward(x), layer), x, ValueError, "called none"),
        (tied, x, ValueError, "share their coefficients"),
        (computed, x, ValueError, "parametrization"),
    ]:
        with pytest.raises(error, match=message):
            update_grid(model, inputs)
    with pytest.raises(ValueError, match="margin"):
        update_grid(layer, x, margin=-1)


def test_the_layers_method_places_efficient_kans_knots():
    layer, x = rough_layer(3, 2, grid_eps=0.1), torch.randn(203, 3, dtype=torch.float64)
    old = copy.deepcopy(layer)
    layer.update_grid(x, margin=0.05)
    ordered = x.sort(0).values
    step = (ordered[-1] - ordered[0] + 0.1) / 5
    even = ordered[0] - 0.05 + step * torch.arange(6)[:, None]
    inner = 0.1 * even + 0.9 * ordered[torch.linspace(0, 202, 6).long()]
    extra = step * torch.arange(1, 4)[:, None]
    knots = torch.cat([inner[0] - extra.flip(0), inner, inner[-1] + extra])
    torch.testing.assert_close(layer.grid, knots.T)
    assert_best_fit(old, layer, x, 1e-8)


def test_forward_can_update_the_grid_and_still_train():
    model, x = roughened(KAN([2, [2, 1], 1])), 2 * torch.randn(70, 2)
    twin = copy.deepcopy(model)
    update_grid(twin, x, margin=0.01)
    y = model(x, update_grid=True)
    y.sum().backward()
    assert_same_state(model, twin.state_dict())
    assert torch.equal(y, twin(x))
    assert all(parameter.grad.any() for parameter in model.parameters())
    assert KAN([2, 1], basis=Chebyshev())(x, update_grid=True).shape == (70, 1)


def test_a_failed_update_in_forward_changes_nothing():
    model = KAN([2, 2, 1], bias=True)
    model.layers[0].bias.detach()[1] = torch.inf
    before = state_of(model)
    with pytest.raises(ValueError, match="column 1"):
        model(torch.randn(30, 2), update_grid=True)
    assert_same_state(model, before)


def test_forward_updates_grouped_and_wrapped_layers():
    model = roughened(KAN.from_layers([GroupedKANLinear(2, 2), nn.Sequential(KANLinear(2, 1))]))
    twin, x = copy.deepcopy(model), 3 * torch.randn(70, 2)
    update_grid(twin, x, margin=0.01)
    model(x, update_grid=True).sum().backward()
    assert_same_state(model, twin.state_dict())
