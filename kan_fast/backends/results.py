"""The shapes of a plan's results."""

from torch import Tensor

from kan_fast.backends.plan import Edges, Plan


def allocate(plan: Plan, edges: Edges, x: Tensor) -> list[Tensor]:
    """Uninitialised tensors for the results of `Backend.run`, in their order."""
    shape = x.shape
    if plan.outputs:
        output_shape = (*shape[:-1], edges.coefficients.shape[2])
        return [x.new_empty(output_shape) for _ in range(plan.channels)]
    results = [x.new_empty(shape) for _ in plan.inputs]
    if plan.weights:
        results += [x.new_empty(weight.shape) for weight in edges[1:] if weight is not None]
    return results
