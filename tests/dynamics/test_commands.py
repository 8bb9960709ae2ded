"""`rnnstab fixed-points` and `rnnstab sweep`, with their files and plots."""

import csv
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from equilibria import planted

import rnnstab as rs
from rnnstab.cli import main
from rnnstab.report.text.points import census

TWO = rs.Elman(np.diag([2.0, 0.5]), np.eye(2))


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    TWO.save("two.npz")

    def run(line, status=0):
        assert main(line.split()) == status
        printed = capsys.readouterr()
        return printed.err if status else printed.out

    return run


def rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def test_fixed_points_as_text_and_files(run):
    text = run("fixed-points two.npz --csv p.csv --plot p.svg --basins b.png")
    assert "3 fixed points" in text
    assert "2 attractors, 1 saddle" in text
    assert "no others" in text
    assert [float(row["h[0]"]) for row in rows("p.csv")] == pytest.approx([-0.957504, 0, 0.957504])
    assert Path("b.png").read_bytes().startswith(b"\x89PNG")
    assert "<svg" in Path("p.svg").read_text()


@pytest.mark.parametrize(
    "source", ["--starts 5", "--starts x.npy", "--starts x.csv", "--data x.csv"]
)
def test_fixed_points_as_json(run, source):
    np.save("x.npy", np.ones((2, 3, 2)))
    Path("x.csv").write_text("a,b\n0.5,0.1\n-0.3,0.2\n")
    record = json.loads(run(f"fixed-points two.npz --input 1,0 --json {source}"))
    (point,) = record["points"]
    assert (record["complete"], point["kind"], point["share"]) == (True, "attractor", 1)
    assert point["state"][0] == pytest.approx(np.tanh(2 * point["state"][0] + 1), abs=1e-14)


def test_sweep_as_text_and_files(run):
    text = run("sweep two.npz --channel 0 --count 5 --jobs 1 --csv s.csv --plot s.pdf")
    assert "-0.5 to 0.5  unstable  2 attractors, 1 saddle" in text
    assert [row["input_0"] for row in rows("s.csv")] == [
        "-1.0",
        *np.repeat(["-0.5", "0.0", "0.5"], 3),
        "1.0",
    ]
    assert Path("s.pdf").read_bytes().startswith(b"%PDF")


def test_sweep_as_json(run):
    lines = run("sweep two.npz --over slope --values 0.4,1 --jobs 1 --json").splitlines()
    assert [json.loads(line)["status"] for line in lines] == ["stable", "unstable"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fixed-points none.npz", "none.npz"),
        ("fixed-points two.npz --input 1", "2 inputs"),
        ("fixed-points two.npz --starts 1,000", "count"),
        ("fixed-points two.npz --starts none.npy", "none.npy"),
        ("fixed-points two.npz --data one.csv", "1 column"),
        ("fixed-points two.npz --plot p.txt", ".png"),
        ("fixed-points two.npz --csv two.npz", "also uses"),
        ("sweep two.npz --over leak", "Choose from"),
        ("sweep two.npz --over input", "which input"),
        ("sweep two.npz --values 0:1:5", "--count"),
        ("sweep two.npz --values 0:inf", "finite"),
        ("sweep two.npz --values 1,2 --count 3", "range"),
        ("sweep two.npz --count 99999999999", "limit"),
    ],
)
def test_bad_input_is_one_line(run, line, message):
    Path("one.csv").write_text("u\n0.5\n-0.2\n")
    error = run(line, 2)
    assert message in error
    assert error.count("\n") == 1


def test_the_basin_picture_splits_at_the_saddle():
    (axes,) = rs.plot_basins(rs.fixed_points(TWO), resolution=10).axes
    image = np.asarray(axes.images[0].get_array())
    assert (image[:, :5] == image[0, 0]).all()
    assert (image[:, 5:] == image[0, -1]).all()
    assert (image[0, 0] != image[0, -1]).any()


def test_the_diagram_shows_the_equilibria():
    result = rs.sweep(rs.Elman([[1.0]]), "scale", [0.5, 2], jobs=1)
    shown = {line.get_label(): line.get_xydata() for line in rs.plot_sweep(result).axes[0].lines}
    np.testing.assert_allclose(
        shown["attractor"], [[0.5, 0], [2, -0.957504], [2, 0.957504]], atol=1e-6
    )
    np.testing.assert_allclose(shown["repeller"], [[2, 0]], atol=1e-9)


@pytest.mark.parametrize(
    "net",
    [
        rs.Elman([[2.0]]),
        rs.Elman(planted(3, 9)),
        rs.Elman([[1.2, -1], [1, 1.2]]),
        rs.Elman(2 * np.eye(4), b=1, activation="relu"),
        rs.Elman(np.diag([1.0, 0.5, 0.2]), activation="hard_tanh"),
        rs.Elman(np.diag([2.0, 0.5]), activation="relu"),
    ],
    ids=["one unit", "cube", "cycle", "none", "line", "kink"],
)
def test_every_landscape_is_drawn_and_described(run, net):
    net.save("net.npz")
    found = rs.fixed_points(net, starts=32)
    assert census(Counter(found.kinds)) in run("fixed-points net.npz --starts 32").lower()
    for figure in (rs.plot_fixed_points(found), rs.plot_basins(found, resolution=4)):
        labels = {text.get_text() for legend in figure.legends for text in legend.get_texts()}
        assert labels >= set(found.kinds)
