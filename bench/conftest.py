"""Options, the fixture that times an entry, and the report that follows each suite."""

import time
from pathlib import Path

import cpuinfo
import pytest
import torch

from bench.markdown import replace_section
from bench.results import Results
from bench.runs import DEFAULT, FOLDER, Runs
from kan_fast import available_backends
from kan_fast.backends.selection import load
from kan_fast.cli import terminal
from kan_fast.comparison import timing

_REPORTS = pytest.StashKey[list[str]]()


def pytest_addoption(parser):
    add = parser.getgroup("kan_fast benchmarks").addoption
    add("--device", type=terminal.device, default="cpu", help="cpu (default) or cuda")
    add("--seconds", type=terminal.seconds, default=0.25, help="time spent on each entry")
    add("--quick", action="store_true", help="one case of each test, and nothing compiled")
    add("--docs", type=Path, help="write the tables and charts to the pages in this folder")
    add("--deadline", type=float, help="start no new case after this Unix time")
    add("--seeds", type=terminal.positive_integer, default=5, help="runs of each solver case")
    add("--models", default=f"{DEFAULT},spline", help="the solver's models, separated by commas")
    add("--fresh", action="store_true", help="forget the earlier runs of these solver suites")


def pytest_generate_tests(metafunc):
    options = metafunc.config.option
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(options.seeds), ids="seed{}".format)
    if "model" in metafunc.fixturenames:
        metafunc.parametrize("model", options.models.split(","))


def pytest_collection_modifyitems(config, items):
    if not config.option.quick:
        return
    first_cases, kept = {}, []
    for item in items:
        entry = item.callspec.params.get("entry")
        if entry is None:  # a solver suite
            if first_cases.setdefault(item.function, item) is item:
                kept.append(item)
        elif first_cases.setdefault(item.function, entry.case) == entry.case and not entry.compiles:
            kept.append(item)
    items[:] = kept


@pytest.fixture
def device(request):
    return request.config.option.device


@pytest.fixture(scope="module")
def results(request, tmp_path_factory):
    """Collects a suite's figures, and reports them when it ends."""
    results, options = Results(), request.config.option
    yield results
    parts = request.module.report(results, options.docs or tmp_path_factory.mktemp("charts"))
    if gaps := results.gaps():
        parts += ["Not run:", "\n".join(f"- {gap}" for gap in gaps)]
    if options.quick or options.keyword:
        parts.insert(0, "**A partial run: the verdicts cover only the figures shown.**")
    _publish(request, parts)


@pytest.fixture(scope="module")
def runs(request, tmp_path_factory):
    """A solver suite's runs, with those of earlier invocations. All are reported when it ends."""
    options = request.config.option
    runs = Runs(FOLDER / f"{_suite(request)}-{options.device.type}.json")
    if options.fresh:
        runs.path.unlink(missing_ok=True)
    yield runs
    _publish(
        request, request.module.report(runs, options.docs or tmp_path_factory.mktemp("charts"))
    )


@pytest.fixture
def keep(request, runs):
    """`keep(case, model, seed, figures)` adds a run."""
    if (deadline := request.config.option.deadline) and time.time() > deadline:
        pytest.skip("out of time")
    return runs.add


def _suite(request):
    return request.path.stem.removeprefix("test_")


def _publish(request, parts):
    options = request.config.option
    text = "\n\n".join([*parts, f"Measured on {_describe(options.device)}."])
    request.config.stash.setdefault(_REPORTS, []).append(text)
    if options.docs:
        page = options.docs / getattr(request.module, "PAGE", "performance.md")
        replace_section(page, f"{_suite(request)} {options.device.type}", text)


@pytest.fixture
def record(request, results):
    """`record(entry, measure)` keeps the figure that `measure()` returns, or why it gave none."""
    test, deadline = request.node.originalname.removeprefix("test_"), request.config.option.deadline

    def record(entry, measure):
        try:
            # A case that has begun is finished, so that no verdict leaves out a peer.
            if deadline and time.time() > deadline and not results[test].get(entry.case):
                pytest.skip("out of time")
            results.record(test, entry, measure())
        except pytest.skip.Exception as skipped:
            results.excuse(test, entry, skipped.msg)
            raise
        except Exception as error:
            results.excuse(test, entry, f"failed with {type(error).__name__}")
            raise

    return record


@pytest.fixture
def race(request, benchmark, record, device):
    """`race(entry)` warms an entry up, and records the median of as many rounds as time allows."""

    def measure(entry):
        benchmark.group = f"{request.node.originalname}: {entry.case}"
        benchmark.name = f"{entry.name} {entry.setting}"
        with entry.context():
            step = timing.synchronised(entry.make(device), device)
            seconds = request.config.option.seconds
            rounds = timing.warm_up(step, seconds, entry.compiles or device.type != "cpu")
            benchmark.pedantic(step, rounds=rounds)
        return benchmark.stats.stats.median

    return lambda entry: record(entry, lambda: measure(entry))


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter, config):
    for text in config.stash.get(_REPORTS, []):
        terminalreporter.write_sep("-")
        terminalreporter.write_line(text)


def _describe(device):
    if device.type == "cuda":
        hardware = torch.cuda.get_device_name(device)
    else:
        info = cpuinfo.get_cpu_info()
        hardware = f"{info.get('brand_raw', info['arch'])}, CPU family {info.get('family', '?')}"
    names = ["cpu"] if device.type == "cpu" else ["triton", "cuda"]
    kernels = [f"`{n}` ({load(n).describe()})" for n in names if n in available_backends()]
    return f"{hardware}; torch {torch.__version__}; {', '.join(kernels) or 'no kernels built'}"
