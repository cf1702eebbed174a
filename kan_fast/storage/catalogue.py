"""The bases, layers and torch modules that can be saved.

Sizes are read off the tensors, so a file cannot declare more than it holds.
"""

from typing import Any

import torch
from torch import nn

from kan_fast import bases
from kan_fast.layers.edits import Edits, Symbolic
from kan_fast.layers.grouped import GroupedKANLinear, KANActivation
from kan_fast.layers.linear import KANLinear
from kan_fast.layers.network import KAN
from kan_fast.layers.nodes import InputUnits, OutputUnits, Products
from kan_fast.layers.normalized import NormalizedKANLinear
from kan_fast.storage.modules import Tensors, register_module
from kan_fast.storage.structure import attributes, register


def _curves(tensors: Tensors, basis: bases.Basis, **options: Any) -> dict[str, Any]:
    """The arguments that all KAN layers take."""
    if tensors["coefficients"].shape[1] != basis.size:
        raise ValueError(f"a layer has {tensors['coefficients'].shape[1]} coefficients for {basis}")
    activation = nn.SiLU if "base" in tensors else None  # the saved child replaces it
    return {"basis": basis, "base_activation": activation, "dtype": torch.float64, **options}


def _linear(tensors: Tensors, **options: Any) -> KANLinear:
    inputs, _, outputs = tensors["coefficients"].shape
    has = {"enable_standalone_scale_spline": "scale" in tensors, "bias": "bias" in tensors}
    options.update(has)
    return KANLinear(inputs, outputs, **_curves(tensors, **options))


def _activation(tensors: Tensors, in_features: int, **options: Any) -> KANActivation:
    return KANActivation(in_features, len(tensors["coefficients"]), **_curves(tensors, **options))


def _grouped(_: Tensors, **sizes: int) -> GroupedKANLinear:
    layer = GroupedKANLinear(1, 1)
    layer.in_features, layer.out_features = sizes["in_features"], sizes["out_features"]
    return layer


def _edits(tensors: Tensors, edges: list[tuple[int, int]], functions: list[str]) -> Edits:
    fixed = {edge: Symbolic(name, 0, 0, 0, 0) for edge, name in zip(edges, functions, strict=True)}
    if (edits := Edits(tensors["mask"], fixed)).edges != edges:
        raise ValueError("a layer's fixed edges are repeated or out of order")
    return edits


def _layer_norm(tensors: Tensors, normalized_shape: tuple[int, ...], eps: float) -> nn.LayerNorm:
    shape = tensors["weight"].shape if "weight" in tensors else normalized_shape
    return nn.LayerNorm(list(shape), eps, "weight" in tensors, "bias" in tensors)


def _batch_norm(tensors: Tensors, num_features: int, **options: Any) -> nn.BatchNorm1d:
    sized = tensors.get("weight", tensors.get("running_mean"))
    count = num_features if sized is None else len(sized)
    has = {"affine": "weight" in tensors, "track_running_stats": "running_mean" in tensors}
    return nn.BatchNorm1d(count, **options, **has)


_BASES: dict[type, tuple[str, ...]] = {
    bases.BSpline: ("grid_size", "spline_order"),
    **dict.fromkeys([bases.Chebyshev, bases.Legendre, bases.Hermite], ("degree", "squash")),
    bases.Jacobi: ("degree", "alpha", "beta", "squash"),
    bases.Rational: ("degree", "kind", "alpha", "beta"),
    bases.RBF: ("size",),
    bases.Wavelet: ("kind",),
}
_CURVES = "basis", "grid_eps", "grid_range"
_SCALES = "scale_noise", "scale_base", "scale_spline"
# For each class, the attributes that are saved, and what constructs it if not the class itself.
_OURS: dict[type[nn.Module], tuple[tuple[str, ...], Any]] = {
    KANLinear: ((*_CURVES, *_SCALES), _linear),
    KANActivation: ((*_CURVES, "in_features"), _activation),
    GroupedKANLinear: (("in_features", "out_features"), _grouped),
    KAN: ((), lambda _: KAN.from_layers([])),
    Edits: (("edges", "functions"), _edits),
    Products: (("sums", "arities"), lambda tensors, **sizes: Products(**sizes, **tensors)),
    InputUnits: (
        ("columns", "squash"),
        lambda t, **rest: InputUnits(t["offset"], t["scale"], **rest),
    ),
    OutputUnits: ((), lambda tensors: OutputUnits(tensors["offset"], tensors["scale"])),
    NormalizedKANLinear: ((), lambda _: NormalizedKANLinear(nn.Identity(), KANLinear(1, 1), None)),
}
_TORCH: dict[type[nn.Module], tuple[tuple[str, ...], Any]] = {
    **dict.fromkeys([nn.Sequential, nn.ModuleList, nn.ModuleDict, nn.Identity], ((), None)),
    **dict.fromkeys([nn.Tanh, nn.Sigmoid, nn.Softsign], ((), None)),
    **dict.fromkeys([nn.SiLU, nn.ReLU, nn.Mish, nn.SELU, nn.Hardswish], (("inplace",), None)),
    nn.GELU: (("approximate",), None),
    nn.ELU: (("alpha", "inplace"), None),
    nn.LeakyReLU: (("negative_slope", "inplace"), None),
    nn.Softplus: (("beta", "threshold"), None),
    nn.Softmax: (("dim",), None),
    nn.Dropout: (("p", "inplace"), None),
    nn.Flatten: (("start_dim", "end_dim"), None),
    nn.PReLU: ((), lambda tensors: nn.PReLU(len(tensors["weight"]))),
    nn.Linear: ((), lambda t: nn.Linear(t["weight"].shape[1], len(t["weight"]), "bias" in t)),
    nn.LayerNorm: (("normalized_shape", "eps"), _layer_norm),
    nn.BatchNorm1d: (("num_features", "eps", "momentum"), _batch_norm),
}

for _basis, _names in _BASES.items():
    register(_basis, f"bases.{_basis.__name__}", attributes(*_names))
for _prefix, _table in (("layers", _OURS), ("nn", _TORCH)):
    for _kind, (_names, _construct) in _table.items():
        register_module(_kind, f"{_prefix}.{_kind.__name__}", attributes(*_names), _construct)
