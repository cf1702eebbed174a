"""How modules are saved: constructor arguments, their own tensors, and their children."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor, nn

from kan_fast.storage.structure import attributes, register

Tensors = dict[str, Tensor]


def register_module(
    kind: type[nn.Module],
    name: str,
    arguments: Callable[[Any], Mapping[str, Any]] = lambda _: {},
    construct: Callable[..., nn.Module] | None = None,
) -> None:
    """Let a class of module be saved under a name.

    Loading calls `kind(**arguments(module))`, or else `construct(its own tensors, **arguments)`.
    The saved tensors and children then replace those of the result.
    """

    def parts(module: nn.Module) -> dict[str, Any]:
        return {
            "arguments": dict(arguments(module)),
            "tensors": _own_tensors(module),
            "children": {key: child for key, child in module._modules.items() if child is not None},
            "training": module.training,
        }

    def build(arguments: Any, tensors: Tensors, children: Any, training: bool) -> nn.Module:
        if not all(tensor.numel() for tensor in tensors.values()):
            raise ValueError(f"a {name} has an empty tensor")
        module = kind(**arguments) if construct is None else construct(tensors, **arguments)
        shapes = [
            {k: tuple(t.shape) for k, t in each.items()} for each in (_own_tensors(module), tensors)
        ]
        if shapes[0] != shapes[1]:
            raise ValueError(f"a {name} should have the tensors {shapes[0]}, but has {shapes[1]}")
        for key, tensor in tensors.items():
            setattr(module, key, tensor)
        for key in module._modules.keys() - children.keys():
            setattr(module, key, None)
        for key, child in children.items():
            if vars(module).get(key, False) is None:
                delattr(module, key)
            module.add_module(key, child)
        module.training = bool(training)
        return module

    register(kind, name, parts, build)


def register_shell(kind: type[nn.Module], name: str, settings: Sequence[str]) -> None:
    """For a class that holds only tensors, children and these attributes."""

    def construct(tensors: Tensors, **arguments: Any) -> nn.Module:
        module = kind.__new__(kind)
        nn.Module.__init__(module)
        vars(module).update({key: arguments[key] for key in settings})
        for key, tensor in tensors.items():
            is_trained = isinstance(tensor, nn.Parameter)
            (module.register_parameter if is_trained else module.register_buffer)(key, tensor)  # type: ignore[arg-type]
        return module

    register_module(kind, name, attributes(*settings), construct)


def _own_tensors(module: nn.Module) -> Tensors:
    return {k: t for k, t in (module._parameters | module._buffers).items() if t is not None}
