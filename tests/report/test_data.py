"""Every command takes data in one way."""

import json

import numpy as np
import pytest
import soundfile
import zoo

import rnnstab as rs
from rnnstab.data import read_data

LEFT, RIGHT = 0.5 * np.sin(np.arange(64) / [[3], [7]])
PEDAL = rs.Box(low=[-1, 0.5], high=[1, 0.5])
COMMANDS = [
    "check pedal.npz --input-range=-1:1,0.5",
    "check pedal.npz --input 0,0.5",
    "fixed-points pedal.npz --input 0,0.5 --starts 8",
    "stabilize pedal.npz -o new.npz --overwrite --input-range=-1:1,0.5",
]


@pytest.fixture
def run(rnnstab):
    zoo.network("elman", scale=0.1).save("pedal.npz")
    for name, channels in {"mono": [LEFT], "twin": [LEFT, LEFT], "stereo": [LEFT, RIGHT]}.items():
        soundfile.write(f"{name}.wav", np.transpose(channels), 8000, "DOUBLE")
    return lambda line: rnnstab(*line.split(), "--json")


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("data", ["mono.wav", "twin.wav", "stereo.wav --columns 0"])
def test_audio_leaves_the_knob_alone_and_says_what_was_assumed(run, command, data):
    notes = " ".join(json.loads(run(f"{command} --data {data}").out)["notes"])
    assert "drives input 0; the rest is held at 0.5" in notes
    assert "8000 Hz is assumed" in notes


@pytest.mark.parametrize("command", [*COMMANDS, "check pedal.npz"])
def test_a_right_channel_is_an_input_only_when_chosen(run, command):
    refused = run(f"{command} --data stereo.wav")
    assert refused.status == 2
    assert "--columns 0" in refused.err
    assert run(f"{command} --data stereo.wav --columns 0,1").status == 0


def test_paths_and_arrays_give_the_same_samples(run):
    net, whole = rs.load("pedal.npz"), np.c_[LEFT, np.full(64, 0.5)]
    for data in ("mono.wav", "twin.wav", LEFT, whole):
        np.testing.assert_array_equal(read_data(data, net, PEDAL).samples, whole)
    trials = read_data(np.tile(LEFT[:, None, None], (1, 3, 1)), net, PEDAL, trials=True)
    np.testing.assert_array_equal(trials.samples[:, 2], whole)


def test_the_models_own_rate_wins(run):
    rs.load("pedal.npz").replace(sample_rate=48000).save("pedal.npz")
    record = json.loads(run(f"{COMMANDS[0]} --data mono.wav").out)
    assert record["sample_rate"] == 48000
    assert "not resampled" in record["notes"][-1]


def test_data_may_leave_out_knobs_that_are_free_to_turn():
    pedal = rs.Elman([[0.5]], [[1.0, 1.0, 1.0]], input_range=rs.Box([-1, 0, 0], [1, 1, 1]))
    found = read_data([0.1, 0.2], pedal, rs.Box([-1, 0, 0.2], [1, 1, 0.2]))
    assert (found.samples.tolist(), found.left_out) == ([[0.1, 0.5, 0.2], [0.2, 0.5, 0.2]], (1, 2))
    assert "held at 0.5, 0.2" in found.notes[0]
    scaled = pedal.replace(input_range=(0, 1))
    with pytest.raises(rs.InputError, match="takes 3"):
        read_data([0.1, 0.2], scaled, scaled.input_range)
