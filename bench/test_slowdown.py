"""A training step on three problems where papers report KANs 10 to 400 times slower than MLPs."""

import copy
from dataclasses import replace
from functools import partial

import torch

from bench import charts, losses
from bench.cases import Network, entries, over
from bench.losses import MLP_ONE_PASS, OURS_ONE_PASS
from bench.markdown import at_most, each, targets, time_table
from bench.test_laplacian import one_pass_cost
from kan_fast.comparison.contenders import (
    EQUAL_SIZE,
    OURS,
    PEERS,
    PYKAN,
    SAME_WIDTH,
    peer_contenders,
)
from kan_fast.comparison.peers import pykan_network

PROBLEMS = {
    "swing": (losses.swing, Network(800 + 40, (2, 5, 1), grid=10)),
    "four-bus": (losses.four_bus, Network(4000 + 80, (5, 10, 4))),
    "helmholtz": (losses.helmholtz, Network(51 * 51, (2, 10, 1), degree=5)),
}
PYKAN_DEFAULTS = f"{PYKAN}, default settings"


def adam_step(problem, one_pass, model, x):
    model, loss = copy.deepcopy(model), problem(x, one_pass)  # the others copy the first weights
    optimiser = torch.optim.Adam([w for w in model.parameters() if w.requires_grad], fused=True)

    def step():
        optimiser.zero_grad()
        loss(model).backward(inputs=optimiser.param_groups[0]["params"])
        optimiser.step()

    return step


def problem_entries(name, problem, network):
    step = partial(adam_step, problem)
    (pykan,) = [c for c in peer_contenders(network.layers(), compiled=False) if c.name == PYKAN]
    (whole,) = entries(network, [replace(pykan, build=pykan_network)], partial(step, False))
    found = [*losses.physics_entries(network, step), replace(whole, name=PYKAN_DEFAULTS)]
    return [replace(entry, case=f"{name}: {network}") for entry in found]


@over(problem_entries(name, *setup) for name, setup in PROBLEMS.items())
def test_step(entry, race):
    race(entry)


def report(results, docs):
    cases = results["step"]
    ratios = {
        "ours / MLP, by autograd": lambda times: times[OURS] / times[EQUAL_SIZE],
        "ours in one pass / MLP by autograd": one_pass_cost,
    }
    charted = [OURS_ONE_PASS, OURS, EQUAL_SIZE, *PEERS, PYKAN_DEFAULTS]
    title = "One physics training step: time over that of the MLP with as many parameters"
    return [
        charts.ratio_panels(docs, "slowdown", title, cases, charted, EQUAL_SIZE),
        targets(
            at_most("`derivatives`, time over the equal-size MLP's", each(cases, one_pass_cost), 1)
        ),
        time_table(
            "Ours and the MLPs",
            cases,
            [OURS_ONE_PASS, OURS, MLP_ONE_PASS, EQUAL_SIZE, SAME_WIDTH],
            ratios,
        ),
        time_table(
            "Other KANs",
            cases,
            [*PEERS, PYKAN_DEFAULTS],
            {"pykan / MLP": lambda times: times[PYKAN] / times[EQUAL_SIZE]},
        ),
    ]
