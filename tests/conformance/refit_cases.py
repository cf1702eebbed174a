"""Calls of the two refitting kernels that every back end must answer as the reference does."""

from dataclasses import dataclass

import torch

from kan_fast.backends import reference
from tests.conformance.cases import assert_matches, convert


@dataclass
class RefitCase:
    name: str
    count: int = 60
    inputs: int = 3
    outputs: int = 5
    grid_size: int = 5
    new_grid_size: int = 7
    degree: int = 3
    weighted: bool = True
    tied: bool = False
    shift: float = 0.0  # of the new knots from the old

    def __str__(self):
        return self.name

    def operands(self, dtype=torch.float64, device="cpu"):
        """The arguments of `spline_moments` after the degree: float64, with values that `dtype`
        can hold. Some points lie past either set of knots, and some on them."""
        generator = torch.Generator().manual_seed(self.count + self.inputs + self.outputs)

        def draw(*shape):
            return torch.randn((self.inputs, *shape), generator=generator, dtype=torch.float64)

        def uneven_knots(grid_size):
            knots = (0.4 * draw(grid_size + 2 * self.degree + 1)).exp().cumsum(1)
            return 4 * knots / knots[:, -1:] - 2 + 0.2 * draw(1)

        knots = uneven_knots(self.grid_size)
        new_knots = uneven_knots(self.new_grid_size) + self.shift
        points = 1.3 * draw(self.count)
        if self.tied:
            points = points.round()
        on_knots = torch.cat([knots[:, [0, 2, -1]], new_knots[:, [0, 2, -1]]], 1)
        points[:, : min(6, self.count // 4)] = on_knots[:, : self.count // 4]
        coefficients = draw(self.grid_size + self.degree, self.outputs)
        masses = draw(self.count).exp() if self.weighted else None
        operands = knots, coefficients, new_knots, points.sort().values, masses
        rounded = convert(operands, torch.promote_types(dtype, torch.float32), "cpu")
        return convert(rounded, torch.float64, device)


def check_moments(backend, case, dtype=torch.float64, device="cpu"):
    operands = case.operands(dtype, device)
    actual = backend.spline_moments(case.degree, *operands)
    expected = reference.spline_moments(case.degree, *case.operands(dtype))
    again = backend.spline_moments(case.degree, *operands)
    for label, result, wanted, repeat in zip(
        ("band", "right"), actual, expected, again, strict=True
    ):
        assert result.is_contiguous(), label
        assert_matches(result, wanted, torch.float64, label)
        assert torch.equal(result, repeat), label


def check_solve(backend, case, dtype=torch.float64, device="cpu"):
    """A well-conditioned system, but for the splines over no point, whose rows are zero."""
    band, right = reference.spline_moments(case.degree, *case.operands(dtype))
    band[..., 0] += 0.01 * band[..., 0].max() * (band[..., 0] > 0)
    operands = band.to(device, copy=True), right.to(device, copy=True)
    actual = backend.solve_banded(*operands)
    assert actual.is_contiguous()
    assert_matches(actual, reference.solve_banded(band, right), torch.float64, "solution")
    assert torch.equal(operands[0].cpu(), band)
    assert torch.equal(operands[1].cpu(), right)


def check_refit(backend, case, dtype=torch.float64, device="cpu"):
    check_moments(backend, case, dtype, device)
    check_solve(backend, case, dtype, device)


def check_disordered(backend, case, dtype=torch.float64, device="cpu"):
    """Points and knots that are out of order or not finite spoil only their own input."""
    knots, _, new_knots, points, _ = operands = case.operands(dtype)
    expected = reference.spline_moments(case.degree, *operands)
    special = points.new_tensor([torch.nan, torch.inf, -torch.inf, 1e300, -1e300])
    points[0], knots[1], new_knots[1] = points[0].flip(0), knots[1].flip(0), new_knots[1].roll(3)
    points[0, 3:53:10] = special
    new_knots[2, 2:7] = knots[2, 1:6] = special
    moments = backend.spline_moments(case.degree, *convert(operands, torch.float64, device))
    for result, wanted in zip(moments, expected, strict=True):
        assert_matches(result[3:], wanted[3:], torch.float64, "clean inputs")
    assert backend.solve_banded(*moments)[3:].isfinite().all()


REFIT_CASES = [
    RefitCase("one-of-each", 1, 1, 1, 1, 1, 1),
    RefitCase("no-points", 0),
    RefitCase("few-points", 3, new_grid_size=20, weighted=False),
    RefitCase("tall", 1100, 2, 1, weighted=False),
    RefitCase("wide", 40, 19, 70),
    RefitCase("ties", 150, tied=True, weighted=False),
    RefitCase("finer", 300, 2, 3, 3, 100),
    RefitCase("coarser", 300, 2, 3, 100, 3),
    RefitCase("half-apart", shift=2.0),
    RefitCase("apart", shift=-10.0),
    *(RefitCase(f"degree-{k}", 50, 2, 1 + 5 * k, 6, 9 - k, k, k % 2 == 0) for k in range(1, 8)),
]

DISORDERED = [RefitCase(f"disordered-{k}", inputs=5, degree=k) for k in (1, 3, 7)]
