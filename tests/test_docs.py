"""Run each page's Python blocks and `rnnstab` commands in order, and follow its links."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import rnnstab as rs
from rnnstab.cli import main

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@every_page
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for language, code in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S):
        assert language in ("python", "sh", "text", "json")
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
        for line in code.replace("\\\n", " ").splitlines() if language == "sh" else ():
            if line.startswith("rnnstab "):
                assert main(shlex.split(line, comments=True)[1:]) in (0, 1, 3), line


@every_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.S)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_reference_names_everything_public():
    reference = (ROOT / "docs" / "api.md").read_text()
    assert [name for name in rs.__all__ if not re.search(rf"`(rs\.)?{name}\b", reference)] == []


def test_the_trusted_part_is_what_verify_loads():
    page = (ROOT / "docs" / "architecture.md").read_text()
    table = (
        page.partition("## The trusted part")[2].partition("|---|---|\n")[2].partition("\n\n")[0]
    )
    listed = set()
    for row in table.splitlines():
        names = re.findall(r"`([\w/]+)`", row.split("|")[2])
        folder = names.pop(0) if names[0].endswith("/") else ""
        listed |= {folder + name for name in names}
    code = "import sys; from rnnstab import verify; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    paths = [name.replace(".", "/")[8:] for name in loaded.split() if name.startswith("rnnstab.")]
    assert {path for path in paths if not (ROOT / "src" / "rnnstab" / path).is_dir()} == listed
