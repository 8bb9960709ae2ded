"""The exit status survives streams that are closed, full or narrow."""

import os
import subprocess
import sys

import pytest

from rnnstab.cli import COMMANDS

pytestmark = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")


def shell(words, root):
    line = f'exec "{sys.executable}" -m rnnstab {words}'
    return subprocess.run(line, shell=True, cwd=root / "examples", capture_output=True, text=True)


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("check lowpass.npz lowpass.npz --jobs 2 2>&-", 0),
        ("check lowpass.npz >&-", 0),
        ("check missing.npz 2>/dev/full", 2),
    ],
)
def test_a_stream_that_nobody_reads_changes_no_status(words, status, root):
    done = shell(words, root)
    assert (done.returncode, done.stderr) == (status, "")


@pytest.mark.parametrize("words", ["check lowpass.npz --json", "--help"])
def test_a_full_stdout_is_one_line(words, root):
    done = shell(f"{words} >/dev/full", root)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "No space left" in done.stderr


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_help_and_reports_fit_any_encoding(encoding, rnnstab, lowpass, monkeypatch):
    with open("out.txt", "w", encoding=encoding) as narrow, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", narrow)
        statuses = {rnnstab(command, "--help").status for command in COMMANDS}
        statuses.add(rnnstab("fixed-points", lowpass, "--starts", 8).status)
    assert statuses == {0}
