import json
import os

import pytest
import safetensors
import safetensors.torch
import torch
from torch import nn
from torch.nn.utils import prune

from kan_fast import KAN, KANLinear, load, pinn, save, storage
from kan_fast.layers.nodes import InputUnits
from tests.storage.kinds import FILES, KINDS, X, answers, heat
from tests.support import BASES, Wired


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("kind", KINDS)
def test_a_round_trip(kind, path):
    save(thing := KINDS[kind](), path)
    generator, same = torch.get_rng_state(), load(path)
    assert torch.equal(generator, torch.get_rng_state())
    assert answers(same) == answers(thing)
    assert repr(same) == repr(thing)
    if isinstance(thing, nn.Module):
        assert list(same.state_dict()) == list(thing.state_dict())
        assert len(list(same.parameters())) == len(list(thing.parameters()))


@pytest.mark.parametrize("kind", KINDS)
def test_the_files_of_every_release_open(kind):
    files = list(FILES.glob(f"{kind}-*.safetensors"))
    assert files
    for file in files:
        expected = json.loads(file.with_suffix(".json").read_text())
        assert answers(load(file)) == pytest.approx(expected, rel=1e-5, abs=1e-6)


def with_units(columns, squash):
    model = KAN([2, 1], dtype=torch.float64)
    model.input_units = InputUnits(X[0], 1 + X[0].abs(), columns, squash)
    return model


def test_a_state_dict_carries_pruned_and_squashed_columns():
    squashed, plain = with_units([0, 2], [0, 0, 9.1]), with_units([1, 2], None)
    for source in (squashed, plain):
        other = with_units([0, 1], [5, 0, 0])
        state = {key: tensor.clone().contiguous() for key, tensor in source.state_dict().items()}
        other.load_state_dict(safetensors.torch.load(safetensors.torch.save(state)))
        assert torch.equal(other(X), source(X))
    with pytest.raises(RuntimeError, match="other inputs"):
        with_units([0], None).load_state_dict(plain.state_dict())


def test_a_state_dict_without_columns_and_squash_leaves_the_models_own():
    source, other = (with_units([0, 2], [0, 0, 9.1]) for _ in range(2))
    other.load_state_dict(dict(source.named_parameters()) | dict(source.named_buffers()))
    assert torch.equal(other(X), source(X))


def test_a_loaded_solution_can_be_plotted_and_continued():
    solution = load(FILES / "solution-1.safetensors")
    assert len(solution.plot().axes) >= 2
    further = pinn.solve(heat(), start=solution, steps=12, progress=False)
    assert max(further.residuals.values()) < max(solution.residuals.values())
    with pytest.raises(ValueError, match="holds no equations"):
        solution.residual_at(x=0, t=0, k=0)


def test_types_and_frozen_weights_are_kept(path):
    model = KAN([3, 2, 1]).to(torch.bfloat16)
    model.layers[0].scale.requires_grad_(False)
    save(model, path)
    for ours, theirs in zip(
        *(m.state_dict(keep_vars=True).values() for m in (load(path), model)), strict=True
    ):
        assert (ours.dtype, ours.requires_grad) == (theirs.dtype, theirs.requires_grad)


class Doubled(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor, self.inner = factor, KAN([3, 1])

    def forward(self, x):
        return self.factor * self.inner(x)


def test_a_users_class(path):
    storage.register_module(Doubled, "tests.Doubled", lambda module: {"factor": module.factor})
    save(model := Doubled(2.5).double(), path)
    assert torch.equal(load(path)(X), model(X))


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    save(KANLinear(2, 2), path)
    before, masked = path.read_bytes(), nn.Linear(2, 2)
    prune.identity(masked, "weight")
    for model in (Wired(None), KANLinear(2, 2, basis=BASES["user"]), masked):
        with pytest.raises((TypeError, ValueError), match=r"cannot save|could not be loaded"):
            save(model, path)
    monkeypatch.setattr(os, "fsync", lambda _: os.close(-1))
    with pytest.raises(OSError, match="Bad file"):
        save(KANLinear(3, 3), path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def rewritten(path, change):
    save(nn.Sequential(KANLinear(2, 3), nn.LayerNorm(3)), path)
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()
    tensors = {key: t.clone() for key, t in safetensors.torch.load_file(path).items()}
    changed = json.loads(json.dumps(metadata).replace(*change))
    assert changed != metadata
    safetensors.torch.save_file(tensors, path, changed)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (('"version": "2"', '"version": "3"'), "upgrade kan-fast"),
        (('"kan-fast"', '"pt"'), "not one of kan_fast.save"),
        (('size\\":5', 'size\\":1000000000000'), "grid_size must be"),
        (('size\\":5', 'size\\":99999'), "8 coefficients"),
        (("nn.LayerNorm", "os.system"), "not known here"),
        (('[\\"0\\",true]', '[\\"9\\",true]'), "lacks '9'"),
        (('"[[', '"' + "[" * 100_000), "cannot load"),
    ],
    ids=["newer", "foreign", "absurd", "false size", "code", "no tensor", "deep"],
)
def test_a_bad_file_gets_its_cause(path, change, message):
    rewritten(path, change)
    with pytest.raises(ValueError, match=message):
        load(path)


def test_truncated_and_pickled_files(path):
    save(KANLinear(2, 3), path)
    whole = path.read_bytes()
    for content in (b"", whole[:5], whole[:99], whole[:-1], b"\xff" * 8 + whole[8:]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="truncated"):
            load(path)
    torch.save(KANLinear(2, 3).state_dict(), path)
    with pytest.raises(ValueError, match=r"torch\.load"):
        load(path)
