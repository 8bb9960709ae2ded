from pathlib import Path
from typing import NamedTuple

import pytest

from rnnstab.cli import main

ROOT = Path(__file__).resolve().parents[2]


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def words(self):
        """What was printed, without the line breaks."""
        return " ".join(self.out.split())


@pytest.fixture
def rnnstab(capsys, tmp_path, monkeypatch):
    """Run a command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        status = main([str(word) for word in words])
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def lowpass():
    return ROOT / "examples" / "lowpass.npz"


@pytest.fixture(scope="session")
def latch():
    return ROOT / "examples" / "latch.npz"
