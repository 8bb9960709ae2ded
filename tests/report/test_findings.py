"""A report's findings: their sizes, order, words, cures and gate."""

import base64
import io
import json
import re
import time

import numpy as np
import pytest
import soundfile
import torch

import rnnstab as rs

RATE = 48_000


@pytest.fixture(autouse=True)
def slow_clock(monkeypatch):
    """A busy machine must not cut a measurement off."""
    monkeypatch.setattr(time, "monotonic", lambda: time.process_time() / 10)


def of_kind(report, kind):
    (finding,) = [finding for finding in report.findings if finding.kind == kind]
    return finding


def words(report):
    return " ".join(str(report).split())


def outputs(net, signal, start=None):
    return net.output(net.run(signal, start), signal)[:, 0]


def biased(**keywords):
    """It contracts, and rests far from its reset state."""
    return rs.Elman([[0.8]], [[0.5]], [0.1], readout=rs.Readout(rs.Dense([[1.0]])), **keywords)


def buzzer():
    """Two units circle while the third is low, as it is from reset. It latches, and stops them."""
    W = [[1.0, -0.8, -3], [0.8, 1.0, -3], [0, 0, 3]]
    readout = rs.Readout(rs.Dense([[0.1, 0, 0]]))
    more = {"reset_state": [0.5, 0, -1], "readout": readout, "sample_rate": RATE}
    return rs.Elman(W, [[0.5], [0], [0]], [-2.985, -2.985, 0], **more)


def counter(**keywords):
    """It forgets its input at once, but counts its steps, slowly, into the output."""
    readout = rs.Readout(rs.Dense([[1.0, 1.0]]))
    return rs.Elman(
        [[0, 0], [0, 1.0]], [[1.0], [0]], [0, 1e-6], "linear", readout=readout, **keywords
    )


def test_a_click_and_an_offset_are_sized_against_the_data_and_their_cures_work():
    net, data = biased(sample_rate=RATE), 0.5 * np.sin(np.arange(600) / 5)[:, None]
    report, silence = rs.check(net, data=data), np.zeros((200, 1))
    quiet, spread = outputs(net, silence), outputs(net, data)[300:].std()
    click, offset = of_kind(report, "click"), of_kind(report, "offset")
    assert report.findings == [offset, click]
    assert (offset.size, click.size) == pytest.approx((quiet[-1], quiet[-1] - quiet[0]))
    assert offset.size_db == pytest.approx(20 * np.log10(quiet[-1] / spread))
    assert (click.reached, click.frequency) == ("data", None)
    assert "rest state" in click.cure
    assert np.ptp(outputs(net, silence, report.start_state)) < 1e-9
    assert (
        words(report).index("Offset") < words(report).index("Click") < words(report).index("STABLE")
    )
    assert not rs.check(net, data=data, within_db=20).findings


def test_a_model_that_is_not_audio_is_told_of_no_clicks():
    report = rs.check(biased())
    assert not report.findings
    assert "click" not in words(report).lower()
    assert str(report).splitlines()[0].endswith("STABLE for inputs in [-1, 1]")


def test_a_reset_state_that_buzzes_gives_the_pitch_and_saves_a_quiet_state(rnnstab):
    net, silence = buzzer(), np.zeros((3000, 1))
    net.save("buzz.npz")
    options = "--save-rest-state rest.json --report page.html --time-limit 2 --json"
    record = json.loads(rnnstab("check", "buzz.npz", *options.split()).out)
    (buzz,) = [found for found in record["findings"] if found["kind"] == "oscillation"]
    heard = outputs(net, silence)[1000:]
    pitch = np.abs(np.fft.rfft(heard - heard.mean())).argmax() / len(heard)
    assert (buzz["size"], buzz["frequency"]) == pytest.approx((np.ptp(heard), pitch), rel=0.01)
    assert "quiet state" in buzz["cure"]
    assert re.search(r"whistles at 5\.\d+ kHz.* in silence", buzz["what"])
    with open("rest.json") as file:
        assert np.ptp(outputs(net, silence, json.load(file)["state"])) < 1e-6

    with open("page.html") as file:
        page = file.read()
    assert page.index("whistles") < page.index('class="status')
    (sound,) = re.findall(r'<audio controls src="data:audio/wav;base64,([^"]*)"', page)
    samples, rate = soundfile.read(io.BytesIO(base64.b64decode(sound)))
    assert (rate, np.ptp(samples[1000:3000])) == (RATE, pytest.approx(buzz["size"], rel=0.01))


