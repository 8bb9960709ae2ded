import json

import pytest
import torch
from torch import nn

import rnnstab as rs
from rnnstab.formats import write_back


def guitarml(unit="LSTM", skip=1):
    torch.manual_seed(0)
    model = nn.ModuleDict({"rec": getattr(nn, unit)(2, 3, 2), "lin": nn.Linear(3, 1)})
    described = {"model": "SimpleRNN", "unit_type": unit, "skip": skip, "input_size": 2}
    described |= {"hidden_size": 3, "num_layers": 2}
    state = {key: value.tolist() for key, value in model.state_dict().items()}
    return model, {"model_data": described, "state_dict": state}


@pytest.mark.parametrize(("unit", "skip"), [("LSTM", 1), ("GRU", 0), ("RNN", 1)])
def test_guitarml_agrees_with_torch(unit, skip, tmp_path, inputs, agrees, nudged):
    def outputs():
        return model.lin(model.rec(torch.tensor(inputs))[0]).detach().numpy() + skip * inputs[:, :1]

    model, content = guitarml(unit, skip)
    source, copy = tmp_path / "a.json", tmp_path / "b.json"
    source.write_text(json.dumps(content, indent=2) + "\n")
    network = rs.load(source)
    agrees(network, inputs, outputs())
    write_back(source, network, copy)
    assert copy.read_text() == source.read_text()
    written = write_back(source, nudged(network), copy)
    state = json.loads(copy.read_text())["state_dict"]
    model.load_state_dict({key: torch.tensor(value) for key, value in state.items()})
    agrees(nudged(network), inputs, outputs())
    assert rs.load(model.rec).fingerprint == written.fingerprint


@pytest.mark.parametrize(
    ("section", "key", "value", "reason"),
    [
        ("model_data", "hidden_size", 4, "hidden_size is 4"),
        ("model_data", "num_layers", 3, "num_layers is 3"),
        ("model_data", "unit_type", "GRU", "unit_type is GRU"),
        ("model_data", "skip", "yes", "skip must be a whole number"),
        ("state_dict", "rec.bias_ih_l0", [float("nan")] * 12, "NaN"),
        ("state_dict", "rec.bias_ih_l0", [None] * 12, "must be numbers"),
        ("state_dict", "rec.weight_hh_l1", [[1.0], [1.0, 2.0]], "equal length"),
        ("state_dict", "lin.weight", [[1.0]], "readout"),
    ],
)
def test_guitarml_refusals(section, key, value, reason, tmp_path):
    _, content = guitarml()
    content[section][key] = value
    (tmp_path / "a.json").write_text(json.dumps(content))
    with pytest.raises(rs.InputError, match=reason):
        rs.load(tmp_path / "a.json")


def test_nam_starts_from_its_stored_state(tmp_path, inputs, agrees, nudged):
    model, _ = guitarml()
    h, c = torch.randn(2, 2, 3)
    pieces = []
    for k, (U, W, first, second) in enumerate(model.rec.all_weights):
        pieces += [torch.cat([U, W], 1), first + second, h[k], c[k]]
    weights = torch.cat([p.flatten() for p in (*pieces, model.lin.weight, model.lin.bias)]).tolist()
    config = {"input_size": 2, "hidden_size": 3, "num_layers": 2}
    content = {"architecture": "LSTM", "config": config, "weights": weights, "sample_rate": 48000}
    path = tmp_path / "a.nam"
    path.write_text(json.dumps(content))
    agrees(rs.load(path), inputs, model.lin(model.rec(torch.tensor(inputs), (h, c))[0]).detach())
    write_back(path, nudged(rs.load(path)), tmp_path / "b.nam")
    written = json.loads((tmp_path / "b.nam").read_text())
    scales = [0.7, 0.7, 1, 1] * 2 + [1, 1]
    parts = zip(scales, (*pieces, model.lin.weight, model.lin.bias), strict=True)
    expected = torch.cat([scale * part.flatten() for scale, part in parts]).tolist()
    assert written == content | {"weights": pytest.approx(expected)}
    for change, reason in [
        ({"weights": weights[1:]}, "need"),
        ({"architecture": "WaveNet"}, "no rec"),
    ]:
        path.write_text(json.dumps(content | change))
        with pytest.raises(rs.InputError, match=reason):
            rs.load(path)


def test_rtneural_runs_tanh_whatever_was_trained(tmp_path):
    weights = [[["1"] * 4], [["0.5"] * 4], ["0"] * 4]  # some exporters quote every number
    layer = {"type": "lstm", "activation": "relu", "shape": [None, "1"], "weights": weights}
    (path := tmp_path / "a.json").write_text(json.dumps({"in_shape": [None, 1], "layers": [layer]}))
    with pytest.raises(rs.InputError, match="--activation tanh"):
        rs.load(path)
    expected = rs.LSTM([[0.5]] * 4, [[1.0]] * 4)
    assert rs.load(path, activation="tanh").fingerprint == expected.fingerprint


