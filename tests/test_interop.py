import numpy as np
import pytest
import torch
from torch import nn

import kan_fast
from kan_fast import KAN, interop
from kan_fast.comparison.peers import generators_kept
from tests.layers.test_efficient_kan import PEER_MODELS, their_state
from tests.support import assert_agree, gradient, points, shaken

NAMES = sorted(path.stem for path in PEER_MODELS.glob("*.npz"))


@pytest.mark.skipif(not NAMES, reason="the peers' saved models are not here")
@pytest.mark.parametrize("name", NAMES or ["none"])
def test_a_saved_model_matches_and_can_be_trained_refined_and_saved(name, tmp_path):
    library = "efficient_kan" if name.startswith("efficient") else name.partition("_")[0]
    source = PEER_MODELS / name
    if library != "pykan":
        source = torch.load(f"{source}.pt", weights_only=True)
    model = getattr(interop, f"from_{library}")(source)
    with np.load(PEER_MODELS / f"{name}.npz") as arrays:
        x, y, slope = (torch.from_numpy(arrays[key]) for key in ("x", "y", "dydx"))
    found = model(x.requires_grad_())
    assert_agree([found, gradient(found, x)], [y, slope], 1e-5)
    x, y = x.detach()[:160], y[:160]
    size = {"degree": 10} if library == "chebykan" else {"grid_size": 24}
    trained = kan_fast.fit(kan_fast.refine(model, **size), x, 1.1 * y, validation=0, steps=8)
    assert trained.error < 0.3 * trained.history[0].validation_error
    kan_fast.save(trained.model, tmp_path / "model")
    assert torch.equal(kan_fast.load(tmp_path / "model")(x), trained.model(x))


@pytest.mark.parametrize("base", ["silu", "identity", "zero"])
def test_against_pykan_itself(base, tmp_path, monkeypatch):
    kan = pytest.importorskip("kan")
    monkeypatch.chdir(tmp_path)
    with generators_kept():
        widths, options = [3, [1, 2], 2], {"base_fun": base, "affine_trainable": True}
        theirs = kan.KAN(widths, mult_arity=3, auto_save=False, **options)
    for name, weight in theirs.named_parameters():
        if "node_" in name or "affine" in name:
            weight.data += 0.3 * torch.randn_like(weight)
    for edge, function in {(0, 1, 2): "gaussian", (0, 0, 0): "0", (1, 2, 1): "arctan"}.items():
        theirs.fix_symbolic(*edge, function, fit_params_bool=False, log_history=False)
    theirs.remove_edge(0, 2, 4, log_history=False)
    theirs.saveckpt("model")
    x = torch.randn(50, 3)
    generator, ours = torch.get_rng_state(), interop.from_pykan(tmp_path / "model")
    assert torch.equal(generator, torch.get_rng_state())
    assert_agree(ours(x), theirs(x), 1e-5)


def test_a_pykan_configuration_runs_no_code(tmp_path):
    marker = tmp_path / "made"
    (tmp_path / "m_config.yml").write_text(f"width: !!python/object/apply:os.mkdir ['{marker}']")
    torch.save({}, tmp_path / "m_state")
    with pytest.raises(ValueError, match="not a whole pykan"):
        interop.from_pykan(tmp_path / "m")
    assert not marker.exists()


def test_prefixes_and_keys_sorted_as_text():
    model, x = shaken(KAN([2] * 13, base_activation=nn.GELU)), points(5, 2)
    state = {
        f"module.layers.{number}.{key}": tensor
        for number, layer in enumerate(model.layers)
        for key, tensor in their_state(layer).items()
    }
    assert_agree(interop.from_efficient_kan(dict(sorted(state.items())), nn.GELU)(x), model(x))
    with pytest.raises(ValueError, match="no FastKAN state"):
        interop.from_fastkan(state)
    with pytest.raises(ValueError, match=r"'head\.weight' belongs to no"):
        interop.from_efficient_kan({**state, "head.weight": x})


def test_chebykan_modules_registered_out_of_order():
    state = {"a.cheby_coeffs": torch.randn(2, 3, 4), "b.cheby_coeffs": torch.randn(3, 1, 4)}
    state |= {"norm.weight": torch.ones(3), "norm.bias": torch.zeros(3)}
    with pytest.raises(ValueError, match="pass order"):
        interop.from_chebykan(state)

    def layer(x, name):
        angles = x.tanh().acos()[..., None] * torch.arange(4)
        return torch.einsum("bid,iod->bo", angles.cos(), state[f"{name}.cheby_coeffs"])

    x = torch.randn(9, 2)
    expected = layer(nn.functional.layer_norm(layer(x, "a"), (3,)), "b")
    assert_agree(interop.from_chebykan(state, ["a", "norm", "b"])(x), expected, 1e-4)
