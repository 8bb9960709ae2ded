"""No command loses a file that it did not write."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import rnnstab as rs

SWEEP = "sweep m.npz --values 0.5,1 --jobs 1"
MARKED = [
    "check m.npz --report x.html",
    "check m.npz --save-proof x.npz",
    "check m.npz --save-rest-state x.json",
    "check m.npz --save-rest-state x.npz",
    "fixed-points m.npz --csv x.csv",
    "fixed-points m.npz --csv x.tsv",
    "fixed-points m.npz --plot x.svg",
    "fixed-points m.npz --plot x.pdf",
    "fixed-points m.npz --basins x.png",
    f"{SWEEP} --csv x.csv",
    f"{SWEEP} --plot x.svg",
]
UNMARKED = ["check m.npz --save-rest-state x.npy", "stabilize m.npz -o x.npz"]


@pytest.fixture
def run(rnnstab):
    rs.Elman([[0.5]], [[1.0]], b=0.1).save("m.npz")
    return lambda line: rnnstab(*line.split())


def contents():
    return {path: path.read_bytes() for path in Path().iterdir()}


def assert_refused(run, line, cause):
    before, outcome = contents(), run(line)
    assert (outcome.status, outcome.out, contents()) == (2, "", before)
    assert cause in outcome.err


@pytest.mark.parametrize("line", MARKED + UNMARKED)
def test_only_an_earlier_output_is_replaced_unasked(run, line):
    target = Path(line.split()[-1])
    shutil.copy("m.npz", target)
    assert_refused(run, line, "--overwrite")
    assert run(f"{line} --overwrite").status == 0
    if line in MARKED:
        assert run(line).status == 0
    else:
        assert_refused(run, line, "--overwrite")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("check m.npz --save-proof x.npz", "check m.npz --save-rest-state x.npz"),
        ("check m.npz --save-rest-state x.npz", "stabilize m.npz -o y.npz --save-proof x.npz"),
        ("fixed-points m.npz --csv x.csv", f"{SWEEP} --csv x.csv"),
        ("fixed-points m.npz --csv x.csv", "check m.npz --save-trigger x.csv"),
    ],
)
def test_an_output_of_another_kind_is_kept(run, first, second):
    assert run(first).status == 0
    assert_refused(run, second, "--overwrite")


def test_files_of_the_same_format_are_not_taken_for_ours(run):
    from matplotlib.figure import Figure

    Figure().savefig("x.svg")
    Path("x.html").write_text("<!doctype html>\n<title>Stability of bridges</title>")
    Path("x.json").write_text('{"version": 1, "state": [0]}')
    Path("x.csv").write_text("point,kind\n1,2\n")
    for line in MARKED:
        if Path(line.split()[-1]).exists():
            assert_refused(run, line, "--overwrite")


def test_a_shell_pattern_after_an_option_loses_and_skips_no_model(run):
    for name in ("a.npz", "b.npz"):
        shutil.copy("m.npz", name)
    assert_refused(run, "check --save-proof a.npz b.npz m.npz", "a.npz")
    assert_refused(run, "check --report a.npz b.npz m.npz --overwrite", ".html")


def test_numbered_outputs_are_checked_before_the_first_is_written(run):
    for name in ("a.npz", "p-2-m.npz"):
        shutil.copy("m.npz", name)
    assert_refused(run, "check a.npz m.npz --save-proof p.npz", "p-2-m.npz")


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_an_input_is_kept_under_any_name(run, link):
    link("m.npz", "alias.npz")
    assert_refused(run, "check m.npz --save-proof alias.npz --overwrite", "also uses it")


def test_external_weights_are_kept_even_with_overwrite(run):
    import onnx
    from onnx import helper, numpy_helper

    weights = [numpy_helper.from_array(np.full((1, 1, 1), 0.5, "f"), name) for name in "WR"]
    x, y = (helper.make_tensor_value_info(name, 1, None) for name in "XY")
    node = helper.make_node("RNN", ["X", "W", "R"], ["Y"], hidden_size=1)
    model = helper.make_model(helper.make_graph([node], "rnn", [x], [y], weights))
    onnx.save(model, "m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    for command in ("check m.onnx", "stabilize m.onnx -o new.onnx"):
        assert_refused(run, f"{command} --save-proof w.bin --overwrite", "weights of m.onnx")


@pytest.mark.parametrize(
    "line",
    [
        "check m.npz --save-trigger x.xlsx",
        "check m.npz --report x.pdf",
        "fixed-points m.npz --csv x.xlsx",
    ],
)
def test_a_suffix_of_another_format_is_refused(run, line):
    assert_refused(run, line, "Cannot write")


def test_an_empty_file_holds_nothing_to_lose(run):
    Path("x.npy").touch()
    assert run("check m.npz --save-rest-state x.npy").status == 0
    assert np.load("x.npy").shape == (1,)


@pytest.mark.skipif(sys.platform == "win32", reason="SIGTERM cannot be caught")
def test_sigterm_while_writing_leaves_no_draft(run):
    script = (
        "import os, signal, rnnstab.cli\n"
        "os.fsync = lambda _: signal.raise_signal(signal.SIGTERM)\n"
        "rnnstab.cli.main()"
    )
    done = subprocess.run([sys.executable, "-c", script, "check", "m.npz", "--save-proof", "p.npz"])
    assert (done.returncode, os.listdir()) == (143, ["m.npz"])


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.wav"])
def test_a_trigger_is_marked_and_plays_back(run, name):
    rs.Elman([[2.0]], [[1.0, 0.5]], b=0.1, sample_rate=8000).save("m.npz")
    for _ in range(2):
        assert run(f"check m.npz --save-trigger {name}").status == 1
    assert "under your data" in run(f"check m.npz --data {name}").words
    if name == "t.csv":
        assert np.loadtxt(name, delimiter=",").shape[1] == 2


@pytest.mark.parametrize("line", ["check m.npz --save-proof x.npz", "stabilize m.npz -o x.npz"])
def test_a_full_disk_is_called_that(run, line, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    outcome = run(line)
    assert (outcome.status, os.listdir()) == (2, ["m.npz"])
    assert "No space left" in outcome.err
    assert "damaged" not in outcome.err
