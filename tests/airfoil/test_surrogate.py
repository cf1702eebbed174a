"""A surrogate of a few laminar flows: its physics, its refusals and its command."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import kan_fast
from kan_fast.airfoil import Case, features, losses, naca, read_table, train, training
from kan_fast.airfoil.conformal import map_of
from kan_fast.airfoil.laminar import run_laminar
from kan_fast.airfoil.network import FlowNetwork
from kan_fast.airfoil.pools import Pools
from kan_fast.cli import main

SECTION = naca(0.02, 0.4, 0.12)


@pytest.fixture(scope="module")
def cases():
    return [run_laminar(SECTION.cst(), 200, angle) for angle in (0, 3, 6, 4)]


@pytest.fixture(scope="module")
def surrogate(cases):
    measured = Case(SECTION.cst(), 1e6, 2, "tunnel", forces={"cl": 0.45})
    return train([*cases[:3], measured], steps=300, width=12, learning_rate=1e-2)


def test_a_new_angle_is_predicted(surrogate, cases):
    flow, case = surrogate(SECTION, 200, 4), cases[3]
    assert [flow.cl, flow.cd, flow.cm] == pytest.approx(list(case.forces.values()), abs=0.02)
    near = np.hypot(case.flow["x"] - 0.5, case.flow["y"]) < 2
    for name, values in flow.at(case.flow["x"][near], case.flow["y"][near])._asdict().items():
        assert np.mean((values - case.flow[name][near]) ** 2) < 2e-3


def test_the_wall_has_no_slip_and_its_loads_are_those_of_the_field(surrogate):
    flow = surrogate(SECTION, 200, 4)
    u, v, p = flow.at_places(features.WALL).T
    assert not np.any([u, v])
    np.testing.assert_allclose(2 * p, flow.cp, atol=1e-6)
    u, v, _ = flow.at_places(features.WALL + 1e-3).T
    slope = flow.section.at(features.WALL)[1]
    shear = ((u + 1j * v) / (1e-3 * slope)).imag * 2 / 200
    np.testing.assert_allclose(np.abs(shear), np.abs(flow.cf), rtol=0.03, atol=2e-3)
    assert np.isnan(flow.at(0.4, 0.02).u)


def test_the_residuals_are_those_of_finite_differences(surrogate, cases):
    pools, step = Pools(cases[3:]), 4e-3
    places = pools.inside.places[pools.inside.places[:, 0, 2] < 0]  # clear of the wall
    eddies = torch.tensor([0.01, 0.02, -0.03]).expand(len(places), 3)
    found = losses.equations(
        surrogate.network,
        places,
        pools.cases.expand(len(places), -1),
        torch.full([len(places)], 200.0),
        eddies,
    )
    x, y = places[:, 0, -2:].double().numpy().T
    keep, flow = np.hypot(x - 0.5, y) < 1.9, surrogate(SECTION, 200, 4)
    here, east, west, north, south = (
        np.array(flow.at(x[keep] + step * d.real, y[keep] + step * d.imag), float)
        for d in (0j, 1, -1, 1j, -1j)
    )
    by_x, by_y = (east - west) / (2 * step), (north - south) / (2 * step)
    momentum = (
        here[0] * by_x
        + here[1] * by_y
        - (1 / 200 + 0.01) * (east + west + north + south - 4 * here) / step**2
    )
    strain = by_y[0] + by_x[1]
    expected = [
        by_x[0] + by_y[1],
        momentum[0] + by_x[2] - 0.04 * by_x[0] + 0.03 * strain,
        momentum[1] + by_y[2] - 0.02 * strain + 0.06 * by_y[1],
    ]
    _, _, nearness, length = features.frame(places[keep, 0])
    scale = length.clamp(max=0.5) * (1 - 0.8 * nearness) / 2
    np.testing.assert_allclose((found[keep].detach() / scale[:, None]).T, expected, atol=0.015)


def test_momentum_counts_only_where_it_holds(cases):
    flow = cases[0].flow
    eddies = dict.fromkeys(["nut", "nut_x", "nut_y"], 0 * flow["x"])
    tables = {"mean flow": flow, "rans": flow | eddies}
    pools = Pools([cases[0], *(Case(SECTION.cst(), 1e6, 0, n, flow=t) for n, t in tables.items())])
    holds = pools.inside.values.isfinite().all(1)
    assert [bool(holds[pools.inside.owners == n].any()) for n in range(3)] == [True, False, True]


def test_potential_flow_is_the_start_and_has_its_lift():
    section = map_of(SECTION.cst())
    places = torch.from_numpy(features.of_places(section, 1e6, 5, features.WALL))
    pressure, _ = features.on_wall(places, torch.zeros(len(places), 3), torch.tensor(1e6))
    found = losses.coefficients(
        *features.wall_loads(places, pressure, 0 * pressure), 5 * np.pi / 180
    )
    assert [float(value) for value in found.values()] == pytest.approx(
        [-8 * np.pi * section.lead(5).imag, 0, -0.06], abs=0.003
    )


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ((SECTION, 1e4, 2), r"Re is 1e\+04.*laminar: Re from 200.*tunnel: Re from 1e\+06"),
        ((SECTION, 200, 9), "the angle is 9, outside 0 to 6"),
        ((SECTION, 200, np.nan), "the angle is nan"),
        ((naca(0.02, 0.4, 0.2), 200, 3), "the thickness at x"),
    ],
)
def test_a_query_outside_the_data_is_refused(surrogate, query, message):
    with pytest.raises(ValueError, match=message):
        surrogate(*query)


def test_each_head_has_a_map(surrogate):
    flow = surrogate(SECTION, 200, 4)
    np.testing.assert_allclose(flow.attention(features.WALL).sum(2), np.ones((96, 3)), atol=1e-6)
    assert sum("weight on" in axes.get_title() for axes in flow.plot_attention().axes) == 9
    assert (
        FlowNetwork("mlp", attention=False).attended(torch.zeros(1, 2, 18), torch.zeros(1, 17))[1]
        is None
    )


def test_a_users_table(tmp_path):
    rows = {
        "Reynolds": 3e5,
        "Angle": [2, 2, 2, 5],
        "x": [0.1, 0.5, 1.2, None],
        "y": [None, None, 0.1, None],
    }
    rows |= {
        "upper": [1, 0, None, None],
        "Cp": [-1, 0.1, None, None],
        "u": [None, None, 0.9, None],
        "CL": [0.4, None, None, 0.7],
    }
    pd.DataFrame(rows).to_csv(path := tmp_path / "mine.csv", sep=";", encoding="utf-8-sig")
    first, second = read_table(path, SECTION, "mine")
    assert (first.wall["cp"].tolist(), first.flow["u"].tolist()) == ([-1, 0.1], [0.9])
    assert (first.forces, second.forces, second.wall) == ({"cl": 0.4}, {"cl": 0.7}, {})
    assert train([first, second], steps=2, width=4)(SECTION, 3e5, 3).cl > 0
    for table, message in (
        ({**rows, "Cpp": 1}, "'Cpp' is none"),
        ({**rows, "upper": None}, "lacks its"),
    ):
        with pytest.raises(ValueError, match=message):
            read_table(pd.DataFrame(table), SECTION, "mine")


def test_a_table_from_a_spreadsheet_trains_by_itself(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = tmp_path / "polar.csv"
    table.write_text("Reynolds;angle;CL\r\n300000;-2,5;0,1\r\n300000;4;0,7\r\n", "utf-8-sig")
    assert [case.angle for case in read_table(table, SECTION, "mine")] == [-2.5, 4]
    np.savetxt("wing.dat", SECTION.points)
    assert main(["airfoil", "train", "--table", "polar.csv", "wing.dat", "--seconds", "0.2"]) == 0
    for text, message in (
        ("", "column names"),
        ("reynolds;angle\n300.000;2,5", "one kind"),
        ("reynolds;angle;cl\n300.000;2;1", "thousands"),
        ("Reynolds\tangle\tcl\n300,000\t2\t1", "thousands"),
    ):
        table.write_text(text)
        with pytest.raises(ValueError, match=message):
            read_table(table, SECTION, "mine")


def test_the_command(surrogate, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.savetxt("wing.dat", SECTION.points, header=r"$\bad{$ wing", comments="")
    kan_fast.save(surrogate, "airfoil.safetensors")
    assert main(["airfoil", "shape", "wing.dat"]) == 0
    assert main(["airfoil", "predict", "wing.dat", "--re", "200", "--angle", "4"]) == 0
    assert f"CL = {surrogate(SECTION, 200, 4).cl:.4f}" in capsys.readouterr().out
    assert (tmp_path / "wing-flow.png").exists()
    for arguments in (["predict", "wing.dat", "--re", "5e3", "--angle", "4"], ["train"]):
        with pytest.raises(SystemExit):
            main(["airfoil", *arguments])
    assert "trained ranges" in capsys.readouterr().err


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("header", ["reynolds,angle,cl", "reynolds,angle,cl,"])
def test_rows_may_end_in_empty_cells(header, separator, tmp_path):
    def read(*rows):
        (path := tmp_path / "t.csv").write_text("\n".join([header, *rows]).replace(",", separator))
        return [(c.reynolds, c.angle, c.forces) for c in read_table(path, SECTION, "mine")]

    assert read("300,4,1,", "300,6,2,,") == read("300,4,1", "300,6,2")
    assert read("300,4,1,") == [(300, 4, {"cl": 1})]
    with pytest.raises(ValueError, match=r"line 3 of .*t\.csv has 4 cells"):
        read("300,4,1,", "300,6,0,8")


def test_other_conventions_for_sides_and_sections_are_refused():
    for lower in (2, -1):
        wall = {"x": [0.1, 0.2], "upper": [1, lower], "cp": [-1, 0.3]}
        with pytest.raises(ValueError, match=f"0 on the lower, not {lower}"):
            Case(SECTION.cst(), 1e6, 4, "mine", wall)
    for digits in ((0, 0, 12), (2, 4, 12), (0.02, 4, 0.12)):
        with pytest.raises(ValueError, match=r"naca\(0.02, 0.4, 0.12\)"):
            naca(*digits)


@pytest.fixture
def table_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("wing.dat", SECTION.points)
    Path("polar.csv").write_text("reynolds,angle,cl\n1e6,4,0.65\n1e6,6,0.85\n")
    return ["airfoil", "train", "--table", "polar.csv", "wing.dat"]


def test_an_empty_data_folder_is_not_made_and_blocks_nothing(table_command, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        with pytest.raises(SystemExit):
            main(["airfoil", "data", "--sections", "1"])
    Path("airfoil-data").mkdir()
    assert main([*table_command, "--seconds", "0.01"]) == 0


@pytest.mark.parametrize(("steps", "status"), [(0, 130), (1, 1)])
def test_ctrl_c_leaves_an_earlier_surrogate(steps, status, table_command, monkeypatch, capsys):
    first = [losses.loss] * steps

    def interrupted(*arguments):
        if not first:
            raise KeyboardInterrupt
        return first.pop()(*arguments)

    monkeypatch.setattr(training, "loss", interrupted)
    (earlier := Path("airfoil.safetensors")).write_text("earlier")
    assert main(table_command) == status
    assert "Interrupted" in "".join(capsys.readouterr())
    assert earlier.read_text() == "earlier"
    assert Path("airfoil-interrupted-1.safetensors").exists() == bool(steps)
