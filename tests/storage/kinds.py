"""One small thing of each kind that can be saved, and what it must answer.

`python -m tests.storage.kinds` writes those that the current format version lacks into `files`.
A file there is never changed or removed: later releases must still open it.
"""

import json
from pathlib import Path

import numpy as np
import torch
from torch import nn

import kan_fast
from kan_fast import KAN, GroupedKANLinear, KANLinear, interop, pinn
from kan_fast.sklearn import KANClassifier, KANRegressor
from kan_fast.storage.files import VERSION
from tests.support import BASES

FILES = Path(__file__).parent / "files"
X = torch.linspace(-1, 1, 60, dtype=torch.float64)[:, None].mul(torch.tensor([1, 7, 13])).sin()


def workflow():
    y = X[:, 0] * X[:, 2].cos()
    model = kan_fast.fit(KAN([3, [1, 1], 1]), X, y, grids=(3,), sparsity=1e-3, steps=30).model
    small = kan_fast.prune(model, X)
    return kan_fast.fix_symbolic(kan_fast.refine(small, 6), X, (1, 0, 0), "sin")


def every_basis():
    layers = [KANLinear(3, 3, basis=basis) for name, basis in BASES.items() if name != "user"]
    return nn.Sequential(*[stage for layer in layers for stage in (layer, nn.Tanh())]).double()


def mixed():
    shared = KANLinear(4, 4, base_activation=nn.PReLU, bias=True)
    grouped = GroupedKANLinear(4, 2, groups=2, base_activation=nn.LeakyReLU(0.3))
    stages = nn.Linear(3, 4), nn.BatchNorm1d(4), shared, nn.LayerNorm(4), shared, nn.Dropout(0.2)
    return nn.Sequential(*stages, grouped).double().eval()


def fastkan():
    shapes = {"layernorm.weight": [3], "layernorm.bias": [3], "spline_linear.weight": [2, 12]}
    shapes |= {"base_linear.weight": [2, 3], "base_linear.bias": [2]}
    state = {name: torch.randn(shape) for name, shape in shapes.items()}
    return interop.from_fastkan({**state, "rbf.grid": torch.linspace(-2, 2, 4)}).double()


def heat():
    domain = pinn.Box(x=(-1, 1), t=(-1, 1), parameters={"k": (-1, 1)})
    start = pinn.Condition(domain.initial, lambda p: p.u - torch.sin(torch.pi * p.x))
    return pinn.Problem(
        domain, ["u"], lambda p: p.u_t - (2 + p.k) / 99 * p.u_xx, [start, pinn.Periodic("x")]
    )


KINDS = {
    "workflow": workflow,
    "bases": every_basis,
    "mixed": mixed,
    "fastkan": fastkan,
    "regressor": lambda: KANRegressor(2, steps=5).fit(X.numpy() ** [1, 1, 31], X.sum(1).numpy()),
    "classifier": lambda: KANClassifier(steps=5).fit(
        X.numpy(), np.where(X[:, 0] > 0, "up", "down")
    ),
    "solution": lambda: pinn.solve(heat(), steps=8, windows=2, progress=False),
}


def answers(thing):
    x = X[::6]
    if isinstance(thing, pinn.Solution):
        values = thing(x=x[:, 0], t=x[:, 1], k=x[:, 2])
        return [*values.u.tolist(), *values.u_xt.tolist(), *thing.residuals.values(), thing.steps]
    if isinstance(thing, KANClassifier):
        return [*thing.predict_proba(x.numpy())[:, 0], *(thing.predict(x.numpy()) == "up") * 1.0]
    if isinstance(thing, KANRegressor):
        return thing.predict(x.numpy()).tolist()
    return thing(x).flatten().tolist()


if __name__ == "__main__":
    FILES.mkdir(exist_ok=True)
    for kind, make in KINDS.items():
        if not (path := FILES / f"{kind}-{VERSION}.safetensors").exists():
            torch.manual_seed(0)
            kan_fast.save(thing := make(), path)
            path.with_suffix(".json").write_text(json.dumps(answers(thing)) + "\n")
