"""The package as users get it. Its dependencies are borrowed from this environment, for speed."""

import json
import os
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest


def run(*command, cwd, status=0, env=None):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def wheel(source):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", cwd=source)
    return next(source.glob("dist/*.whl"))


def git_url(source):
    author = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for words in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "Copy"]):
        run("git", *words, cwd=source)
    return f"git+{source.as_uri()}"


def nothing_writable(packages, tmp_path):
    """A file stands where each cache folder would be made, which stops even root."""
    for package in packages.glob("rnnstab/**/__init__.py"):
        shutil.rmtree(package.parent / "__pycache__", ignore_errors=True)
        (package.parent / "__pycache__").touch()
    (tmp_path / "home").touch()
    return {"HOME": str(tmp_path / "home"), "PATH": os.environ["PATH"], "OMP_NUM_THREADS": "1"}


@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_install_refutes_the_pedal_model(package, root, tmp_path):
    source, environment = tmp_path / "source", tmp_path / "environment"
    shutil.copytree(root / "src", source / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(root / name, source)
    venv.create(environment, symlinks=True)
    packages = next(environment.glob("lib/*/site-packages"))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    python, rnnstab = environment / "bin" / "python", environment / "bin" / "rnnstab"
    offline = (
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--no-compile",
        "--ignore-installed",
    )
    run(python, "-m", "pip", "install", *offline, package(source), cwd=tmp_path)
    where = run(python, "-c", "import rnnstab; print(rnnstab.__file__)", cwd=tmp_path)
    assert Path(where.strip()).is_relative_to(packages)

    model, constant = root.parent / "shared/corpus/models/neuralpi_ts9_lstm20_cond.json", "0,0.5"
    if not model.exists():
        model, constant = root / "examples/latch.npz", "0"
    words = "--input", constant, "--json", "--save-proof", "proof.npz"
    env = nothing_writable(packages, tmp_path) if package is wheel else None
    record = json.loads(run(rnnstab, "check", model, *words, cwd=tmp_path, status=1, env=env))
    assert (record["status"], record["witness"]["kind"]) == ("unstable", "two_orbits")
    assert "two equilibria" in run(rnnstab, "verify", model, "proof.npz", cwd=tmp_path)
    run(rnnstab, "verify", root / "examples/lowpass.npz", "proof.npz", cwd=tmp_path, status=2)
