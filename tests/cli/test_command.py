import sys

import pytest

from kan_fast.backends import cpu, selection
from kan_fast.cli import main

QUICK = ["bench", "--widths", "5,7,2", "--batch", "9", "--seconds", "0.001"]


def line_of(name, output):
    return next(line for line in output.splitlines() if line.startswith(name))


@pytest.fixture
def cpu_only(monkeypatch):
    """Triton's interpreter would take longer over its self-check than all these tests."""
    for name in set(selection.NAMES) - {"reference", "cpu"}:
        monkeypatch.setattr(selection.load(name), "unavailable", lambda: "no GPU; fit one")


@pytest.mark.usefixtures("cpu_only")
class TestDoctor:
    def test_lists_every_back_end(self, capsys):
        assert main(["doctor"]) == 0
        output = capsys.readouterr().out
        assert "in use" in line_of("reference", output)
        assert "agrees with the reference" in line_of("cpu", output)
        assert "not available: no GPU; fit one" in line_of("triton", output)
        assert all(line_of(name, output) for name in selection.NAMES)

    def test_fails_on_a_kernel_that_gives_wrong_numbers(self, monkeypatch, capsys):
        right = cpu.run
        monkeypatch.setattr(cpu, "run", lambda *call: [1.01 * result for result in right(*call)])
        assert main(["doctor"]) == 1
        assert "FAILED" in line_of("cpu", capsys.readouterr().out)

    def test_fails_on_a_module_that_does_not_load(self, monkeypatch, capsys):
        def broken():
            raise ImportError("undefined symbol")

        monkeypatch.setattr(cpu, "unavailable", broken)
        assert main(["doctor"]) == 1
        assert "undefined symbol" in line_of("cpu", capsys.readouterr().out)


class TestBench:
    def test_times_every_contender_and_writes_no_file(self, capsys, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        assert main(QUICK) == 0
        output = capsys.readouterr().out
        for name in ("kan_fast", "same-width", "equal-size", "dense expansion", "inkan", "pykan"):
            assert line_of(name, output).count("s ") >= 2
        assert line_of("kan_fast", output).split()[1] == str((5 * 7 + 7 * 2) * 10)
        assert not list(tmp_path.iterdir())

    def test_runs_with_no_peer_installed(self, capsys, monkeypatch):
        for module in ("inkan", "kan"):
            monkeypatch.setitem(sys.modules, module, None)
        assert main([*QUICK, "--widths", "3,2", "--dtype", "float64"]) == 0
        assert capsys.readouterr().out.count("skipped: not installed") == 2

    def test_says_why_a_peer_is_left_out(self, capsys):
        assert main([*QUICK, "--degree", "5", "--grid", "20", "--dtype", "bfloat16"]) == 0
        assert "cubic splines only" in line_of("inkan", capsys.readouterr().out)

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            ("--widths 784", "two or more widths"),
            ("--widths 3,,2", "two or more widths"),
            ("--widths 3,0", "two or more widths"),
            ("--batch 0", "from 1 up"),
            ("--batch 1.5", "from 1 up"),
            ("--degree 8", "invalid choice"),
            ("--grid 1000000", "at most 100000"),
            ("--dtype int8", "invalid choice"),
            ("--device cuda:99", "choose from cpu"),
            ("--seconds nan", "above zero"),
            ("--widths 1000000,1000000", "lower --widths"),
            ("--batch 100000000000", "lower --widths"),
        ],
    )
    def test_refuses_bad_arguments(self, arguments, message, capsys):
        with pytest.raises(SystemExit) as stopped:
            main(["bench", *arguments.split()])
        assert stopped.value.code == 2
        assert message in capsys.readouterr().err
