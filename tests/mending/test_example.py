import runpy
from pathlib import Path

import rnnstab as rs


def test_the_identified_model_fits_and_is_proved(tmp_path):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "identify.py"))
    assert example["main"](tmp_path, steps=130) < 0.04
    claim = rs.verify(rs.load(tmp_path / "tanks.pt"), rs.load_proof(tmp_path / "tanks-proof.npz"))
    assert claim.status == "stable"
    assert claim.rate <= 0.99