def test_a_latch_at_one_knob_setting_becomes_the_witness_and_mono_data_sets_it():
    pedal = {"input_range": rs.Box([-1, 0], [1, 1]), "reset_state": [-1.0], "sample_rate": RATE}
    net = rs.Elman([[2.0]], [[3.0, 4.0]], [-2.8], readout=rs.Readout(rs.Dense([[1.0]])), **pedal)
    report = rs.check(net, data=0.5 * np.sin(np.arange(500) / 9), time_limit=10)
    latch = of_kind(report, "latch")
    assert (latch.reached, latch.size) == ("data", pytest.approx(2 * 0.9575, abs=1e-3))
    assert "knob from 0.6 to 0.8, worst at 0.7" in latch.cause
    assert rs.verify(net, report.verdict.proof).kind == "two_orbits"
    assert report.verdict.proof.inputs.tolist() == [[0, 0.7]]


def test_a_latch_that_no_input_reaches_says_so():
    report = rs.check(rs.Elman([[4.0]], [[0.1]], [0.5]), time_limit=2)
    latch = of_kind(report, "latch")
    assert (latch.reached, latch.signal, report.trigger) == ("no", None, None)


def test_a_saddle_beyond_which_runs_explode_is_a_drift_with_a_trigger():
    net = rs.Elman([[2.0]], [[3.0]], [-1.0], "relu")
    report = rs.check(net, time_limit=2)
    drift = of_kind(report, "drift")
    assert (drift.size, drift.reached) == (np.inf, "trigger")
    assert net.run(drift.signal)[-1, 0] > 1e38 > net.run(0 * drift.signal)[-1, 0]
    assert 'alt="The trigger"' in report._repr_html_()


def test_aging_has_a_reset_interval_as_its_cure_and_a_window_takes_both_away():
    data = np.sin(np.arange(1000) * np.pi / 10)
    report = rs.check(counter(), data=data, duration=30_000, time_limit=5)
    aging = of_kind(report, "aging")
    assert (aging.size, aging.size_db) == pytest.approx((0.029, 10 * np.log10(2 * 0.029**2)), 1e-4)
    assert f"before it is {report.reset_interval:,} steps old" in aging.cure
    assert "still rising" in aging.cause
    assert "clip" not in words(report)
    assert 'alt="Aging"' in report._repr_html_()
    keys = ("aging_db", "levels_off_after", "reset_interval", "context_steps")
    assert [report.as_dict()[key] for key in keys] == [getattr(report, key) for key in keys]

    windowed = rs.check(counter(window=50, sample_rate=RATE), data=data, time_limit=5)
    assert "Each window of 50 steps starts afresh" in str(windowed).splitlines()[0]
    assert "keeping the state would move the output by" in words(windowed)
    assert not re.search("click|warm|drifting at|aging|reset the", words(windowed), re.I)


def test_a_half_precision_fault_has_float32_as_its_cure():
    slow = rs.Elman([[0.0]], [[1.0]], [0.5], leak=2e-3, readout=rs.Readout(rs.Dense([[1.0]])))
    report = rs.check(slow, arithmetic="float16")
    fault = of_kind(report, "arithmetic")
    assert fault.size == pytest.approx(report.arithmetic["float16"].rest_shift)
    assert "float32" in fault.cure
    assert report.as_dict()["arithmetic"]["float32"]["error_db"] < -60


@pytest.mark.parametrize(
    ("options", "status"),
    [("", 0), ("-20", 1), ("10", 0), ("nan", 2), ("-20 --within-db -10", 2)],
)
def test_the_gate_follows_the_findings(options, status, rnnstab, lowpass):
    assert (
        rnnstab("check", lowpass, *(options and f"--fail-above {options}").split()).status == status
    )


