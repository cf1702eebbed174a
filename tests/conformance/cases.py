"""Kernel calls that every back end must answer as the reference does in float64."""

from dataclasses import dataclass, field

import torch

from kan_fast.backends import reference
from kan_fast.backends.plan import Edges, Term, make_plan
from kan_fast.bases import RBF, Basis, BSpline, Chebyshev, Hermite, Jacobi, Rational, Wavelet
from kan_fast.ops.adjoint import partial

TOLERANCES = {torch.float64: 1e-11, torch.float32: 5e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}

PLAIN = (Term(0, 0),)
# u, u_x, u_y, u_xy and u_xx, from the input's channels in that order.
JET = (
    Term(0, 0),
    Term(1, 1, (1,)),
    Term(2, 1, (2,)),
    Term(3, 1, (3,)),
    Term(3, 2, (1, 2)),
    Term(4, 1, (4,)),
    Term(4, 2, (1, 1), 2.0),
)


def weighted(order):
    return (Term(0, order, (1,)),)


@dataclass
class Case:
    name: str
    rows: int = 37
    inputs: int = 3
    outputs: int = 5
    basis: Basis = field(default_factory=BSpline)
    terms: tuple = PLAIN
    activation: str = "silu"
    scaled: bool = True
    uneven: bool = False
    special: tuple = ()  # values written over the first rows of x

    def __str__(self):
        return self.name

    def plans(self):
        """The forward plan, the fused backward plan, and each half of that alone."""
        point_count = 1 + max((f for term in self.terms for f in term.factors), default=0)
        inputs = tuple(partial(self.terms, point) for point in range(point_count))
        start = self.basis.family, self.activation
        return {
            "outputs": make_plan(*start, outputs=self.terms),
            "both": make_plan(*start, inputs=inputs, weights=self.terms),
            "inputs": make_plan(*start, inputs=inputs),
            "weights": make_plan(*start, weights=self.terms),
        }

    def operands(self, dtype, device="cpu"):
        """Edges, points and cotangents. Some points lie past the grid, and some on its knots."""
        generator = torch.Generator().manual_seed(self.rows + self.inputs + self.outputs)

        def draw(*shape):
            return torch.randn(shape, generator=generator, dtype=torch.float64)

        ranges = torch.tensor([-1.0, 1.0]) + 0.1 * draw(self.inputs, 2)
        grid = self.basis.make_grid(ranges)
        if self.uneven:
            gaps = grid.diff() * (0.5 * draw(self.inputs, grid.shape[1] - 1)).exp()
            grid = torch.cat([grid[:, :1], grid[:, :1] + gaps.cumsum(1)], 1)
        grid = grid.to(torch.promote_types(dtype, torch.float32))

        plan = self.plans()["both"]
        points = [draw(self.rows, self.inputs) for _ in plan.inputs]
        on_knots = grid.T[[0, -1, grid.shape[1] // 2]][: self.rows // 4]
        points[0][self.rows - len(on_knots) :] = on_knots
        for row, value in enumerate(self.special):
            points[0][row, row % self.inputs] = value
        weights = (
            draw(self.inputs, self.basis.size, self.outputs),
            draw(self.inputs, self.outputs) if self.scaled and self.basis.linear else None,
            draw(self.inputs, self.outputs) if self.activation != "none" else None,
        )
        cotangents = [draw(self.rows, self.outputs) for _ in range(plan.channels)]
        return (
            Edges(grid.to(device), *convert(weights, dtype, device)),
            convert(points, dtype, device),
            convert(cotangents, dtype, device),
        )


def convert(tensors, dtype, device):
    return [None if tensor is None else tensor.to(device, dtype) for tensor in tensors]


def widened(edges, points, cotangents):
    edges, points, cotangents = (
        convert(group, torch.float64, "cpu") for group in (edges, points, cotangents)
    )
    return Edges(*edges), points, cotangents


def assert_matches(actual, expected, dtype, label):
    """Within the dtype's tolerance of the largest expected entry; not finite in the same places."""
    assert actual.shape == expected.shape, label
    assert actual.dtype == dtype, label
    actual, finite = actual.cpu().double(), expected.to(dtype).isfinite()
    assert torch.equal(actual.isfinite(), finite), label
    if finite.any():
        error = (actual - expected)[finite].abs().max()
        assert error <= TOLERANCES[dtype] * expected[finite].abs().max(), label


def check_run(backend, case, dtype, device="cpu"):
    edges, points, cotangents = case.operands(dtype, device)
    for job, plan in case.plans().items():
        operands = edges, points, [] if plan.outputs else cotangents
        actual, expected = backend.run(plan, *operands), reference.run(plan, *widened(*operands))
        assert len(actual) == len(expected), job
        for number, (result, wanted) in enumerate(zip(actual, expected, strict=True)):
            assert result.is_contiguous()
            assert_matches(result, wanted, dtype, f"{job}, result {number}")


def check_point_gradients(backend, case, dtype, device="cpu"):
    operands, plan = case.operands(dtype, device), case.plans()["weights"]
    count = sum(weight.numel() for weight in operands[0][1:] if weight is not None)
    actual = torch.full((case.rows, count + 3), torch.nan, dtype=dtype, device=device)
    expected = torch.full((case.rows, count + 3), torch.nan, dtype=torch.float64)
    backend.point_gradients(plan, *operands, actual[:, 2:-1])
    reference.point_gradients(plan, *widened(*operands), expected[:, 2:-1])
    assert_matches(actual, expected, dtype, "point gradients")


def check_hostile_rows(backend, case, dtype, device="cpu"):
    """Each row on its own scale: a NaN, infinite or huge input shows in its row and no other."""
    edges, points, cotangents = case.operands(dtype, device)
    plans = case.plans()
    (actual,) = backend.run(plans["outputs"], edges, points, [])
    (expected,) = reference.run(plans["outputs"], *widened(edges, points, []))
    for row in range(len(case.special)):
        assert_matches(actual[row], expected[row], dtype, f"row {row}")
    clean = slice(len(case.special), None)
    assert_matches(actual[clean], expected[clean], dtype, "clean rows")
    actual = backend.run(plans["both"], edges, points, cotangents)[0]
    expected = reference.run(plans["inputs"], *widened(edges, points, cotangents))[0]
    assert_matches(actual[clean], expected[clean], dtype, "clean rows' gradient")


DENSE = {
    "chebyshev": Chebyshev(4),
    "chebyshev-17": Chebyshev(17),
    "jacobi-unsquashed": Jacobi(3, 0.5, 1.5, squash=False),
    "hermite": Hermite(6),
    "rational": Rational(5, "jacobi"),
    "rbf": RBF(8),
}
WAVELETS = {kind: Wavelet(kind) for kind in ("mexican_hat", "morlet", "dog")}

CASES = [
    Case("one-of-each", 1, 1, 1),
    Case("empty", 0),
    Case("one-row", 1, 19, 70),
    Case("few-rows", 3, 35, 150, BSpline(9, 2), JET, uneven=True),
    Case("narrow", 301, 2, 1),
    Case("wide", 70, 21, 131),
    Case("tall", 1500, 5, 33, uneven=True),
    Case("no-scale", outputs=24, scaled=False),
    Case("no-base", outputs=40, activation="none"),
    Case("identity-base", activation="identity", terms=weighted(1)),
    Case("bare", scaled=False, activation="none"),
    Case("one-interval", basis=BSpline(1, 2)),
    Case("grid-40", 200, 3, 17, BSpline(40), uneven=True),
    Case("grid-1000", 200, 2, 3, BSpline(1000)),
    Case("grid-1000-uneven", 50, 2, 20, BSpline(1000), uneven=True),
    *(Case(f"degree-{k}", 45, 3, 3 + 9 * k, BSpline(6, k), uneven=k % 2) for k in range(1, 8)),
    *(Case(f"order-{d}", outputs=2 + 6 * d, terms=weighted(d), uneven=True) for d in range(6)),
    Case("jet", 150, 4, 3, BSpline(5, 5), JET),
    Case("jet-wide", 150, 18, 35, BSpline(7, 5), JET, uneven=True),
    *(Case(name, 50, 4, 37, basis) for name, basis in (DENSE | WAVELETS).items()),
    *(Case(f"{name}-jet", 40, 3, 2, basis, JET) for name, basis in (DENSE | WAVELETS).items()),
    *(
        Case(f"{name}-order-4", 5, 2, 20, basis, weighted(4), "none", False)
        for name, basis in (DENSE | WAVELETS).items()
    ),
]

HOSTILE = [
    Case(
        f"{name}-{activation}-{outputs}",
        outputs=outputs,
        basis=basis,
        activation=activation,
        special=(torch.nan, torch.inf, -torch.inf, 1e30, -1e30),
    )
    for name, basis in {
        "spline": BSpline(),
        "fine": BSpline(300),
        "chebyshev": Chebyshev(),
        "rbf": RBF(),
        "morlet": Wavelet("morlet"),
    }.items()
    for activation, outputs in (("silu", 20), ("none", 2))
]


def check_gram(add_gram, rows, columns):
    matrix = torch.randn(rows, columns, dtype=torch.float64)
    gram = torch.randn(columns, columns, dtype=torch.float64)
    expected = gram + matrix.T @ matrix
    add_gram(gram, matrix)
    torch.testing.assert_close(gram.tril(), expected.tril(), rtol=1e-12, atol=1e-11)
