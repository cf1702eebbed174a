"""Time a network on this machine beside MLPs and the KAN libraries that are installed."""

from argparse import ArgumentParser, Namespace
from itertools import pairwise
from typing import Any, NamedTuple

import torch

from kan_fast import KANLinear, available_backends
from kan_fast.bases.bspline import MAX_DEGREE, MAX_GRID_SIZE
from kan_fast.cli import terminal
from kan_fast.comparison import timing
from kan_fast.comparison.contenders import OURS, Contender, Layers, all_contenders, too_large
from kan_fast.training.least_squares import weight_count

_DTYPES = ("float32", "float64", "bfloat16", "float16")
_LINE = "{:<17}{:>11}{:>12}{:>9}{:>12}{:>9}  {}"


class _Result(NamedTuple):
    training: float
    inference: float
    parameters: int
    setting: str


def add_arguments(parser: ArgumentParser) -> None:
    def option(flag: str, default: str, text: str, **settings: Any) -> None:
        parser.add_argument(flag, default=default, help=f"{text} (default: {default})", **settings)

    count = terminal.positive_integer
    option("--widths", "784,64,10", "layer widths, inputs first", type=terminal.widths)
    option("--batch", "128", "rows in a step", type=count)
    option("--grid", "5", "intervals in each spline", type=count)
    option("--degree", "3", "spline degree", type=int, choices=range(1, MAX_DEGREE + 1))
    option("--dtype", "float32", "type of the weights and inputs", choices=_DTYPES)
    option("--device", "cpu", "such as cpu, cuda or cuda:1", type=terminal.device)
    option("--seconds", "0.2", "time to spend on each figure", type=terminal.seconds)
    parser.add_argument(
        "--compile", action="store_true", help="also try the other KANs under torch.compile (slow)"
    )


def run(options: Namespace) -> int:
    layers = _build_layers(options)
    print(
        f"KAN {options.widths}, grid {options.grid}, degree {options.degree}, batch "
        f"{options.batch}, {options.dtype} on {options.device}, {torch.get_num_threads()} threads\n"
        f"Back ends available: {', '.join(available_backends())}\n"
    )
    print(_LINE.format("", "parameters", "training", "", "inference", "", "setting"))
    contenders = all_contenders(layers, options.compile)
    names = list(dict.fromkeys(contender.name for contender in contenders))
    results = {}
    for name in names:
        result = _fastest([c for c in contenders if c.name == name], layers, options)
        if isinstance(result, str):
            print(f"{name:<17}  skipped: {result}", flush=True)
            if name == OURS:
                return 1
            continue
        results[name] = result
        print(_format(name, result, results[OURS]), flush=True)
    print(
        "\nMedian times, and their ratios to kan_fast's: above 1x is slower. "
        "Training is forward plus backward."
    )
    if not options.compile:
        print("The other KANs can be faster under torch.compile; --compile tries that too.")
    return 0


def _build_layers(options: Namespace) -> Layers:
    if options.grid > MAX_GRID_SIZE:
        raise terminal.UsageError(f"--grid must be at most {MAX_GRID_SIZE}, not {options.grid}")
    dtype, pairs = getattr(torch, options.dtype), list(pairwise(options.widths))
    per_edge = options.grid + options.degree + 2
    # Two models' weights and gradients, and the activations of the equal-size MLP.
    numbers = per_edge * (
        6 * sum(i * o for i, o in pairs) + 3 * options.batch * sum(options.widths)
    )
    if reason := too_large(numbers * dtype.itemsize, options.device):
        raise terminal.UsageError(f"this comparison {reason}; lower --widths, --batch or --grid")
    return [
        KANLinear(*pair, options.grid, options.degree, device=options.device, dtype=dtype)
        for pair in pairs
    ]


def _fastest(settings: list[Contender], layers: Layers, options: Namespace) -> _Result | str:
    """The best times among one model's settings, or why none of them ran."""
    results, reason = [], ""
    for contender in settings:
        if declined := contender.declines(layers, options.batch):
            reason = reason or declined
            continue
        try:
            results.append(_measure(contender, layers, options))
        except ImportError as error:
            reason = f'{error}; the "peers" extra installs what it needs'
        except RuntimeError as error:  # out of memory, or an operation that this dtype lacks
            reason = str(error).strip().partition("\n")[0]
    if not results:
        return reason
    return min(results)._replace(inference=min(result.inference for result in results))


def _measure(contender: Contender, layers: Layers, options: Namespace) -> _Result:
    model = contender.prepare(layers)
    x = timing.sample_input(model, options.batch)
    training, inference = (
        timing.median_seconds(timing.synchronised(step(model, x), x.device), options.seconds)
        for step in (timing.training_step, timing.inference_step)
    )
    return _Result(training, inference, weight_count(model), contender.setting)


def _format(name: str, result: _Result, ours: _Result) -> str:
    cells = [
        text
        for theirs, own in ((result.training, ours.training), (result.inference, ours.inference))
        for text in (timing.format_seconds(theirs), timing.format_ratio(theirs / own))
    ]
    return _LINE.format(name, f"{result.parameters:,}", *cells, result.setting)
