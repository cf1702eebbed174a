"""`refine` and `update_grid` beside pykan's `refine` and `update_grid_from_samples`."""

import copy
from dataclasses import replace
from functools import partial

import kan_fast
from bench.cases import Network, entries, over
from bench.markdown import at_least, at_most, each, targets, time_table
from bench.results import Figures
from kan_fast.comparison.contenders import KAN_FAST, OURS, PYKAN, Contender
from kan_fast.comparison.peers import generators_kept, pykan_network
from kan_fast.comparison.timing import format_seconds

NETWORKS = [Network(1000, (width,) * 3, grid=10) for width in (16, 32, 64)]
FINE = Network(10000, (16,) * 3, grid=1000)
WHOLE_PYKAN = Contender(PYKAN, pykan_network)


def our_refine(grid_size, model, x):
    return partial(kan_fast.refine, model, grid_size=grid_size)


def our_update(model, x):
    return partial(kan_fast.update_grid, copy.deepcopy(model), x)


def pykan_refine(grid_size, model, x):
    model.symbolic_enabled = False  # `speed()` would also drop the activations that this needs
    model(x)  # it refits on the last batch that it saw
    return partial(generators_kept()(model.refine), grid_size)


def pykan_update(model, x):
    return partial(model.speed().update_grid_from_samples, x)


def pair(network, ours, theirs):
    return entries(network, [KAN_FAST], ours) + entries(network, [WHOLE_PYKAN], theirs)


@over(pair(n, partial(our_refine, 20), partial(pykan_refine, 20)) for n in NETWORKS)
def test_refine(entry, race):
    race(entry)


@over(pair(network, our_update, pykan_update) for network in NETWORKS)
def test_update(entry, race):
    race(entry)


@over(
    [replace(entry, case=case) for entry in entries(network, [KAN_FAST], step)]
    for case, network, step in [
        ("`refine`, G = 10 to 1000", NETWORKS[0], partial(our_refine, 1000)),
        ("`refine`, G = 1000 to 999 (a fit)", FINE, partial(our_refine, 999)),
        ("`update_grid`, G = 1000, 10,000 rows", FINE, our_update),
    ]
)
def test_fine(entry, race):
    race(entry)


def report(results, docs):
    refine, update, fine = results["refine"], results["update"], results["fine"]
    lead = {"pykan / ours": Figures.lead}
    return [
        targets(
            at_least("`refine`, lead over pykan", each(refine, Figures.lead), 50),
            at_least("`update_grid`, lead over pykan", each(update, Figures.lead), 50),
            at_most("G = 1000 at width 16", each(fine, lambda t: t[OURS]), 0.5, format_seconds),
        ),
        time_table("`refine` to G = 20", refine, [OURS, PYKAN], lead),
        time_table("`update_grid`", update, [OURS, PYKAN], lead),
        time_table("[16, 16, 16]", fine, [OURS], {}),
    ]
