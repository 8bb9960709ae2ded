"""The predictors against pyrenn, padasip and a reservoirpy echo state network (ESN).

Everything has one thread and is warm. Gains are in dB. A predictor is fitted to the first half of
a series, at most 5,000 samples, and scored on the rest. `--full` fits pyrenn to 5,000 samples
in place of 1,000, and adds more seeds, every generated series and ten million damaged samples.
"""

import contextlib
import sys
import tracemalloc
from pathlib import Path

from harness import CORPUS, print_table, timed

# isort: split
import numpy as np
import padasip
import pyrenn
from numpy.lib.stride_tricks import sliding_window_view
from reservoirpy.nodes import Reservoir, Ridge

import rnnstab as rs
from rnnstab.formats.signals import read_signal
from rnnstab.predict import PRNNPredictor, RNNPredictor, linear_rls, persistence, prediction_gain

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests" / "predict"))
import generated

FULL = "--full" in sys.argv
SPLIT = 5000
LIKE_PYRENN = {"neurons": 8, "taps": 9, "blend": False}  # 162 weights


def corpus(name, column=None):
    return read_signal(CORPUS / "series" / name, columns=column).values[:, 0]


LASER, SPEECH = corpus("santafe_laser.npy"), corpus("speech_jfk_16k.wav")
SCALED = (LASER - LASER[:SPLIT].mean()) / LASER[:SPLIT].std()


def new_pyrenn():
    np.random.seed(0)  # noqa: NPY002 (pyrenn draws from the global generator)
    return pyrenn.CreateNN([1, 8, 1], dIn=list(range(1, 11)), dIntern=[1])


def fitted_esn(radius=0.9, scale=0.3, ridge=1e-4, seed=0):
    reservoir = Reservoir(500, sr=radius, input_scaling=scale, bias=0.3, seed=seed)
    head = SCALED[:SPLIT, None]
    return (reservoir >> Ridge(ridge)).fit(head[:-1], head[1:], warmup=100)


def esn_gain(**settings):
    predictions = fitted_esn(**settings).run(SCALED[SPLIT - 1 : -1, None])
    return prediction_gain(SCALED[SPLIT:], predictions)


def laser_rows():
    for settings in [{"seed": seed} for seed in range(6 if FULL else 1)] + [{"rate": 0}]:
        seconds, predictor = timed(lambda s=settings: RNNPredictor(**s).fit(LASER[:SPLIT]), 1)
        gain = prediction_gain(LASER[SPLIT:], predictor.filter(LASER[SPLIT:]))
        yield f"`{predictor!r}`", f"{gain:.2f}", seconds, rs.certify(predictor.network_).status
    grid = [{"radius": r, "scale": s} for r in (0.5, 0.9) for s in (0.3, 1.0)]
    yield "500-unit ESN, best of 4 settings", f"{max(esn_gain(**s) for s in grid):.2f}", "", ""


