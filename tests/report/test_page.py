import base64
import os
import shutil
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
import torch

import rnnstab as rs


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def images(self):
        return {found["alt"]: found["src"] for tag, found in self.elements if tag == "img"}


def in_chromium(page, profile):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if browser is None:
        pytest.skip("Chromium is not installed")
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        f"--user-data-dir={profile}",
        *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
    ]
    command = [browser, *flags, "--dump-dom", page.as_uri()]
    return Page(
        subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    )


def test_names_stay_text_in_a_browser(rnnstab, tmp_path):
    torch.manual_seed(0)
    file, layer = "<script>.pt", "<script>alert(1)</script><img src=x onerror=alert(1)>"
    weights = torch.nn.ModuleDict({name: torch.nn.GRU(1, 2) for name in "ab"}).state_dict()
    torch.save({f"{layer}.{key}": value for key, value in weights.items()}, file)
    assert rnnstab("check", file, "<b>.pt", "--report", "page.html", "--jobs", 1).status == 2

    page = in_chromium(tmp_path / "page.html", tmp_path / "profile")
    assert f"{file} [{layer}" in page.text
    assert "<b>.pt" in page.text
    assert "DC offset" in page.text
    assert {"Runs merge", "Eigenvalues at rest"} <= set(page.images())
    for tag, attributes in page.elements:
        assert tag not in ("script", "link", "iframe")
        assert not any(name.startswith("on") for name in attributes)
        assert attributes.get("src", attributes.get("href", "#")).startswith(("data:", "#"))


def test_a_notebook_shows_the_witness_and_the_trigger(latch):
    page = Page(rs.check(rs.load(latch), time_limit=5)._repr_html_())
    assert "unstable" in page.text
    assert {"The witness", "The trigger", "Eigenvalues at rest"} <= set(page.images())
    for source in page.images().values():
        assert ElementTree.fromstring(base64.b64decode(source.split(",")[1])).tag.endswith("svg")
