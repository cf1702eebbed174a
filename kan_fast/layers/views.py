"""Views of a parameter on which `view.data = values` reaches the parameter."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

_DATA: Any = Tensor.data


def permuted(weight: Tensor, *axes: int) -> Tensor:
    view = weight.permute(axes)
    if torch.compiler.is_compiling() or type(weight) is not nn.Parameter:
        return view
    view = view.as_subclass(WeightView)
    view.writes_through = True
    return view


class WeightView(Tensor):
    """A plain view would take the values as its new storage, and leave the parameter as it was.

    Operations, copies and pickles give plain tensors. `detach` keeps the type, as `nn.Parameter`
    demands, but its result behaves as a plain tensor too.
    """

    __torch_function__ = nn.Parameter.__torch_function__
    writes_through = False

    @property
    def data(self) -> Any:
        return _DATA.__get__(self)

    @data.setter
    def data(self, values: Tensor) -> None:
        if not self.writes_through:
            _DATA.__set__(self, values)
        elif values.shape == self.shape:
            self.data.copy_(values.detach().clone())  # the two may overlap
        else:
            raise ValueError(
                f"expected weights of shape {tuple(self.shape)}, got {tuple(values.shape)}; to "
                "change a layer's size, use kan_fast.refine or kan_fast.prune"
            )

    def detach(self) -> Tensor:
        return super().detach().as_subclass(WeightView)

    def _plain(self) -> Tensor:
        if isinstance(self, nn.Parameter):
            return nn.Parameter(self.data, self.requires_grad)
        return super().detach().requires_grad_(self.requires_grad)

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return copy.deepcopy(self._plain(), memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._plain().__reduce_ex__(protocol)
