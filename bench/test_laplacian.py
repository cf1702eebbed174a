"""A Laplacian loss and its weight gradients, by plain autograd and by `derivatives`."""

from functools import partial

import torch

from bench.cases import Network, over
from bench.losses import MLP_ONE_PASS, OURS_ONE_PASS, gradient_step, laplacian, physics_entries
from bench.markdown import at_least, at_most, each, targets, time_table
from bench.results import Figures
from kan_fast.comparison.contenders import EQUAL_SIZE, OURS, PEERS, SAME_WIDTH

NETWORKS = [
    Network(rows, widths, dtype=dtype)
    for dtype in (torch.float32, torch.float64)
    for rows, widths in [(2601, (2, 10, 1)), (4000, (2, 16, 16, 1)), (10000, (2, 32, 32, 32, 1))]
]


@over(physics_entries(network, partial(gradient_step, laplacian)) for network in NETWORKS)
def test_loss(entry, race):
    race(entry)


def one_pass_lead(times):
    return times.lead(ours=OURS_ONE_PASS)


def one_pass_cost(times):
    return times[OURS_ONE_PASS] / times[EQUAL_SIZE]


def report(results, docs):
    cases = results["loss"]
    return [
        targets(
            at_least("Plain autograd, lead over the fastest peer", each(cases, Figures.lead), 5),
            at_least("`derivatives`, lead over the fastest peer", each(cases, one_pass_lead), 15),
            at_most(
                "`derivatives`, time over the equal-size MLP's under autograd",
                each(cases, one_pass_cost),
                0.5,
            ),
        ),
        time_table(
            "By plain autograd",
            cases,
            [OURS, SAME_WIDTH, EQUAL_SIZE, *PEERS],
            {"fastest peer / ours": Figures.lead},
        ),
        time_table(
            "In one pass",
            cases,
            [OURS_ONE_PASS, MLP_ONE_PASS],
            {"fastest peer / ours": one_pass_lead, "ours / MLP by autograd": one_pass_cost},
        ),
    ]
