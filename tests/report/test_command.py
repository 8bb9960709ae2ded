import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import zoo

import rnnstab as rs
from rnnstab.cli import batch, options
from rnnstab.phrases import at_least, at_most

COMMAND = [sys.executable, "-m", "rnnstab"]
NO_TIME = ("--time-limit", "1e-9")


def records(outcome):
    return [json.loads(line) for line in outcome.out.splitlines()]


def hard_network(path):
    """Too large to decide at once."""
    zoo.network("lstm", units=200, inputs=1, scale=1.5).save(path)
    return path


def test_the_report_leads_with_the_verdict_offset_and_warmup(rnnstab, lowpass):
    outcome = rnnstab("check", lowpass)
    assert (outcome.status, outcome.err) == (0, "")
    order = ["STABLE for inputs in [-1, 1]", "DC offset", "Warm-up", "Evidence", "What next"]
    places = [outcome.words.index(words) for words in order]
    assert places == sorted(places)


@pytest.mark.parametrize(("example", "status"), [("lowpass", 0), ("latch", 1)])
def test_a_saved_proof_holds_only_unaltered_and_for_its_own_weights(example, status, rnnstab, root):
    model = root / "examples" / f"{example}.npz"
    assert rnnstab("check", model, "--save-proof", "proof.npz").status == status
    (accepted,) = records(rnnstab("verify", model, "proof.npz", "--json"))
    assert (accepted["accepted"], accepted["status"]) == (True, ["stable", "unstable"][status])
    assert rnnstab("verify", model, "proof.npz").status == 0

    net = rs.load(model)
    net.replace(W=np.nextafter(net.W, 9)).save("other.npz")
    arrays = dict(np.load("proof.npz"))
    np.savez("altered.npz", **{**arrays, "array0": arrays["array0"] + 1})
    for files in (("other.npz", "proof.npz"), (model, "altered.npz"), (model, model)):
        rejected = rnnstab("verify", *files)
        assert (rejected.status, rejected.out) == (2, "")
        assert "rejected" in rejected.err


def test_what_was_saved_is_not_suggested_again(rnnstab, latch):
    files = {"--save-proof": "p.npz", "--save-rest-state": "r.json", "--save-trigger": "t.wav"}
    assert all(option in rnnstab("check", latch).words for option in files)
    outcome = rnnstab("check", latch, *(word for pair in files.items() for word in pair))
    assert "--save" not in outcome.out
    assert sorted(map(str, Path().iterdir())) == sorted(files.values())


