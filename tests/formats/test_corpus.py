import json

import numpy as np
import onnxruntime
import pytest

import rnnstab as rs
from rnnstab.cli import main
from rnnstab.formats import write_back

MACKE = {
    "input_weights": "rnn.w_inp.T*rnn.w_inp_scale",
    "form": "rate",
    "activation": "tanh",
    "leak": 0.1,
}
PSYCH = {"weights": "W_rec", "input_weights": "W_in", "bias": "b_rec", "activation": "relu"}
# Only what the files do not hold.
OPTIONS = {
    "mnist_rnn2x128.pth": {"activation": "tanh"},
    "macke_rate_ctrnn100.pkl": MACKE | {"weights": "rnn.w_rec"},
    "macke_phase_ctrnn100.pkl": MACKE | {"weights": "rnn.w_rec"},
    "macke_lowrank2_ctrnn512.pkl": MACKE | {"weights": "rnn.m@rnn.n/512"},
    "ctrnn_jax_flax_params.bin": {
        "weights": "params.cell.recurrent_kernel.kernel",
        "input_weights": "params.cell.input_kernel.kernel",
        "bias": "params.cell.recurrent_kernel.bias",
        "transposed": True,
        "form": "rate",
        "activation": "tanh",
        "leak": 0.1,
    },
    "psychrnn_ctrnn50_relu.npz": PSYCH | {"form": "rate", "leak": 0.1},
}
KINDS = {"lstm": rs.LSTM, "gru": rs.GRU, "rnn": rs.Elman, "ctrnn": rs.RateRNN, "narx": rs.NARX}


def test_every_model_opens_as_its_manifest_says(corpus):
    for entry in json.loads((corpus / "manifest.json").read_text()):
        if "inputs" not in entry:  # a series, or a model whose sizes the manifest does not give
            continue
        path = corpus / entry["file"]
        blocks = rs.load_all(path, **OPTIONS.get(path.name, {}))
        layers = [layer for network in blocks.values() for layer in network.layers]
        assert {type(layer) for layer in layers} == {KINDS[entry["cell"].split("_")[0]]}
        assert layers[0].input_size == entry["inputs"]
        if "gtcrn" in path.name:
            assert len(blocks) == len(layers) == entry["layers"] + 4  # four have two directions
        elif entry["cell"] != "narx":
            assert (len(blocks), len(layers)) == (1, entry["layers"])


def test_silero_from_onnx_takes_new_weights_in_both_branches(corpus, tmp_path, nudged):
    source = corpus / "models/silero_vad_16k_op15_lstm128.onnx"
    written = write_back(source, nudged(rs.load(source)), tmp_path / "b.onnx")
    assert rs.load(tmp_path / "b.onnx").fingerprint == written.fingerprint
    feed = {"input": np.full((1, 576), 0.1, np.float32), "sr": np.array(16000)}
    feed["state"] = np.zeros((2, 1, 128), np.float32)
    old, new = (
        onnxruntime.InferenceSession(p).run(None, feed)[1] for p in (source, tmp_path / "b.onnx")
    )
    assert np.abs(old - new).max() > 0.01


def test_dtln_agrees_with_onnxruntime(corpus, agrees):
    path = corpus / "models/dtln_model1_lstm2x128.onnx"
    session, state, masks = onnxruntime.InferenceSession(path), np.zeros((1, 2, 128, 2), "f"), []
    inputs = np.random.default_rng(0).random((5, 257), np.float32)
    for u in inputs:
        mask, state = session.run(None, {"input_2": u[None, None], "input_3": state})
        masks.append(mask)
    agrees(rs.load(path), inputs, masks)


@pytest.mark.parametrize("name", ["psychrnn_ctrnn50_relu.npz", "nam_core_example_lstm.nam"])
def test_the_command_takes_the_same_options(name, corpus, capsys):
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in OPTIONS.get(name, {}).items()]
    status = main(["check", str(corpus / "models" / name), "--json", "--time-limit=0.5", *flags])
    assert (
        json.loads(capsys.readouterr().out)["status"]
        == {0: "stable", 1: "unstable", 3: "undecided"}[status]
    )


def test_every_model_opens_at_once_or_after_one_message(corpus):
    for path in sorted((corpus / "models").iterdir()):
        if path.suffix == ".tflite":
            assert rs.load_stream(path).reset_state is not None
            continue
        if path.name not in (*OPTIONS, "dynonet_parallel_wh.pt"):
            assert rs.load_all(path)
            continue
        with pytest.raises(rs.InputError) as refusal:
            rs.load_all(path)
        if path.name not in OPTIONS:
            assert "architecture that rnnstab does not read" in str(refusal.value)
            continue
        for key in OPTIONS[path.name]:
            assert f"--{key.replace('_', '-')}" in str(refusal.value)
        assert rs.load_all(path, **OPTIONS[path.name])


def test_a_pickled_reservoir_tells_its_leak_and_readout(corpus):
    network = rs.load(corpus / "models/pfe_reservoirpy_esn.pkl")
    assert (network.state_size, network.readout.size, round(network.leak, 4)) == (500, 128, 0.9815)
