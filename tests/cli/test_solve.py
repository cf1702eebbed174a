import re
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

from kan_fast import pinn
from kan_fast.cli import main

DECAY = """\
import numpy as np
from kan_fast.pinn import Box, Condition, Problem
domain = Box(t=(0, 2))
start = Condition(domain.initial, lambda p: p.u - 1)
problem = Problem(domain, ["u"], lambda p: p.u_t + p.u, [start])
reference = lambda t: {"u": np.exp(-t)}
"""
ENOUGH = ["--steps", "300", "--tolerance", "1e-5", "--seed", "0"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("decay.py").write_text(DECAY)


@pytest.fixture
def refusal(capsys):
    def refusal(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main(["solve", *arguments])
        assert stopped.value.code == 2
        return capsys.readouterr().err.partition("error: ")[2]

    return refusal


@pytest.fixture
def untrained(monkeypatch):
    monkeypatch.setattr(pinn, "solve", lambda *_, **__: pytest.fail("training began"))


def test_solves_a_file_and_leaves_its_neighbours_alone(capsys):
    Path("decay.npz").write_text("measurements")
    assert main(["solve", "decay.py", *ENOUGH]) == 0
    assert float(re.search(r"L2 error: (\S+)", capsys.readouterr().out)[1]) < 1e-4
    with np.load("decay-solution.npz") as saved:
        np.testing.assert_allclose(saved["u"], np.exp(-saved["t"]), atol=1e-4)
    assert Path("decay-solution.png").read_bytes().startswith(b"\x89PNG")
    assert Path("decay.py").read_text() == DECAY
    assert Path("decay.npz").read_text() == "measurements"


def test_a_built_in_that_has_not_converged_is_written_and_fails():
    assert main(["solve", "projectile", "--steps", "1", "--model", "mlp", "--output", "a/b/"]) == 1
    with np.load("a/b/projectile-solution.npz") as saved:
        shapes = {name: array.shape for name, array in saved.items()}
    assert shapes == {"t": (64,), "v0x": (64,), "v0z": (64,), "x": (64,) * 3, "z": (64,) * 3}


def test_a_file_may_import_its_neighbours_name_a_field_file_and_have_no_reference(capsys):
    Path("study").mkdir()
    Path("study/decay_rate.py").write_text("RATE = 1")
    text = DECAY.replace("p.u", "p.file").replace('"u"', '"file"').partition("reference")[0]
    Path("study/my model.py").write_text(f"from decay_rate import RATE\n{text}")
    main(["solve", "study/my model.py", "--steps", "1", "--output", "run.1.png"])
    assert "L2 error" not in capsys.readouterr().out
    with np.load("run.1.npz") as saved:
        assert set(saved) == {"t", "file"}


def test_ctrl_c_writes_the_best_so_far(monkeypatch, capsys):
    solve = pinn.solve
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it

    def interrupted(*arguments, **settings):
        return solve(*arguments, **settings, callback=lambda _: signal.raise_signal(signal.SIGINT))

    monkeypatch.setattr(pinn, "solve", interrupted)
    assert main(["solve", "burgers"]) == 1
    assert "Not converged (interrupted)" in capsys.readouterr().out
    with np.load("burgers-solution.npz") as saved:
        assert np.isfinite(saved["u"]).all()
    earlier = Path("burgers-solution.safetensors").read_bytes()
    assert main(["solve", "decay.py", "--output", "burgers-solution"]) in (0, 1)
    assert Path("burgers-solution.safetensors").read_bytes() == earlier
    assert len(list(Path().glob("burgers-solution-interrupted-1.*"))) == 3


def test_a_mistake_that_shows_only_in_scoring_loses_nothing(refusal):
    late = "derived = lambda p: {'u': p.u if p.u.eq(1).all() else 1 / 0}"
    Path("decay.py").write_text(DECAY + late)
    assert "line 7: ZeroDivisionError" in refusal("decay.py", "--steps", "1")
    assert len(list(Path().glob("decay-solution.*"))) == 3


@pytest.mark.usefixtures("untrained")
class TestBeforeTraining:
    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            ("burger", "the built-ins are projectile"),
            ("absent.py", "no file absent.py"),
            ("decay.py --seconds 0", "above zero"),
            ("decay.py --steps 0", "from 1 up"),
            ("decay.py --tolerance nan", "above zero"),
            ("decay.py --seed -1", "from 0 to"),
            ("decay.py --model resnet", "invalid choice"),
            ("decay.py --device cuda:99", "choose from cpu"),
            ("decay.py --output decay.py/out", "cannot write"),
            (f"decay.py --output {'n' * 300}", "cannot write"),
        ],
    )
    def test_bad_arguments(self, refusal, arguments, message):
        assert message in refusal(*arguments.split())

    @pytest.mark.parametrize(
        ("text", "message"),
        [
            ("", "it has none"),
            ("problem = 3", "`problem` is of type int"),
            ("problem = (", "line 1"),
            ("\nimport no_such_module", "line 2: ModuleNotFoundError"),
            (DECAY.replace("(0, 2)", "(2, 0)"), "line 3: ValueError: t must be"),
            (DECAY + "reference = 1", "must be a function"),
            (DECAY.replace('{"u"', '{"v"'), "has no 'v'"),
            (DECAY.replace("lambda t", "lambda x"), "keyword argument 't'"),
            (DECAY + "derived = 1", "`derived` must be a function"),
            (DECAY + "derived = lambda p: p.u", "must return a dict"),
            (DECAY + "derived = lambda p: {'u': p.u.numpy()}", "as a tensor"),
            (DECAY + "derived = lambda p: {'u': p.u_x}", "line 7: AttributeError"),
            (DECAY.replace('{"u"', '{"v"') + "derived = lambda p: {'w': p.u}", "gives ['w']"),
        ],
    )
    def test_mistakes_in_a_file(self, refusal, text, message):
        Path("decay.py").write_text(text)
        assert message in refusal("decay.py")

    def test_an_output_that_is_a_folder_or_the_source(self, refusal):
        Path("taken.npz").mkdir()
        assert "cannot write taken.npz" in refusal("decay.py", "--output", "taken")
        Path("linked.png").symlink_to("decay.py")
        assert "own file" in refusal("decay.py", "--output", "linked")

    @pytest.mark.parametrize("module", ["matplotlib", "scipy.integrate"])
    def test_a_missing_extra(self, refusal, monkeypatch, module):
        monkeypatch.setitem(sys.modules, module, None)
        monkeypatch.delitem(sys.modules, "kan_fast.pinn.problems.swing", raising=False)  # its cache
        assert ".[solve]" in refusal("swing")


def test_a_mistake_in_an_equation_is_shown_with_its_line(refusal):
    Path("decay.py").write_text(DECAY.replace("p.u_t", "p.u_x"))
    assert re.search(r"decay\.py, line 5: .*no 'u_x'", refusal("decay.py"))
