import zipfile
from collections import Counter
from pathlib import Path

import campaign
import numpy as np
import pytest
import tampering

import rnnstab as rs
from rnnstab.proofs.stable.certificate import METRICS

STORED = Path(__file__).parent / "stored"


def failures(counts):
    return {name: count for name, count in counts.items() if "FAILED" in name and count}


@pytest.mark.parametrize("name", tampering.PAIRS)
def test_altered_proofs_are_accepted_only_if_still_true(name):
    counts = tampering.tamper(name)
    assert not failures(counts)
    assert counts["rejected"] > 200


def test_the_altered_proofs_are_of_every_kind():
    verdicts = [[rs.certify(net) for net in pair] for pair in tampering.PAIRS.values()]
    assert all(ours.status != theirs.status for ours, theirs in verdicts)
    proofs = [ours.proof for ours, _ in verdicts]
    assert {type(p.layers[0].metric) for p in proofs if hasattr(p, "layers")} == set(METRICS)
    kinds = {
        (p.kind, p.period > 1, p.neutral, p.drift is None) for p in proofs if hasattr(p, "kind")
    }
    assert len(kinds) == 6


@pytest.mark.parametrize("name", tampering.PAIRS)
def test_a_saved_proof_holds_for_its_own_network_only(name, tmp_path):
    net, other = tampering.PAIRS[name]
    verdict = rs.certify(net)
    verdict.proof.save(tmp_path / "proof.npz")
    net.save(tmp_path / "net.npz")
    proof = rs.load_proof(tmp_path / "proof.npz")
    assert rs.verify(rs.load(tmp_path / "net.npz"), proof) == verdict.claim
    with pytest.raises(rs.InvalidProof, match="another network"):
        rs.verify(other, proof)


def test_an_edited_or_cut_file_is_refused(tmp_path):
    path = tmp_path / "proof.npz"
    rs.certify(rs.Elman([[1.5]])).proof.save(path)
    members = dict(np.load(path))
    np.savez(tmp_path / "edited.npz", **members | {"array1": members["array1"] * (1 + 1e-15)})
    header = str(members["rnnstab"]).replace('"version": 2', '"version": 99')
    np.savez(tmp_path / "later.npz", **members | {"rnnstab": np.array(header)})
    (tmp_path / "cut.npz").write_bytes(path.read_bytes()[:-40])
    for name, cause in [("edited", "altered"), ("later", "Upgrade"), ("cut", "cut off")]:
        with pytest.raises(rs.InvalidProof, match=cause):
            rs.load_proof(tmp_path / f"{name}.npz")


@pytest.mark.parametrize(("version", "count"), [(1, 31), (2, 14)])
def test_stored_files_still_open_and_verify(version, count, tmp_path):
    """These were written once, and must never be written again."""
    with zipfile.ZipFile(STORED / f"format-{version}.zip") as archive:
        archive.extractall(tmp_path)
    networks = sorted(tmp_path.glob("*.network.npz"))
    assert len(networks) == count
    for path in networks:
        name, status = path.name.split(".")[:2]
        proof = rs.load_proof(tmp_path / f"{name}.proof.npz")
        assert rs.verify(rs.load(path), proof).status == status


@pytest.mark.parametrize("first", [0, 8])
def test_a_slice_of_the_soundness_campaign(first):
    counts = sum((campaign.series(seed, 10)[1] for seed in range(first, first + 8)), Counter())
    assert not failures(counts)
    assert min(counts["proved"], counts["refuted"]) >= 5
