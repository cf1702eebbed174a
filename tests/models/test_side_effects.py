"""Building a thing may draw from torch's generator, as nn.Linear does, and does nothing else."""

import pytest
import torch

from kan_fast import KAN, interop, models
from kan_fast.sklearn import CoxKAN, KANClassifier, KANRegressor

X = torch.rand(60, 3, generator=torch.Generator().manual_seed(0)) * 2 - 1
EFFICIENT = {"spline_weight": X[:8].T[None], "base_weight": X[:1], "grid": X[:12].T.exp().cumsum(1)}
FAST = {"spline_linear.weight": X.T, "rbf.grid": torch.linspace(-2, 2, 4)}
DRAWING = {
    "kan": lambda: KAN([2, 3, 1]),
    "tkan": lambda: models.TKAN(3, 2),
    "mtkan": lambda: models.MTKAN(3, 2, tasks=2, horizon=2),
    "sigkan": lambda: models.SigKAN(3, 2),
    "attention": lambda: models.KANAttention(3, num_heads=1),
    "feed": lambda: models.KANFeedForward(3),
    "graph": lambda: models.GraphKAN([3, 2]),
    "bayesian": lambda: models.BayesianKAN([3, 2]),
    "deepokan": lambda: models.DeepOKAN([2, 3], [1, 3]),
    "hamiltonian": lambda: models.HamiltonianKAN([2, 1]),
}
OTHERS = {
    "efficient-kan": lambda: interop.from_efficient_kan(EFFICIENT),
    "fastkan": lambda: interop.from_fastkan(FAST),
    "chebykan": lambda: interop.from_chebykan({"cheby_coeffs": X[None]}),
    "regressor": lambda: KANRegressor((), steps=1).fit(X.numpy(), X[:, 0].numpy()),
    "classifier": lambda: KANClassifier((), steps=1).fit(X.numpy(), X[:, 0].numpy() > 0),
    "cox": lambda: CoxKAN(steps=1).fit(X.numpy(), X[:, 0].exp().numpy(), X[:, 1].numpy() < 0.5),
}


@pytest.mark.parametrize("name", DRAWING | OTHERS)
def test_nothing_is_reseeded_printed_or_written(name, capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = torch.manual_seed(731).get_state()
    (DRAWING | OTHERS)[name]()
    assert torch.initial_seed() == 731
    assert torch.equal(torch.get_rng_state(), before) == (name in OTHERS)
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())
