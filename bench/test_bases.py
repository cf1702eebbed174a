"""Every other basis beside its usual torch formulation, and beside the matrix product alone."""

from functools import partial

import torch

from bench.cases import Entry, Network, hidden_layer_step, over
from bench.markdown import at_least, at_most, each, targets, time_table
from kan_fast import GroupedKANLinear, KANLinear, bases
from kan_fast.comparison.contenders import OURS, compile_afresh
from kan_fast.comparison.dense import DenseLayer, dense_layer
from kan_fast.comparison.mlp import mlp
from kan_fast.comparison.timing import sample_input

BASES = {
    "Chebyshev": bases.Chebyshev(5),
    "Legendre": bases.Legendre(5),
    "Jacobi": bases.Jacobi(5),
    "Hermite": bases.Hermite(5),
    "RBF": bases.RBF(8),
    "Mexican hat": bases.Wavelet("mexican_hat"),
    "Morlet": bases.Wavelet("morlet"),
    "derivative of Gaussian": bases.Wavelet("dog"),
    "Padé": bases.Rational(5, "pade"),
    "rational Jacobi": bases.Rational(5, "jacobi"),
}
LAYERS = {name: partial(KANLinear, basis=basis) for name, basis in BASES.items()}
LAYERS["grouped splines"] = partial(GroupedKANLinear, groups=8)
SHAPES = [Network(4096, (24, 19)), Network(1024, (256, 256))]
EAGER, COMPILED, PRODUCT = "torch, eager", "torch, compiled", "product alone"
PRODUCT_MARGIN = 1.15


def bare_product(layer):
    """The product that is left when the expansion costs nothing."""
    columns = 1 if isinstance(layer, GroupedKANLinear) else layer.basis.size + 1
    return mlp([layer.in_features * columns, layer.out_features]).to(next(layer.parameters()))


def basis_entries(title, network):
    def entry(name, convert, setting=""):
        def make(device):
            torch.manual_seed(0)
            model = convert(LAYERS[title](*network.widths, device=device))
            x = sample_input(model, network.rows)
            return hidden_layer_step(compile_afresh(model) if name == COMPILED else model, x)

        return Entry(f"{title}, {network}", name, make, setting, compiles=name == COMPILED)

    forms = {"": dense_layer}
    if title == "Chebyshev":
        forms["cosines"] = partial(DenseLayer, cosines=True)
    found = [entry(OURS, lambda layer: layer)]
    found += [entry(name, form, key) for name in (EAGER, COMPILED) for key, form in forms.items()]
    if not isinstance(
        BASES.get(title), bases.Wavelet
    ):  # each edge has its own: there is no product
        found.append(entry(PRODUCT, bare_product))
    return found


@over(basis_entries(title, network) for network in SHAPES for title in LAYERS)
def test_training(entry, race):
    race(entry)


def lead(times):
    return times.lead([EAGER, COMPILED])


def over_product(times):
    return times[OURS] / times[PRODUCT]


def report(results, docs):
    cases = results["training"]
    # Halving the usual time would mean beating the product that it contains.
    bound = {
        c: t
        for c, t in cases.items()
        if t.least([EAGER, COMPILED]) < 2 * PRODUCT_MARGIN * t[PRODUCT]
    }
    free = {case: times for case, times in cases.items() if case not in bound}
    rows = [at_least("Lead over the faster torch formulation", each(free, lead), 2)]
    if bound:
        text = "Where the product bounds the shape, time over the product's"
        rows.append(at_most(text, each(bound, over_product), PRODUCT_MARGIN))
    ratios = {"torch / ours": lead, "ours / product": over_product}
    return [targets(*rows), time_table("Training", cases, [OURS, EAGER, COMPILED, PRODUCT], ratios)]
