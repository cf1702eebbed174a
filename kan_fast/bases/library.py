"""The named functions that an edge can be fixed to."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kan_fast.arguments import check_choice, check_integer


class Function(NamedTuple):
    apply: Callable[[Any, Any], Any]  # takes the argument, and the module torch or sympy
    complexity: int  # how much more closely it must fit than a simpler function
    power: float | None = None  # if it is x to this power


def _power(exponent: float, complexity: int) -> Function:
    return Function(lambda x, _: x**exponent, complexity, exponent)


def _named(name: str, complexity: int) -> Function:
    return Function(lambda x, module: getattr(module, name)(x), complexity)


FUNCTIONS: dict[str, Function] = {
    "x": _power(1, 0),
    **{f"x^{n}": _power(n, min(n - 1, 4)) for n in (2, 3, 4, 5)},
    "1/x": _power(-1, 2),
    **{f"1/x^{n}": _power(-n, min(n + 1, 5)) for n in (2, 3, 4, 5)},
    "sqrt": _power(0.5, 2),
    "1/sqrt(x)": _power(-0.5, 3),
    "x^1.5": _power(1.5, 4),
    **{name: _named(name, 2) for name in ("exp", "log", "sin", "cos")},
    "tanh": _named("tanh", 3),
    "abs": Function(lambda x, _: abs(x), 3),
    "gaussian": Function(lambda x, module: module.exp(-(x**2)), 3),
    "tan": _named("tan", 4),
    "sgn": _named("sign", 4),
    **{f"arc{name}": _named(f"a{name}", 4) for name in ("sin", "cos", "tan", "sinh", "tanh")},
}
_ALIASES = {"x^0.5": "sqrt", "1/x^0.5": "1/sqrt(x)"}  # pykan has both
BUILT_IN = frozenset([*FUNCTIONS, *_ALIASES])


def known_name(name: str) -> str:
    check_choice("a function that add_symbolic has not added", name, (*FUNCTIONS, *_ALIASES))
    return _ALIASES.get(name, name)


def add_symbolic(
    name: str,
    function: Callable[[Tensor], Tensor],
    expression: Callable[[Any], Any],
    complexity: int = 3,
) -> None:
    """Add a function to the library, for this process.

    Args:
        function: elementwise and differentiable, in torch.
        expression: the same function of a sympy symbol.
        complexity: from 0 for `x` to 5 for `1/x^5`. A simpler function wins a close contest.
    """
    import sympy

    if not isinstance(name, str) or name in BUILT_IN:
        raise ValueError(f"name must be text that names no built-in function, not {name!r}")
    symbol, x = sympy.Symbol("x"), torch.linspace(-3.1, 3.3, 41, dtype=torch.float64, device="cpu")
    values = function(x.requires_grad_())
    if not isinstance(values, Tensor) or not values.requires_grad:
        raise ValueError(f"the torch function of {name!r} has no derivative; compose it of others")
    written = sympy.sympify(expression(symbol), strict=True)
    for point, value in zip(x.tolist(), values.tolist(), strict=True):
        other = written.evalf(subs={symbol: point})
        if other.is_Float and abs(other - value) > 1e-5 * (1 + abs(value)):
            raise ValueError(
                f"the two forms of {name!r} differ: at {point:.3g} torch gives {value:.6g} and "
                f"sympy {other:.6g}"
            )
    FUNCTIONS[name] = Function(
        lambda x, module: (function if module is torch else expression)(x),
        check_integer("complexity", complexity, 0),
    )