def gain_row(name, x):
    split = min(len(x) // 2, SPLIT)
    gains = [
        RNNPredictor().fit(x[:split]).score(x[split:]),
        RNNPredictor(rate=0).fit(x[:split]).score(x[split:]),
        RNNPredictor().partial_fit(x[:split]).score(x[split:]),
        *(prediction_gain(x[split:], simple(x)[split:]) for simple in (linear_rls, persistence)),
    ]
    return name, *(f"{gain:.2f}" for gain in gains)


def series_rows():
    yield gain_row("sunspots", corpus("sunspots_yearly.csv"))
    yield gain_row("Mauna Loa CO2", corpus("co2_mauna_loa_weekly.csv"))
    for column in ("yEst", "yVal"):
        yield gain_row(f"cascaded tanks, {column}", corpus("cascaded_tanks.csv", column))
    yield gain_row("speech", SPEECH)
    for make in generated.KINDS if FULL else (generated.echo, generated.tired_oscillator):
        yield gain_row(f"generated: {make.__name__}", make(4000, seed=11))


def speech_rows():
    """Online from the first sample, with no linear filter blended in unless it says so."""
    for settings in (
        {"modules": 1, "stage": None, "blend": False},
        {"stage": None, "blend": False},
        {"blend": False},
        {"modules": 1, "stage": None, "blend": False, "method": "gradient"},
        {"blend": False, "method": "gradient", "stage": "lms"},
        {"blend": False, "method": "gradient"},
        {},
    ):
        predictor = PRNNPredictor(**settings)
        seconds, predictions = timed(lambda p=predictor: p.filter(SPEECH), 1)
        gain = prediction_gain(SPEECH[SPLIT:], predictions[SPLIT:])
        yield f"`{predictor!r}`", f"{gain:.2f}", len(SPEECH) / seconds


def fit_row():
    """Both are scored with frozen weights. Ours gets the fewest iterations that match pyrenn."""
    head, rest = np.split(SCALED, [SPLIT if FULL else 1000])
    with contextlib.redirect_stdout(None):
        theirs, net = timed(lambda: pyrenn.train_LM(head, head, new_pyrenn(), k_max=30), 1)
    goal = prediction_gain(rest, pyrenn.NNOut(SCALED, net)[len(head) :])
    for count in range(1, 51):
        predictor = RNNPredictor(**LIKE_PYRENN, iterations=count).fit(head)
        gain = prediction_gain(rest, predictor.filter(rest, learn=False))
        if gain >= goal:
            break
    ours, _ = timed(lambda: predictor.fit(head))
    task = f"`fit`, {predictor.weights_.size} weights, {gain:.1f} dB"
    peer = f"pyrenn, {net['N']} weights, {goal:.1f} dB"
    return task, len(head) / ours, peer, len(head) / theirs, theirs / ours, 20


def speed_rows():
    def rate(samples, **settings):
        x = np.resize(SCALED, samples)
        return samples / timed(lambda: RNNPredictor(**settings).filter(x), 5)[0]

    yield fit_row()
    data, net = pyrenn.prepare_data(SCALED[:2000], SCALED[:2000], new_pyrenn())
    theirs = 2000 / timed(lambda: pyrenn.RTRL(net, data))[0]
    ours = rate(10**5, **LIKE_PYRENN, method="gradient")
    yield "online RTRL, 162 weights", ours, "pyrenn's RTRL, no update", theirs, ours / theirs, 100

    x = np.resize(SCALED, 50_004)
    windows = sliding_window_view(x[:-1], 4).copy()
    theirs = 50_000 / timed(lambda: padasip.filters.FilterNLMS(4).run(x[4:], windows), 5)[0]
    for settings, target in (
        ({"method": "normalised", "blend": False}, 20),
        ({"method": "normalised"}, 20),
        ({"method": "kalman"}, ""),
    ):
        ours = rate(10**6, neurons=2, taps=4, **settings)
        task = "2 neurons, 4 taps, " + ", ".join(f"{k}={v}" for k, v in settings.items())
        yield task, ours, "padasip's NLMS", theirs, ours / theirs, target

    esn, ours = fitted_esn(), rate(20_000)
    theirs = len(SCALED) / timed(lambda: esn.run(SCALED[:, None]))[0]
    yield "default `filter`", ours, "500-unit ESN, not learning", theirs, ours / theirs, 2


def endurance_rows():
    predictor = RNNPredictor()
    for million in range(1, 11):
        x = generated.hostile(10**6, seed=million)
        tracemalloc.start()
        finite = int(np.isfinite(predictor.filter(x)).sum())
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield million, f"{finite:,}", peak / 1e6, rs.certify(predictor.network_).status


if __name__ == "__main__":
    RNNPredictor(iterations=1).fit(LASER[:100])
    print_table(["task", "samples/s", "peer", "its samples/s", "ratio", "target"], speed_rows())
    print_table(["Santa Fe laser", "gain", "fit (s)", "verdict"], laser_rows())
    header = ["series", "default", "no feedback", "no `fit`", "linear RLS", "persistence"]
    print_table(header, series_rows())
    print_table(["speech, online", "gain", "samples/s"], speech_rows())
    if FULL:
        print_table(["million", "finite predictions", "peak (MB)", "verdict"], endurance_rows())
