"""Shapes, against closed forms and shapely."""

import numpy as np
import pandas as pd
import pytest
import shapely
import torch

from kan_fast.pinn import Box, Condition, Disc, Integral, Polygon, Problem, solve
from kan_fast.pinn.quadrature import measure
from kan_fast.pinn.sampling import Sampler
from kan_fast.pinn.statement import terms_of
from kan_fast.pinn.terms import WEIGHT

CPU = torch.device("cpu")
SQUARE = Box(x=(-1, 1), y=(-1, 1))
LENS = 2 * np.pi / 3 - 3**0.5 / 2  # of two unit discs, each through the other's centre


def laplace(domain, *conditions):
    return Problem(domain, ["u"], lambda p: p.u_xx + p.u_yy, conditions)


def drawn(domain, region, count=400):
    """Points of the domain, and of the region."""
    terms = terms_of(laplace(domain, Condition(region, lambda p: p.u)), CPU)
    return [Sampler(0, (), CPU).draw(term, count) for term in terms]


def length(region):
    return sum(map(measure, region.parts))


@pytest.mark.parametrize(
    ("domain", "area", "perimeter"),
    [
        (Disc((3, -2), 2), 4 * np.pi, 4 * np.pi),
        (SQUARE - Disc((0, 0), 0.5), 4 - np.pi / 4, 8 + np.pi),
        (SQUARE - Disc((1, 1), 1), 4 - np.pi / 4, 6 + np.pi / 2),
        (SQUARE - Disc((0, 0), 1), 4 - np.pi, 8 + 2 * np.pi),  # tangent on every side
        (Disc() | Disc((1, 0)), 2 * np.pi - LENS, 8 * np.pi / 3),
        (Disc() & Disc((1, 0)), LENS, 4 * np.pi / 3),
        (SQUARE | Box(x=(1, 2), y=(0, 1)), 5, 10),
        (Polygon([(0, 0), (0, 3e-6), (4e-6, 0)]), 6e-12, 12e-6),
        (Polygon(shapely.box(0, 0, 3, 3) - shapely.box(1, 1, 2, 2)), 8, 16),
    ],
)
def test_areas_and_perimeters_are_exact(domain, area, perimeter):
    assert measure(domain.whole) == pytest.approx(area, rel=1e-9)
    assert length(domain.boundary) == pytest.approx(perimeter, rel=1e-9)


@pytest.mark.parametrize("seed", range(8))
def test_random_combinations_agree_with_shapely(seed):
    random = np.random.default_rng(seed)
    ours, theirs = SQUARE, shapely.box(-1, -1, 1, 1)
    for number in range(5):
        if number % 2:
            corners = random.uniform(-1.5, 1.5, (3, 2))
            pair = Polygon(corners), shapely.Polygon(corners)
        else:
            centre, radius = random.uniform(-1, 1, 2), random.uniform(0.2, 0.7)
            pair = Disc(centre, radius), shapely.Point(centre).buffer(radius, 512)
        is_cut = random.random() < 0.6
        ours, theirs = (
            (ours - pair[0], theirs - pair[1]) if is_cut else (ours | pair[0], theirs | pair[1])
        )
    assert measure(ours.whole) == pytest.approx(theirs.area, rel=1e-4)
    assert length(ours.boundary) == pytest.approx(theirs.length, rel=1e-4)
    inside, wall = drawn(ours, ours.boundary)
    assert shapely.contains_xy(theirs.buffer(1e-5), *inside.x.T.numpy()).all()
    normal = torch.stack([wall.given["normal.x"], wall.given["normal.y"]], 1)
    for step, expected in ((1e-4, 0), (-1e-4, 1)):
        within = shapely.contains_xy(theirs, *(wall.x + step * normal).T.numpy())
        assert within.mean() == pytest.approx(expected, abs=0.03)  # but for those at a corner


def test_a_holes_points_lie_on_its_circle_and_its_normals_point_into_it():
    domain = (SQUARE - Disc((0.2, 0), 0.5, name="hole")) * Box(t=(0, 1))
    _, wall = drawn(domain, domain.part("hole"))
    radial = wall.x[:, :2] - wall.x.new_tensor([0.2, 0])
    normal = torch.stack([wall.given["normal.x"], wall.given["normal.y"]], 1)
    torch.testing.assert_close(normal, -radial / 0.5, rtol=0, atol=1e-14)
    assert wall.x[:, 2].std() > 0.2


@pytest.mark.parametrize("direction", [1, -1])
def test_a_polygons_normals_on_both_sides_of_each_vertex(direction):
    vertices = np.array([0, 4, 4 + 3j, 2 + 1.5j, 3j])  # the fourth is re-entrant
    normals = np.array([-1j, 1, -0.6 + 0.8j, 0.6 + 0.8j, -1])  # of the side that leaves each
    (wall,) = Polygon([(z.real, z.imag) for z in vertices[::direction]]).boundary.parts
    breaks = torch.from_numpy(wall.breaks("x"))
    unit = torch.cat([breaks[:-1] + 1e-9, breaks[1:] - 1e-9])[:, None]
    z, found = torch.view_as_complex(wall.place(unit)[0]).numpy(), wall.normals(unit)
    nearest = np.abs(z[:, None] - vertices).argmin(1)
    heading = (z - vertices[nearest]) / (np.roll(vertices, -1) - vertices)[nearest]
    sides = (nearest - (np.abs(np.angle(heading)) > 1e-3)) % 5
    assert len(set(zip(nearest, sides, strict=True))) == 10
    np.testing.assert_allclose(found["x"] + 1j * found["y"], normals[sides], atol=1e-12)


CYLINDER = Disc() * Box(z=(0, 1))