def test_undecided_exits_3_and_saves_no_proof(rnnstab):
    outcome = rnnstab("check", hard_network("hard.npz"), *NO_TIME, "--save-proof", "proof.npz")
    assert outcome.status == 3
    assert "No proof was found" in outcome.out
    assert not Path("proof.npz").exists()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("check nan.npz --activation tanh", "NaN"),
        ("check inf.npz --activation tanh", "infinite"),
        ("check oblong.npz --activation tanh", "square"),
        ("check empty.npz", "empty"),
        ("check cut.npz", "cut off"),
        ("check missing.npz", "missing.npz"),
        ("check two.npz --input 0", "2 inputs"),
        ("check two.npz --input 0,0,0", "2 inputs"),
        ("check two.npz --input 0,x", "'x' is not a number"),
        ("check two.npz --input 0,inf", "finite"),
        ("check two.npz --rest-input 0", "--rest-input"),
        ("check two.npz --input-range=1:-1", "reversed"),
        ("check two.npz --input-range=-1,1", "LOW:HIGH"),
        ("check two.npz --input-range=0:1,0:1,0:1", "3 ranges"),
        ("check two.npz --input 0,0 --input-range=0:1", "not both"),
        ("check two.npz --time-limit 0", "positive"),
        ("check two.npz --time-limit soon", "--time-limit"),
        ("check two.npz --data gap.csv", "gap at sample 2"),
        ("check two.npz --columns a", "--data"),
        ("check two.npz --data gap.csv --columns b", "--input-range=-1:1,0.5"),
        ("check two.npz --save-proof two.npz", "also uses it"),
        ("check two.npz --save-proof a.npz --save-rest-state a.npz", "also uses it"),
        ("check two.npz --report nowhere/page.html", "folder does not exist"),
        ("check two.npz --save-rest-state rest.txt", ".json"),
        ("check two.npz --save-trigger click.wav", "--sample-rate"),
        ("check two.npz --colour", "--colour"),
        ("check", "MODEL"),
        ("verify two.npz", "PROOF"),
        ("verify two.npz missing.npz", "missing.npz"),
        ("chek two.npz", "chek"),
    ],
)
def test_bad_input_is_one_line_and_exit_2(words, cause, rnnstab):
    zoo.network("gru").save("two.npz")
    for name, W in (("nan", [[np.nan]]), ("inf", [[np.inf]]), ("oblong", np.ones((2, 3)))):
        np.savez(f"{name}.npz", W=W)
    Path("empty.npz").touch()
    Path("cut.npz").write_bytes(Path("two.npz").read_bytes()[:900])
    Path("gap.csv").write_text("a,b\n0.1,0.5\n,0.2\n0.3,0.1\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    outcome = rnnstab(*words.split())
    assert (outcome.status, outcome.out, outcome.err.count("\n")) == (2, "", 1)
    assert cause in outcome.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize(
    "text", ["-1,0.5", "-1, .5", "−1;0.5", "[-1, 5e-1]", " -1 0.5 ", "-1,0.5,"]
)
def test_inputs_as_people_type_them(text):
    assert options.parse_input(text, 2) == [-1, 0.5]


def test_a_range_may_hold_channels_constant_or_be_unbounded():
    box = options.parse_range("-inf : 1, 0.5", 2)
    assert (box.low.tolist(), box.high.tolist()) == ([-np.inf, 0.5], [1, 0.5])


def test_printed_bounds_are_rounded_outwards():
    assert [at_most(x) for x in (0.12341, 0.5, 0.99999912)] == ["0.1235", "0.5", "0.99999912"]
    assert [at_least(x) for x in (0.0199, 99.99, 1.001299)] == ["0.019", "99", "1.0012"]


@pytest.mark.parametrize("fault", [ZeroDivisionError, EOFError, OSError, MemoryError])
@pytest.mark.parametrize("place", ["check", "open_subjects", "text"])
def test_a_crash_never_looks_like_a_verdict(fault, place, rnnstab, lowpass, monkeypatch):
    def fail(*arguments, **keywords):
        raise fault

    monkeypatch.setattr(batch, place, fail)
    outcome = rnnstab("check", lowpass)
    assert outcome.status == 70
    assert fault.__name__ in outcome.err


def test_one_failing_file_loses_nothing(rnnstab, lowpass, latch):
    words = "--json", "--jobs", 2, "--save-proof", "proof.npz"
    outcome = rnnstab("check", lowpass, "missing.pt", latch, *words)
    found = records(outcome)
    assert outcome.status == 2
    assert [record["status"] for record in found] == ["stable", "error", "unstable"]
    assert found[2]["saved"] == {"proof": "proof-3-latch.npz"}
    assert rnnstab("verify", latch, "proof-3-latch.npz").status == 0


def test_unstable_wins_over_undecided_and_that_over_stable(rnnstab, lowpass, latch, monkeypatch):
    hard = hard_network("hard.npz")
    monkeypatch.setattr(
        batch,
        "check",
        lambda net, **_: rs.check(net, time_limit=5 if net.state_size < 99 else 1e-9),
    )
    assert rnnstab("check", lowpass, hard, "--jobs", 1).status == 3
    assert rnnstab("check", hard, latch, "--jobs", 1).status == 1


def test_each_block_has_its_own_line_and_its_proof_finds_it(rnnstab):
    import torch

    torch.manual_seed(0)
    weights = torch.nn.ModuleDict({name: torch.nn.GRU(1, 2) for name in "ab"}).state_dict()
    torch.save({name: value / 4 for name, value in weights.items()}, "both.pt")
    found = records(rnnstab("check", "both.pt", "--json", "--jobs", 1, "--save-proof", "p.npz"))
    assert len({record["block"] for record in found}) == 2
    for record in found:
        (verified,) = records(rnnstab("verify", "both.pt", record["saved"]["proof"], "--json"))
        assert verified["block"] == record["block"]


def test_reports_do_not_depend_on_the_number_of_workers(rnnstab, lowpass, latch):
    one, two = (records(rnnstab("check", lowpass, latch, "--json", "--jobs", n)) for n in (1, 2))
    for here, there in zip(one, two, strict=True):
        for key in ("status", "rate", "witness", "warmup_steps", "memory_steps", "random_starts"):
            assert here[key] == there[key]


def test_a_dask_cluster_gives_the_same_verdicts(rnnstab, lowpass, latch):
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        processes=False,
        dashboard_address=None,
        host="127.0.0.1",
        protocol="tcp",
    ) as cluster:
        outcome = rnnstab(
            "check", lowpass, latch, "--json", "--scheduler", cluster.scheduler_address
        )
    assert [record["status"] for record in records(outcome)] == ["stable", "unstable"]


def test_names_and_notes_cannot_steer_the_terminal(rnnstab):
    name = "[red]\x1b[2J\nx.npz"
    rs.Elman([[0.5]], notes="\x1b]0;title\x07\u202e").save(name)
    for outcome in (rnnstab("check", name), rnnstab("check", name + "?")):
        printed = outcome.out + outcome.err
        assert "[red]" in printed
        assert printed.replace("\n", "").isprintable()
        assert "\nx.npz" not in printed


@pytest.mark.parametrize("words", [["--help"], ["check", "examples/lowpass.npz"]])
def test_quick_commands_load_nothing_heavy(words, root):
    script = f"import sys, rnnstab.cli; assert not rnnstab.cli.main({words}); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], cwd=root, capture_output=True, check=True)
    loaded = set(done.stdout.decode().splitlines()[-1].split())
    assert not loaded & {"torch", "numba", "matplotlib", "scipy", "joblib", "rich"}


def test_progress_shows_on_a_terminal_and_ctrl_c_leaves_nothing(tmp_path):
    model = hard_network(tmp_path / "hard.npz")
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [*COMMAND, "check", model, "--report", tmp_path / "page.html"],
        stderr=theirs,
        env={**os.environ, "TERM": "xterm"},
    ) as process:
        os.close(theirs)
        shown = b""
        while b"0:00:0" not in shown:
            shown += os.read(ours, 4096)
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=60) == 130
    os.close(ours)
    assert list(tmp_path.iterdir()) == [model]


def test_a_closed_pipe_does_not_read_as_unstable(lowpass):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "check", lowpass], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")
