"""One float32 spline layer beside the peers and nn.Linear: training, inference, uneven knots."""

from dataclasses import replace

from bench import charts
from bench.cases import Network, entries, hidden_layer_step, over
from bench.markdown import at_least, at_most, each, mean, targets, time_table
from bench.results import Figures
from kan_fast.comparison.contenders import (
    DENSE,
    EQUAL_SIZE,
    OURS,
    PEERS,
    PYKAN,
    SAME_WIDTH,
    all_contenders,
)
from kan_fast.comparison.timing import inference_step

SHAPES = [
    Network(1, (1, 1)),
    Network(1, (1024, 1024)),
    Network(7, (33, 19)),
    Network(64, (64, 64)),
    Network(128, (784, 64)),
    Network(256, (1024, 1024)),
    Network(1001, (100, 67)),
    Network(1024, (256, 256)),
    Network(4096, (16, 16)),
    Network(4096, (64, 64)),
    Network(4099, (129, 1)),
    Network(65536, (3, 10)),
]
# Shapes from above, so that the peers' compiled code is used again.
UNEVEN = [replace(SHAPES[index], uneven=True) for index in (2, 4, 6, 8, 9, 11)]


def field(networks, make_step):
    return over(entries(n, all_contenders(n.layers(), compiled=True), make_step) for n in networks)


@field(SHAPES, hidden_layer_step)
def test_training(entry, race):
    race(entry)


@field(SHAPES, inference_step)
def test_inference(entry, race):
    race(entry)


@field(UNEVEN, hidden_layer_step)
def test_uneven(entry, race):
    race(entry)


def cost(times):
    return times[OURS] / times[EQUAL_SIZE]


RATIOS = {"fastest peer / ours": Figures.lead, "ours / equal-size": cost}


def lead_targets(title, cases):
    leads = each(cases, Figures.lead)
    return [
        at_least(f"{title}, lead over the fastest peer on every shape", leads, 2),
        at_least(f"{title}, lead in the geometric mean", mean(leads), 4),
    ]


def report(results, docs):
    training, inference, uneven = results["training"], results["inference"], results["uneven"]
    costs = each(training, cost)
    large = {n: figure for n, figure in costs.items() if min(n.rows, *n.widths) >= 64}
    others = [SAME_WIDTH, EQUAL_SIZE, *PEERS]
    return [
        targets(
            *lead_targets("Training", training),
            *lead_targets("Inference", inference),
            *lead_targets("Uneven knots", uneven),
            at_most("Training time over the equal-size `nn.Linear`'s, mean", mean(costs), 1),
            at_most("The same, on each shape with batch and widths from 64 up", large, 1),
        ),
        charts.ratio_dots(docs, "layer", "One layer, forward + backward", training, others),
        time_table("Training", training, [OURS, *others], RATIOS),
        time_table("Inference", inference, [OURS, *others], RATIOS),
        time_table("Training, uneven knots", uneven, [OURS, EQUAL_SIZE, DENSE, PYKAN], RATIOS),
    ]