@pytest.mark.parametrize(
    ("region", "size"),
    [
        (SQUARE.at(x=(-1, 0.5)) | SQUARE.at(x=(-0.5, 1)), 4),
        (SQUARE.at(x=(-0.5, 0.5)) | SQUARE.at(y=(-0.5, 0.5)) | SQUARE.at(x=(0, 0.2)), 3),
        (SQUARE.at(x=1, y=(0, 1)) | SQUARE.boundary, 8),
        (Disc().at(x=(0, 1)) | Disc().at(y=(0, 1)), 0.75 * np.pi),
        (CYLINDER.at(x=(0, 1)) | CYLINDER.at(z=(0, 0.5)), 0.75 * np.pi),
        (CYLINDER.at(x=0, z=(0, 0.6)) | CYLINDER.at(x=0, z=(0.4, 1)), 2),
    ],
    ids=str,
)
def test_an_integral_counts_an_overlap_once(region, size):
    _, term = terms_of(laplace(region.domain, Integral(region, lambda p: p.u)), CPU)
    assert Sampler(0, (), CPU).draw(term, 400).given[WEIGHT].sum() == pytest.approx(size, rel=1e-6)


def test_contains_takes_a_filtered_series_and_a_reversed_array():
    x = pd.Series([0.1, 0.2, 2.0])[1:]
    assert Disc().contains(x=x, y=np.array([0.0, 0.5])[::-1]).tolist() == [True, False]


def test_named_sides_and_what_is_left():
    triangle = Polygon([(0, 0), (4, 0), (0, 3)], name=["floor", "slope", "wall"])
    domain = triangle - Disc((0, 0), 1, name="notch")
    lengths = [length(domain.part(name)) for name in ("floor", "slope", "wall", "notch")]
    assert lengths == pytest.approx([3, 5, 2, np.pi / 2])
    assert length(domain.boundary - domain.part("slope")) == pytest.approx(5 + np.pi / 2)
    assert length(domain.at(y=0)) == pytest.approx(3)


def test_points_crowd_toward_a_reentrant_corner():
    domain = SQUARE - Box(x=(0, 1), y=(-1, 0))
    inside, _ = drawn(domain, domain.boundary, 20_000)
    even_share = 0.75 * np.pi * 0.1**2 / 3
    assert (inside.x.norm(dim=1) < 0.1).double().mean() > 1.5 * even_share


def test_a_flux_into_an_annulus():
    domain = Disc((0, 0), 2, name="rim") - Disc((0, 0), 1, name="bore")
    flux = Condition(domain.part("bore"), lambda p: p.u_x * p.normal.x + p.u_y * p.normal.y - 1)
    problem = laplace(domain, flux, Condition(domain.part("rim"), lambda p: p.u))
    solution, r = solve(problem, tolerance=1e-3, steps=200), torch.linspace(1, 2, 9).double()
    assert solution.converged
    torch.testing.assert_close(solution(x=0.6 * r, y=0.8 * r).u, (2 / r).log(), rtol=0, atol=3e-3)
    with pytest.raises(ValueError, match="outside the domain"):
        solution(x=0, y=0)
    colours = solution.plot().axes[0].collections[0].get_array()
    assert np.ma.count(colours) / colours.size == pytest.approx(3 * np.pi / 16, abs=0.01)


def test_a_well_in_a_field_of_300_radii():
    domain = Disc((0, 0), 30, name="far") - Disc((0, 0), 0.1, name="well")
    walls = [
        Condition(domain.part("far"), lambda p: p.u - 30),
        Condition(domain.part("well"), lambda p: p.u - 20),
    ]
    solution, r = (
        solve(laplace(domain, *walls), tolerance=1e-3, steps=200),
        np.geomspace(0.1, 30, 9),
    )
    np.testing.assert_allclose(solution(x=0.6 * r, y=0.8 * r).u, np.linspace(20, 30, 9), atol=0.03)


def test_heat_in_a_disc_decays_as_bessel_says():
    domain, root = Disc() * Box(t=(0, 0.2)), 2.404825557695773

    def mode(x, y):
        return torch.special.bessel_j0(root * torch.hypot(x, y))

    conditions = [
        Condition(domain.initial, lambda p: p.u - mode(p.x, p.y)),
        Condition(domain.boundary, lambda p: p.u),
    ]
    problem = Problem(domain, ["u"], lambda p: p.u_t - p.u_xx - p.u_yy, conditions)
    found = solve(problem, tolerance=5e-3, steps=200)(x=torch.linspace(0, 0.9, 5), y=0.3, t=0.2)
    expected = mode(found.x, found.y) * np.exp(-0.2 * root**2)
    torch.testing.assert_close(found.u, expected, rtol=0, atol=5e-3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Disc() - Disc((0, 0), 2), "is empty"),
        (lambda: Disc() & Disc((5, 0)), "is empty"),
        (lambda: Disc((0, 0), 0), "radius"),
        (lambda: Polygon([(0, 0), (1, 1), (1, 0), (0, 1)]), "no sides cross"),
        (lambda: Polygon([(0, 0), (1, 1), (2, 2)]), "some area"),
        (lambda: Polygon([(0, 0), (1, np.nan), (2, 0)]), "finite vertices"),
        (lambda: Polygon(np.random.default_rng(0).random((10**5, 2))), "the limit is"),
        (lambda: Disc(name="rim").part("rin"), "'rin'.*rim"),
        (lambda: (Disc() - Disc((0, 0), 0.5)).at(x=0, y=0), "holds no point"),
        (lambda: laplace(Disc(), Condition(Disc((5, 0)).boundary, abs)), "off the domain"),
        (lambda: Disc() * Box(x=(0, 1)), "both sides have x"),
        (lambda: Disc() - Disc(coordinates=("r", "z")), "one plane"),
    ],
)
def test_bad_shapes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