@pytest.mark.parametrize(
    ("stages", "skip"),
    [
        ([{"block_type": "GRU", "num_layers": 2}], 0),
        ([{"block_type": "RNN", "skip": 0}], 1),
        ([{"block_type": "LSTM"}, {"block_type": "RNN", "skip": 0}, {"block_type": "GRU"}], 1),
    ],
)
def test_recnet_agrees_with_torch(stages, skip, tmp_path, inputs, agrees):
    state, y = {}, torch.tensor(inputs)
    for k, stage in enumerate(stages, 1):
        rec = getattr(nn, stage["block_type"])(y.shape[1], 3, stage.get("num_layers", 1))
        block = nn.ModuleDict({"rec": rec, "lin": nn.Linear(3, 1, bias=k == 1)})
        state |= {f"layers.block_{k}.{n}": v.tolist() for n, v in block.state_dict().items()}
        y = block.lin(rec(y)[0]) + stage.get("skip", 1) * y[:, :1]
    content = {"model_data": {"model": "RecNet", "skip": skip}, "blocks": dict(enumerate(stages))}
    (path := tmp_path / "a.json").write_text(json.dumps(content | {"state_dict": state}))
    agrees(rs.load(path), inputs, y.detach().numpy() + skip * inputs[:, :1])
    assert not any("--readout" in note for note in rs.load(path).notes)


def test_the_readout_that_is_advised_is_taken(tmp_path):
    _, content = guitarml()
    content["state_dict"] = {k.replace("lin", "out"): v for k, v in content["state_dict"].items()}
    (path := tmp_path / "a.json").write_text(json.dumps(content))
    assert "--readout out" in rs.load(path).notes[-1]
    assert rs.load(path, readout="out").output_size == 1


LATCH = {
    "architecture": "LSTM",
    "config": {"input_size": 1, "hidden_size": 1, "num_layers": 1},
    "weights": [0, 0, 0, 0, 1, 3, 0, 0, 4, 0, 0, 4, 0, 0, 1, 0],
}
GAIN = {"architecture": "Linear", "config": {"receptive_field": 1, "bias": True}, "weights": [2, 1]}
WAVENET = {"architecture": "WaveNet", "config": {"layers": []}, "weights": [1, 2, 3]}


def nam_sequential(path, models, old):
    content = {"architecture": "Sequential", "config": {"models": models}, "weights": []}
    if old:
        content["config"] = {"models": [model["config"] for model in models]}
        content["weights"] = [weight for model in models for weight in model["weights"]]
    path.write_text(json.dumps(content))
    return path


@pytest.mark.parametrize("old", [True, False])
def test_the_lstms_in_a_nam_sequential_are_read(old, tmp_path, inputs, agrees):
    (path := tmp_path / "a.nam").write_text(json.dumps(LATCH))
    alone, u = rs.load(path), inputs[:, :1]
    between = 2 * alone.output(alone.run(u)) + 1
    chain = rs.load(nam_sequential(path, [LATCH, GAIN, LATCH], old))
    agrees(chain, u, alone.output(alone.run(between)))
    apart = rs.load_all(nam_sequential(path, [LATCH, WAVENET, LATCH], old))
    assert [net.fingerprint for net in apart.values()] == [alone.fingerprint] * 2
    with pytest.raises(rs.InputError, match="forgets its past"):
        rs.load(nam_sequential(path, [GAIN, WAVENET], old))


def test_nam_models_that_cannot_be_told_are_not_called_forgetful(tmp_path):
    unknown = {"architecture": "GRU", "config": {}, "weights": []}
    for models, old, reason in [
        ([unknown], False, "may be recurrent"),
        ([unknown], True, "may be recurrent"),
        ([WAVENET, LATCH, WAVENET], True, "not clear which"),
    ]:
        with pytest.raises(rs.InputError, match=reason):
            rs.load(nam_sequential(tmp_path / "a.nam", models, old))


def test_a_plugin_has_audio_in_full_scale_and_knobs_from_zero_to_one(tmp_path):
    (path := tmp_path / "a.json").write_text(json.dumps(guitarml()[1]))
    for layer in (None, "rec.l0"):
        assert rs.load(path, layer=layer).input_range == rs.Box(low=[-1, 0], high=[1, 1])
    assert not rs.load(path, layer="rec.l1").range_origin
    knob = {"drive": {"type": "continuous", "minval": 0, "maxval": 10}}
    config = LATCH["config"] | {"input_size": 2, "parametric": knob}
    path.write_text(json.dumps(LATCH | {"config": config, "weights": [0.1] * 20}))
    assert rs.load(path).input_range == rs.Box(low=[-1, 0], high=[1, 10])


def test_a_nam_sequential_is_read_from_its_input(tmp_path, inputs, agrees):
    (path := tmp_path / "a.nam").write_text(json.dumps(LATCH))
    alone, u = rs.load(path), inputs[:, :1]
    whole = rs.load(nam_sequential(path, [GAIN, LATCH], old=False))
    agrees(whole, u, alone.output(alone.run(2 * u + 1)))
    assert whole.arithmetics == alone.arithmetics


def test_dense_networks_open_without_a_state(tmp_path):
    first, second = nn.Linear(2, 3), nn.Linear(3, 1)
    entries = [
        {"type": "dense", "activation": name, "weights": [d.weight.T.tolist(), d.bias.tolist()]}
        for d, name in ((first, "tanh"), (second, ""))
    ]
    model = {"in_shape": [None, 2], "layers": entries}
    (path := tmp_path / "a.json").write_text(json.dumps({"low": model, "high": model}))
    assert list(rs.load_all(path)) == ["low", "high"]
    with pytest.raises(rs.InputError, match=r"--layer.*--feedback.*--increments"):
        rs.load(path)
    loop = rs.feed_back(rs.load(path, layer="low"), channels=[1])
    y = torch.tensor(loop.output(loop.reset_state), dtype=torch.float32)
    for _ in range(3):
        y = second(first(torch.cat([torch.ones(1), y])).tanh())
    assert loop.output(loop.run([1, 1, 1]))[-1] == pytest.approx(y.item(), abs=1e-6)
