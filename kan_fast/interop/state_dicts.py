"""efficient-kan's, FastKAN's and ChebyKAN's state dicts."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

from torch import Tensor, nn

from kan_fast.bases import RBF, Chebyshev
from kan_fast.interop.building import filled, kan_layer, spline_layer
from kan_fast.layers.edge_module import BaseActivation, instantiate
from kan_fast.layers.network import KAN
from kan_fast.layers.normalized import NormalizedKANLinear

State = Mapping[str, Tensor]


def from_efficient_kan(state: State, base_activation: BaseActivation = nn.SiLU) -> KAN:
    """From a `KAN` or a `KANLinear`. Their state does not record the base activation."""

    def layer(part: State) -> nn.Module:
        scale = part["spline_scaler"].T if "spline_scaler" in part else None
        curves = part["grid"], part["spline_weight"].permute(1, 2, 0), base_activation
        return spline_layer(*curves, scale=scale, base=part["base_weight"].T)

    keys = "spline_weight", "spline_scaler", "base_weight", "grid"
    return _network("efficient-kan", state, keys, layer)


def from_fastkan(state: State, base_activation: BaseActivation = nn.SiLU) -> KAN:
    """From a `FastKAN` or a `FastKANLayer`. Their state does not record the base activation."""

    def layer(part: State) -> nn.Module:
        centres, base = part["rbf.grid"], _within(part, "base_linear")
        coefficients = part["spline_linear.weight"].T.unflatten(0, (-1, len(centres)))
        basis, grid = RBF(len(centres)), centres.expand(len(coefficients), -1)
        if not (norm := _within(part, "layernorm")):
            weights = {"base": base["weight"].T, "bias": base["bias"]} if base else {}
            return kan_layer(basis, coefficients, base_activation, grid=grid, **weights)
        activation = instantiate(base_activation, None, None) or nn.Identity()
        straight = nn.Sequential(activation, _norm_or_linear(base)) if base else None
        curves = kan_layer(basis, coefficients, grid=grid)
        return NormalizedKANLinear(_norm_or_linear(norm), curves, straight)

    keys = ["spline_linear.weight", "rbf.grid"]
    keys += [f"{part}.{key}" for part in ("base_linear", "layernorm") for key in ("weight", "bias")]
    return _network("FastKAN", state, keys, layer)


def from_chebykan(state: State, order: Sequence[str] | None = None) -> KAN:
    """From a chain of `ChebyKANLayer`, `nn.LayerNorm` and `nn.Linear`.

    A state shows only the order in which they were registered. If `forward` calls them in another,
    list their names in `order`.
    """

    def layer(part: State) -> nn.Module:
        if "cheby_coeffs" not in part:
            return _norm_or_linear(part)
        return kan_layer(Chebyshev(part["cheby_coeffs"].shape[2] - 1), part["cheby_coeffs"].mT)

    network = _network(
        "ChebyKAN", state, ("cheby_coeffs", "arange", "weight", "bias"), layer, order
    )
    kinds = [isinstance(stage, nn.LayerNorm) for stage in network.layers]
    if order is None and (any(a and b for a, b in pairwise(kinds))):
        raise ValueError(
            "two norms follow one another, so the modules were not registered in the order in "
            "which they are called; pass order=[...] with their names"
        )
    return network


def _within(part: State, name: str) -> State:
    return {key: part[f"{name}.{key}"] for key in ("weight", "bias") if f"{name}.{key}" in part}


def _norm_or_linear(part: Mapping[str, Any]) -> nn.Module:
    weight, has_bias = part["weight"], part.get("bias") is not None
    if weight.ndim == 1 and not has_bias:
        raise ValueError(
            "a module with one weight for each feature and no bias could be an RMSNorm, a PReLU or "
            "a LayerNorm; import the layers one at a time, and rebuild the model around them"
        )
    kind = nn.LayerNorm if weight.ndim == 1 else nn.Linear
    module: nn.Module = filled(kind, *weight.shape[::-1], tensors=dict(part), bias=has_bias)
    return module


def _network(
    library: str,
    state: State,
    keys: Sequence[str],
    layer: Callable[[State], nn.Module],
    order: Sequence[str] | None = None,
) -> KAN:
    """`keys` are all that a layer may have, and the first is one that shows the library."""
    parts = _by_layer(library, state, keys)
    if order is not None and (unknown := set(order) - parts.keys()):
        raise ValueError(f"order names {sorted(unknown)}; the state has {list(parts)}")
    names = list(order or parts)
    stems = [name.rpartition(".") for name in names]
    if (
        order is None
        and len({stem for stem, *_ in stems}) == 1
        and all(n.isdecimal() for *_, n in stems)
    ):
        names.sort(key=len)  # a file may have sorted its keys as text, with 10 before 2
    try:
        layers = [layer(parts[name]) for name in names]
    except KeyError as error:
        raise ValueError(f"a layer of this {library} state lacks {error}") from error
    for (first, before), (second, after) in pairwise(zip(names, map(_widths, layers), strict=True)):
        if before[1] != after[0]:
            raise ValueError(
                f"{first!r} has {before[1]} outputs but {second!r} has {after[0]} inputs, so the "
                "layers are not a chain in the state's order; import each by itself, or, for "
                "ChebyKAN, pass order=[...]"
            )
    return KAN.from_layers(layers)


def _by_layer(library: str, state: State, keys: Sequence[str]) -> dict[str, dict[str, Tensor]]:
    if not isinstance(state, Mapping) or not all(isinstance(t, Tensor) for t in state.values()):
        raise TypeError(
            "expected a state dict of tensors, such as model.state_dict() or "
            "torch.load(path, weights_only=True); from a checkpoint, take that entry"
        )
    if not any(name.endswith(keys[0]) for name in state):
        raise ValueError(
            f"this is no {library} state: it has no {keys[0]!r} among {list(state)[:6]}"
        )
    parts: dict[str, dict[str, Tensor]] = {}
    for name, tensor in state.items():
        key = next((key for key in keys if f".{name}".endswith(f".{key}")), None)
        if key is None:
            raise ValueError(
                f"{name!r} belongs to no {library} layer; import the layers one at a time, and "
                "rebuild the model around them"
            )
        parts.setdefault(name.removesuffix(key).removesuffix("."), {})[key] = tensor.detach()
    return parts


def _widths(layer: Any) -> tuple[int, int]:
    if isinstance(layer, nn.LayerNorm):
        return len(layer.weight), len(layer.weight)
    layer = getattr(layer, "curves", layer)
    return layer.in_features, layer.out_features
