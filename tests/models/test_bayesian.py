import pytest
import torch
from torch.distributions import Normal, kl_divergence

from kan_fast import fit, refine
from kan_fast.models import BayesianKAN


def test_the_divergence_is_torchs():
    model = BayesianKAN([2, 3, 1], prior=0.7, bias=True)
    means = torch.nn.utils.parameters_to_vector(model.network.parameters())
    each = kl_divergence(Normal(means, model.log_spreads.exp()), Normal(0, model.priors))
    torch.testing.assert_close(model.kl(), each.sum())


def test_it_draws_in_training_alone():
    model, x = BayesianKAN([2, 3, 1]), torch.randn(4, 2)
    assert not torch.equal(model(x), model(x))
    assert torch.equal(model.eval()(x), model(x))


def test_the_intervals_cover_new_rows_and_widen_in_a_gap():
    def rows(count):
        x = (3 + 7 * torch.rand(count, 1)) * torch.randn(count, 1).sign()
        return x, 1e3 + 50 * torch.sin(x[:, 0] / 3) + 5 * torch.randn(count)

    (x, y), (new_x, new_y) = rows(300), rows(2000)
    model = BayesianKAN([1, 1], grid_size=12).set_units(x, y)
    adam = torch.optim.Adam(model.parameters(), 2e-2)
    decay = torch.optim.lr_scheduler.LinearLR(adam, 1, 0, 800)
    for _ in range(800):
        adam.zero_grad()
        model.loss(x, y).backward()
        adam.step(), decay.step()
    found = model.predict(new_x, level=0.9)
    is_covered = (found.low[:, 0] < new_y) & (new_y < found.high[:, 0])
    assert float(is_covered.float().mean()) == pytest.approx(0.9, abs=0.04)
    assert model.noise.item() == pytest.approx(5, rel=0.15)
    assert model.predict(torch.zeros(1, 1)).spread > 3 * found.spread.median()


def test_a_refined_network_is_refused():
    with pytest.raises(ValueError, match="refined or pruned"):
        refine(BayesianKAN([1, 1]), 10).kl()


def test_fit_points_to_the_loss():
    with pytest.raises(TypeError, match=r"\.loss"):
        fit(BayesianKAN([2, 1]), torch.rand(20, 2), torch.rand(20), steps=1)