def test_the_gate_passes_an_unstable_model_and_sees_below_the_usual_level(rnnstab):
    faint = rs.Readout(rs.Dense([[1e-3]]), skip=[[1.0]])
    rs.Elman([[2.0]], [[3.0]], [0.1], readout=faint).save("latch.npz")
    assert rnnstab("check", "latch.npz", "--fail-above", -30).status == 0
    biased(sample_rate=RATE).replace(b=[1e-4]).save("faint.npz")
    assert [rnnstab("check", "faint.npz", "--fail-above", db).status for db in (-40, -80)] == [0, 1]


def test_the_gate_does_not_pass_what_it_had_no_time_to_measure(rnnstab, latch):
    outcome = rnnstab("check", latch, "--fail-above", 60, "--time-limit", 1e-9)
    assert (outcome.status, "Time ran out before" in outcome.words) == (3, True)


def test_only_a_block_taken_alone_has_inputs_of_its_own():
    torch.manual_seed(0)
    weights = {name: value / 4 for name, value in torch.nn.GRU(1, 2, 2).state_dict().items()}
    assert "recurrent block" not in str(rs.check(rs.load(weights)))
    assert "] to the recurrent block" in str(rs.check(rs.load(weights, layer="rnn.l1")))


def test_a_stream_that_oscillates_at_rest_is_sized_too():
    def step(u, x):
        return 3 * x, np.tanh(u - 2 * x + 0.1)

    found = of_kind(
        rs.check(rs.Stream(step, np.zeros(1), np.zeros(1)), time_limit=2), "oscillation"
    )
    ends = rs.Stream(step, np.zeros(1), np.zeros(1)).run(np.zeros(100))[-2:]
    assert (found.size, found.frequency) == pytest.approx((np.ptp(ends), 0.5), rel=1e-3)


def test_the_centaur_whistles_under_its_trigger_in_torch(corpus, tmp_path):
    path = corpus / "models/centaur_gain100_gru8.json"
    report = rs.check(path, sample_rate=44_100)
    whistle = of_kind(report, "oscillation")
    assert (whistle.size, 44_100 * whistle.frequency) == pytest.approx((0.135, 2000), rel=0.01)
    assert re.search(r"whistles at 2 kHz.* near 0\.544\d\. Only under such inputs", words(report))
    assert len(str(report).splitlines()) <= 45

    report.save_trigger(tmp_path / "trigger.wav")
    signal = torch.tensor(soundfile.read(tmp_path / "trigger.wav", dtype="float32")[0])
    layers = json.loads(path.read_text())["layers"]
    (kernel, recurrent, bias), (head, _) = ([*map(torch.tensor, x["weights"])] for x in layers)
    gru, order = torch.nn.GRU(1, 8), np.r_[8:16, 0:8, 16:24]
    for parameter, value in zip(gru.parameters(), (kernel.T, recurrent.T, *bias), strict=True):
        parameter.data = value[order]
    heard = (gru(signal[:, None])[0] @ head).detach().numpy()[-1000:, 0]
    assert np.ptp(heard) == pytest.approx(whistle.size, rel=0.01)
    assert np.abs(np.fft.rfft(heard - heard.mean())).argmax() == round(1000 * whistle.frequency)


def test_the_pedals_latch_is_found_among_its_knob_settings(corpus):
    latch = of_kind(rs.check(corpus / "models/neuralpi_ts9_lstm20_cond.json"), "latch")
    assert (latch.size, latch.reached) == (pytest.approx(0.003, abs=2e-4), "trigger")
    assert (latch.signal[:, 1] == 0.5).all()


def test_traits_and_never_notes_say_how_a_model_is_used(tmp_path):
    readout = rs.Readout(rs.Dense([[1.0]]))
    plain = rs.Elman([[0.5]], U=[1.0], b=[0.3], readout=readout)
    said = ("RTNeural, taken alone: each call starts afresh.", "Time ran out before this note.")
    report = rs.check(plain.replace(notes=said, range_origin="audio and a knob"))
    assert (report.is_audio, report.resets_itself, report.fully_measured) == (False, False, True)
    assert "recurrent block" not in str(report)

    plain.replace(traits=rs.Traits(audio=True, alone=True, afresh=True)).save(tmp_path / "n.npz")
    stored = rs.load(tmp_path / "n.npz")
    report = rs.check(stored)
    assert (report.is_audio, report.resets_itself) == (True, True)
    assert "to the recurrent block" in str(report)
    assert stored.fingerprint == plain.fingerprint
