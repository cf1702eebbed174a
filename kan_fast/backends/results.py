"""The shapes of a plan's results."""

from torch import Tensor

from kan_fast.backends.plan import Edges, Plan


def allocate(plan: Plan, edges: Edges, x: Tensor) -> list[Tensor]:
    """Uninitialised tensors for the results of `Backend.run`, in their order."""
    if plan.outputs:
        shapes = [(*x.shape[:-1], edges.coefficients.shape[2])] * plan.channels
    else:
        shapes = [x.shape] * len(plan.inputs)
        for weight in edges[1:] if plan.weights else ():
            if weight is not None:
                shapes.append(weight.shape)
    return [x.new_empty(*shape) for shape in shapes]  # unpacked, torch parses it twice as fast
