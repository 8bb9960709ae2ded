"""A slice of the differential campaign."""

from collections import Counter

import differential
import pytest


@pytest.mark.parametrize(
    ("family", "models"), list(zip(differential.FAMILIES, (12, 12, 2, 2, 11), strict=True))
)
def test_random_models_are_read_right_and_stable_only_if_runs_meet(family, models, tmp_path):
    counts = sum((differential.trial(family, seed, tmp_path) for seed in range(models)), Counter())
    assert not [name for name in counts if name.startswith("FAILED")]
    assert counts["compared"] >= (1 if family.startswith("ONNX") else models)
