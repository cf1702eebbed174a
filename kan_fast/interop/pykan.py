"""The checkpoints that pykan's `saveckpt` writes."""

import os
import pickle
from pathlib import Path
from typing import Any

import torch
import yaml
from torch import Tensor, nn

from kan_fast.interop.building import spline_layer
from kan_fast.interpret.surgery import set_edits
from kan_fast.layers.edits import Symbolic
from kan_fast.layers.linear import KANLinear
from kan_fast.layers.network import KAN
from kan_fast.layers.nodes import Products

# After `prune_input` the configuration holds the module in place of its name.
_BASES = {"silu": nn.SiLU, "SiLU": nn.SiLU, "identity": nn.Identity, "Identity": nn.Identity}


class _Loader(yaml.SafeLoader):
    """Reads a serialised Python object as the name of its class, and builds none."""


_Loader.add_multi_constructor("tag:yaml.org,2002:python/", lambda _, tag, __: tag.split(".")[-1])
_Loader.add_constructor("tag:yaml.org,2002:python/tuple", yaml.SafeLoader.construct_sequence)


def from_pykan(path_prefix: str | os.PathLike[str]) -> KAN:
    """From the files `<prefix>_config.yml` and `<prefix>_state`. It runs no code from them."""
    prefix = os.fspath(path_prefix).removesuffix("_config.yml")
    files = Path(f"{prefix}_config.yml"), Path(f"{prefix}_state")
    if missing := [str(file) for file in files if not file.is_file()]:
        raise FileNotFoundError(
            f"there is no {' or '.join(missing)}; give the path that saveckpt was given, such as "
            "'model/0.3' for model/0.3_state"
        )
    try:
        config = yaml.load(files[0].read_bytes(), _Loader)
        state = torch.load(files[1], "cpu", weights_only=True)
        stages = [_stage(config, state, number) for number in range(len(config["width"]) - 1)]
    except (
        yaml.YAMLError,
        pickle.UnpicklingError,
        EOFError,
        OSError,
        LookupError,
        RuntimeError,
        TypeError,
    ) as error:
        raise ValueError(
            f"{prefix} is not a whole pykan 0.2 checkpoint ({type(error).__name__}: {error})"
        ) from error
    products = {number: joint for number, (_, joint) in enumerate(stages) if joint is not None}
    return KAN.from_layers([layer for layer, _ in stages], products)


def _stage(
    config: dict[str, Any], state: dict[str, Tensor], number: int
) -> tuple[KANLinear, Products | None]:
    """The affine maps on pykan's nodes are folded into the layer, as far as products allow."""
    node_scale, node_bias = state[f"node_scale_{number}"], state[f"node_bias_{number}"]
    count, arity = min(config["width"][number + 1][1], len(node_scale)), config["mult_arity"]
    arities = [] if not count else [arity] * count if isinstance(arity, int) else arity[number + 1]
    sums = len(node_scale) - count
    joint = Products(sums, arities, node_bias[sums:].clone() if node_bias[sums:].any() else None)
    factor = torch.ones_like(state[f"subnode_scale_{number}"])
    factor[[group[0] for group in joint.groups()]] = node_scale
    gain, bias = factor * state[f"subnode_scale_{number}"], factor * state[f"subnode_bias_{number}"]
    bias[:sums] += node_bias[:sums]
    return _layer(config, state, number, gain, bias), joint if count else None


def _layer(
    config: dict[str, Any], state: dict[str, Tensor], number: int, gain: Tensor, bias: Tensor
) -> KANLinear:
    grid, coefficients, mask, base, scale = (
        state[f"act_fun.{number}.{name}"]
        for name in ("grid", "coef", "mask", "scale_base", "scale_sp")
    )
    if (name := config["base_fun_name"]) != "zero" and name not in _BASES:
        raise ValueError(f"the base function {name!r} is not silu, identity or zero")
    fixed = {}
    switches, constants = (state[f"symbolic_fun.{number}.{key}"] for key in ("mask", "affine"))
    for o, i in switches.nonzero().tolist() if config["symbolic_enabled"] else ():
        rate, shift, height, level = constants[o, i].tolist()
        function, share = (
            str(config[f"symbolic.funs_name.{number}"][o][i]),
            float(switches[o, i] * gain[o]),
        )
        if function == "anonymous":
            raise ValueError(
                f"edge {(number, i, o)} is fixed to a function that pykan did not save; name it "
                "with add_symbolic in both libraries, or unfix it, and save again"
            )
        if function == "0":
            bias[o] += share * level
        else:
            fixed[i, o] = Symbolic(function, rate, shift, share * height, share * level)
    weights = {"scale": scale * mask * gain, "bias": bias}
    weights |= {} if name == "zero" else {"base": base * mask * gain}
    layer = spline_layer(grid, coefficients.mT, _BASES.get(name), **weights)
    set_edits(layer, mask != 0, fixed)
    return layer
