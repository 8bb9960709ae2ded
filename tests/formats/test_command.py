import json

import numpy as np
import pytest
import torch
from torch import nn

from rnnstab.cli import main


def cut_off(path):
    torch.save(nn.GRU(1, 2).state_dict(), path)
    path.write_bytes(path.read_bytes()[:-100])


@pytest.mark.parametrize(
    ("save", "cause"),
    [
        (lambda path: np.savez(path, W=[[np.nan]], activation="tanh"), "NaN"),
        (lambda path: np.savez(path, W=[[0.5]], b=[np.inf], activation="tanh"), "infinite"),
        (lambda path: np.savez(path, W=np.ones((2, 3))), "square"),
        (lambda path: np.savez(path, W=np.eye(2)), "--activation"),
        (lambda path: path.touch(), "empty"),
        (lambda path: path.mkdir(), "folder"),
        (cut_off, "cut off"),
    ],
)
def test_a_bad_file_gives_one_line_and_status_2(save, cause, tmp_path, capsys):
    save(path := tmp_path / "a.npz")
    assert main(["check", str(path)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


@pytest.mark.parametrize(("leak", "status"), [("1", 1), ("0.25", 0), ("dt/tau", 0), ("1/4", 0)])
def test_the_leak_is_a_number_or_a_formula(leak, status, tmp_path, capsys):
    """x' = tanh(-2x) oscillates, and a leak of 1/4 damps it."""
    np.savez(path := tmp_path / "a.npz", J=[[-2.0]], dt=5, tau=20)
    options = ["--weights=J", "--form=elman", "--activation=tanh", f"--leak={leak}", "--json"]
    assert main(["check", str(path), *options]) == status
    assert json.loads(capsys.readouterr().out)["status"] == ("stable", "unstable")[status]
