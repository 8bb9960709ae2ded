"""ONNX files as streams, beside a plain loop over onnxruntime; and the data that they take."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
import soundfile
import torch
from onnx import TensorProto, helper, numpy_helper

import rnnstab as rs
from rnnstab.cli import main

RNG = np.random.default_rng(0)
node = helper.make_node


def save(path, nodes, inputs, outputs, weights=(), **saving):
    def ports(shapes):
        kinds = {"sr": TensorProto.INT64}
        return [
            helper.make_tensor_value_info(name, kinds.get(name, TensorProto.FLOAT), shape)
            for name, shape in shapes.items()
        ]

    stored = [numpy_helper.from_array(np.float32(v), name) for name, v in dict(weights).items()]
    graph = helper.make_graph(nodes, "g", ports(inputs), ports(outputs), stored)
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path, **saving)
    return path


def lstm(path, x="a", h="b", c="c2", y="d", new_h="e", new_c="f", **saving):
    """Every port has one shape, and the cell comes out before h."""
    weights = {"W": RNG.normal(size=(1, 12, 3)), "R": RNG.normal(size=(1, 12, 3)) / 3}
    weights["B"] = RNG.normal(size=(1, 24)) / 3
    nodes = [
        node("LSTM", [x, "W", "R", "B", "", h, c], ["", new_h, new_c], hidden_size=3),
        node("Sin", [new_h], [y]),
    ]
    shapes = (dict.fromkeys(names, (1, "batch", 3)) for names in ([h, x, c], [new_c, y, new_h]))
    return save(path, nodes, *shapes, weights, **saving)


def averages(path, names=("x", "p", "q", "y", "r", "s")):
    """Two states of one shape, of which the graph says nothing."""
    x, p, q, y, r, s = names
    nodes = [node("Mean", [x, p, q], [r]), node("Mean", [p, q], [s]), node("Sin", [r], [y])]
    return save(path, nodes, dict.fromkeys([x, p, q], (1, 2)), dict.fromkeys([y, s, r], (1, 2)))


def detector(path):
    """Like a voice detector: a frame of any length, a rate, and one probability."""
    nodes = [
        node("Abs", ["input"], ["size"]),
        node("ReduceMean", ["size"], ["loudness"], axes=[1]),
        node("Cast", ["sr"], ["rate"], to=TensorProto.FLOAT),
        node("Div", ["slow", "rate"], ["keep"]),
        node("Mul", ["keep", "state"], ["kept"]),
        node("Add", ["kept", "loudness"], ["stateN"]),
        node("Sigmoid", ["stateN"], ["output"]),
    ]
    inputs = {"input": ("batch", "sequence"), "state": ("batch", 1), "sr": ()}
    return save(
        path, nodes, inputs, dict.fromkeys(["output", "stateN"], ("n", "m")), {"slow": 4000}
    )


def loop(path, data_name, pairs, output, rows):
    session = onnxruntime.InferenceSession(path)
    shape = [n if isinstance(n, int) else 1 for n in session.get_inputs()[0].shape]
    feeds, outputs = dict.fromkeys(pairs, np.zeros(shape, "f")), []
    for row in rows:
        feeds[data_name] = row.astype("f").reshape(shape)
        y, *new = session.run([output, *pairs.values()], feeds)
        feeds |= zip(pairs, new, strict=True)
        outputs.append(y.ravel())
    return outputs


@pytest.mark.parametrize("external", [False, True])
def test_the_graph_pairs_states_that_names_and_shapes_cannot(tmp_path, external):
    saving = {"save_as_external_data": True, "size_threshold": 0} if external else {}
    path, rows = lstm(tmp_path / "m.onnx", **saving), RNG.normal(size=(20, 3))
    expected = loop(path, "a", {"b": "e", "c2": "f"}, "d", rows)
    np.testing.assert_array_equal(rs.load_stream(path).run(rows), expected)


@pytest.mark.parametrize(
    "names",
    [
        ("audio_in", "h0", "c0", "audio_out", "hn", "cn"),
        ("input", "in_cache0", "in_cache1", "output", "out_cache0", "out_cache1"),
        ("x", "stateA", "stateB", "y", "new_state_a", "new_state_b"),
    ],
)
def test_names_pair_states_but_not_the_data(tmp_path, names):
    path, rows = averages(tmp_path / "m.onnx", names), RNG.normal(size=(20, 2))
    expected = loop(path, names[0], dict(zip(names[1:3], names[4:], strict=True)), names[3], rows)
    np.testing.assert_array_equal(rs.load_stream(path).run(rows), expected)


def test_what_is_in_doubt_is_asked_for(tmp_path):
    path, rows = averages(tmp_path / "m.onnx"), RNG.normal(size=(20, 2))
    with pytest.raises(rs.InputError, match="--state IN=OUT"):
        rs.load_stream(path)
    with pytest.raises(rs.InputError, match="no output 'z'"):
        rs.load_stream(path, state={"p": "z"})
    expected = loop(path, "x", {"p": "r", "q": "s"}, "y", rows)
    np.testing.assert_array_equal(rs.load_stream(path, state="p=r, q=s").run(rows), expected)

    with pytest.raises(rs.InputError, match="--set sr=16000"):
        rs.load_stream(detector(path))
    with pytest.raises(rs.InputError, match="int64, so it cannot be"):
        rs.load_stream(path, set="sr=0.5")


def test_a_pair_that_running_does_not_bear_out_is_refused(tmp_path):
    nodes = [node("Concat", ["cache", "x"], ["cache_out"], axis=0), node("Sin", ["x"], ["y"])]
    path = save(
        tmp_path / "m.onnx", nodes, {"x": [1], "cache": ["n"]}, {"y": [1], "cache_out": ["m"]}
    )
    with pytest.raises(rs.InputError, match=r"shape \(2,\), so it cannot be fed back"):
        rs.load_stream(path)


def test_an_unknown_operator_is_refused(tmp_path):
    path = save(tmp_path / "m.onnx", [node("Odd", ["x"], ["y"])], {"x": [1]}, {"y": [1]})
    with pytest.raises(rs.InputError, match=r"Odd.*standard operators"):
        rs.load_stream(path)


def test_one_command_cuts_a_sound_and_tells_the_model_its_rate(tmp_path, capsys):
    sound = tmp_path / "s.wav"
    soundfile.write(sound, RNG.uniform(-1, 1, 4000) * np.sin(np.arange(4000) / 99), 8000)
    command = ["check", str(detector(tmp_path / "m.onnx")), "--data", str(sound), "--json"]
    assert main([*command, "--frame", "48", "--hop", "40", "--time-limit", "5"]) in (0, 3)
    record = json.loads(capsys.readouterr().out)
    assert record["sample_rate"] == 200
    assert record["rest_output"] == pytest.approx([0.5])
    assert "sr is set to the sound's rate, 8000 Hz" in " ".join(record["notes"])
    assert main([*command, "--hop", "40"]) == 2
    assert "need --frame" in capsys.readouterr().err


def test_a_sound_that_was_not_cut_gets_the_cure(tmp_path, capsys):
    nodes = [
        node("Unsqueeze", ["input", "axis"], ["row"]),
        node("Conv", ["row", "K"], ["features"]),
        node("GRU", ["features", "W", "R", "", "", "h"], ["", "hn"], hidden_size=1),
        node("Sin", ["hn"], ["y"]),
    ]
    nodes.insert(0, node("Constant", [], ["axis"], value_ints=[0]))
    weights = {"K": np.ones((1, 1, 16)), "W": np.ones((1, 3, 1)), "R": np.ones((1, 3, 1))}
    inputs, outputs = {"input": (1, "n"), "h": (1, 1, 1)}, dict.fromkeys(["y", "hn"], (1, 1, 1))
    path = save(tmp_path / "m.onnx", nodes, inputs, outputs, weights)
    soundfile.write(tmp_path / "s.wav", np.zeros(400), 8000)
    assert main(["check", str(path), "--data", str(tmp_path / "s.wav")]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "does not run on 1 number a call" in line
    assert "--frame" in line


def test_spectra_are_those_of_torch():
    sound, hann = RNG.normal(size=1000), torch.hann_window(64, dtype=torch.float64)
    padded = torch.tensor(np.r_[np.zeros(48), sound])
    hamming = torch.hamming_window(64, dtype=torch.float64)
    for taper, window in {"hann": hann, "sqrt-hann": hann.sqrt(), "hamming": hamming}.items():
        bins = torch.stft(padded, 64, 16, window=window, center=False, return_complex=True).T
        layouts = {"magnitude": bins.abs(), "power": bins.abs() ** 2}
        layouts["complex"] = torch.view_as_real(bins).flatten(1)
        layouts["complex-planes"] = torch.hstack([bins.real, bins.imag])
        for spectrum, expected in layouts.items():
            data = rs.frames(sound, 64, 16, taper=taper, spectrum=spectrum, sample_rate=1600)
            np.testing.assert_allclose(data.samples, expected, atol=1e-9)
            assert data.sample_rate == 100


def test_features_are_matched_to_inputs_by_name(tmp_path):
    from rnnstab.data import read_data

    path, named = averages(tmp_path / "m.onnx"), tmp_path / "d.npz"
    model = rs.load_stream(path, state={"q": "s"}).as_run
    x, p = RNG.normal(size=(2, 30, 1, 2))
    np.savez(named, p=p, x=x)
    np.save(tmp_path / "d.npy", np.concatenate([x, p], axis=2))
    for file in (named, tmp_path / "d.npy"):
        samples = read_data(file, model, model.input_range).samples
        np.testing.assert_array_equal(samples, np.hstack([x[:, 0], p[:, 0]]))
    np.savez(named, p=p, z=x)
    with pytest.raises(rs.InputError, match=r"model takes x \(2\), p \(2\)"):
        read_data(named, model, model.input_range)
    with pytest.raises(rs.InputError, match="Change --frame"):
        read_data(rs.frames(np.ones(99), 8), model, model.input_range)
