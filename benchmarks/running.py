"""Compiled runs of one stream, against NumPy loops, torch and onnxruntime.

Everything has one thread and is warm; times are the best of three, or of fifteen taken in turns
beside onnxruntime. The NumPy loops are written for the one network, with the input taps taken out
of the loop, and are timed on the first 30,000 samples (all million with `--full`). Torch runs
default-initialised float64 modules in inference mode. Onnxruntime has no float64 recurrent
operators, so it is compared in float32. The long run is a minute of audio (an hour with `--full`).
"""

import resource
import sys
import time
import tracemalloc
from functools import partial

from harness import print_table, timed

# isort: split
import numpy as np
import onnx
import onnxruntime
import torch
from numpy.lib.stride_tricks import sliding_window_view
from rich.console import Console
from rich.progress import track

import rnnstab as rs
from rnnstab.running.arithmetics import ARITHMETICS
from rnnstab.running.long_runs import play, repeating

FULL = "--full" in sys.argv
SAMPLES, AUDIO_RATE = 1_000_000, 48_000
ONNX_BLOCK = 4_800  # samples a call; longer and shorter blocks are no faster
# Where each of ONNX's blocks of rows is in torch's order.
ONNX_ORDER = {"RNN": [0], "GRU": [1, 0, 2], "LSTM": [0, 3, 1, 2]}


def narma_loop(net, signal):
    order, weights = len(net.feedback), net.feedback[::-1].copy()
    drive = np.convolve(signal, net.feedforward)[: len(signal)] + net.bias
    y = np.zeros(order + len(signal))
    for k, c in enumerate(drive):
        y[order + k] = 1.0 / (1.0 + np.exp(-(weights @ y[k : order + k] + c)))
    return y[order:]


def pipelined_loop(net, signal):
    taps, modules = net.taps, net.modules
    padded = np.concatenate([np.zeros(modules + taps - 1), signal])
    drive = sliding_window_view(padded, taps)[:, ::-1] @ net.W[:, :taps].T + net.W[:, taps]
    F, y, out = net.W[:, taps + 1 :], np.zeros((modules, net.neurons)), np.empty(len(signal))
    for k in range(len(signal)):
        for i in reversed(range(modules)):
            if i + 1 < modules:
                y[i, 0] = y[i + 1, 0]
            y[i] = 1.0 / (1.0 + np.exp(-(F @ y[i] + drive[k + modules - 1 - i])))
        out[k] = y[0, 0]
    return out


def chapter_rows(rng):
    signal = rng.uniform(-1, 1, SAMPLES)
    head = signal if FULL else signal[:30_000]
    cases = [
        (f"NARMA({p}, {q})", rs.NARMA(rng.uniform(-3, 3, p) / p, rng.normal(size=q)), narma_loop)
        for p, q in ((1, 1), (4, 3), (10, 10), (20, 20))
    ] + [
        (
            f"Pipelined, {m} modules of {n}, {p} taps",
            rs.Pipelined(rng.uniform(-1, 1, (n, p + 1 + n)), m),
            pipelined_loop,
        )
        for m, n, p in ((5, 2, 4), (8, 4, 10))
    ]
    for name, net, loop in cases:
        net.run(signal)
        ours, states = timed(lambda net=net: net.run(signal))
        theirs, expected = timed(lambda net=net, loop=loop: loop(net, head))
        tracemalloc.start()
        net.run(signal)
        extra = tracemalloc.get_traced_memory()[1] - states.nbytes
        tracemalloc.stop()
        ours, theirs = 1e9 * ours / SAMPLES, 1e9 * theirs / len(head)
        gap = np.abs(states[: len(head), 0] - expected).max()
        yield name, ours, theirs, theirs / ours, f"{gap:.0e}", extra / 1e6


def onnx_session(kind, module, head=None):
    """With a `head`, an LSTM and that readout, which takes its state and gives it back."""

    def blocks(name):
        parts = np.split(getattr(module, name).detach().float().numpy(), len(ONNX_ORDER[kind]))
        return np.concatenate([parts[k] for k in ONNX_ORDER[kind]])[None]

    weights = {
        "W": blocks("weight_ih_l0"),
        "R": blocks("weight_hh_l0"),
        "B": np.hstack([blocks("bias_ih_l0"), blocks("bias_hh_l0")]),
    }
    extra = {"linear_before_reset": 1} if kind == "GRU" else {}
    make = onnx.helper
    taken, given, operands = ["X"], ["Y"], ["X", *weights]
    if head is not None:
        taken, given, operands = ["X", "h", "c"], ["Y", "H", "C"], [*operands, "", "h", "c"]
    nodes = [make.make_node(kind, operands, given, hidden_size=module.hidden_size, **extra)]
    if head is not None:
        weights["head"], given = head.T.astype(np.float32), ["out", "H", "C"]
        nodes.append(make.make_node("MatMul", ["Y", "head"], ["out"]))
    x, y = (
        [make.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in names]
        for names in (taken, given)
    )
    tensors = [onnx.numpy_helper.from_array(value, name) for name, value in weights.items()]
    model = make.make_model(
        make.make_graph(nodes, "cell", x, y, tensors),
        opset_imports=[make.make_opsetid("", 17)],
        ir_version=8,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def cell_row(rng, kind, units, inputs):
    steps = 50_000 if FULL else 8_000
    module = getattr(torch.nn, kind)(inputs, units).double()
    net, session = rs.load(module), onnx_session(kind, module)
    signal = rng.uniform(-1, 1, (steps, inputs))
    tensor, single = torch.from_numpy(signal), signal[:, None].astype(np.float32)
    in_runtime = partial(session.run, None, {"X": single})
    ours, states = timed(lambda: net.run(signal))
    with torch.inference_mode():
        in_torch, (expected, _) = timed(lambda: module(tensor))
    turns = [
        [timed(run, 1)[0] for run in (partial(net.run, signal, arithmetic="float32"), in_runtime)]
        for _ in range(15)
    ]
    in_single, in_onnx = np.min(turns, axis=0)
    for rough in (in_runtime()[0][:, 0, 0], net.run(signal, arithmetic="float32")[:, :units]):
        np.testing.assert_allclose(rough, expected, atol=1e-4)
    gap = np.abs(states[:, :units] - expected.numpy()).max()
    double, single = (
        [1e9 * t / steps for t in pair] for pair in ((ours, in_torch), (in_single, in_onnx))
    )
    return kind, units, inputs, *double, in_torch / ours, f"{gap:.0e}", *single, in_onnx / in_single


def long_run_row(rng):
    """Both take each second of a looped signal in turn, so that they meet the same load."""
    seconds, module, head = 3600 if FULL else 60, torch.nn.LSTM(1, 40), rng.normal(size=(1, 40))
    net = rs.load(module).replace(readout=rs.Readout(rs.Dense(head)))
    session, signal = onnx_session("LSTM", module, head), rng.uniform(-1, 1, (AUDIO_RATE, 1))
    blocks = signal.astype(np.float32).reshape(-1, ONNX_BLOCK, 1, 1)
    x, (h, c) = net.reset_state, np.zeros((2, 1, 1, 40), np.float32)
    net.run(signal, arithmetic="float32")
    times, peaks = np.zeros(2), []
    shown = track(range(seconds), "Seconds of audio", console=Console(stderr=True), transient=True)
    for second in shown:
        clock = [time.thread_time()]
        span = second * AUDIO_RATE, (second + 1) * AUDIO_RATE
        for piece in play(net, x, repeating(signal), *span, arithmetic=ARITHMETICS["float32"]):
            x = piece.last
        clock.append(time.thread_time())
        for block in blocks:
            y, h, c = session.run(None, {"X": block, "h": h, "c": c})
        times += np.diff([*clock, time.thread_time()])
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3)
    gap = np.abs(piece.outputs[-10:].ravel() - y[-10:].ravel()).max()
    return seconds, *times, times[0] / times[1], f"{gap:.0e}", peaks[-1] - peaks[1]


def main():
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    torch.set_num_threads(1)
    # First, so that no other table has raised the peak of memory.
    print_table(
        ["Seconds of audio", "Ours, s", "onnxruntime, s", "Share", "Last gap", "Growth, MB"],
        [long_run_row(rng)],
    )
    print_table(
        ["A million samples", "ns a step", "NumPy loop", "Ratio", "Gap", "MB beyond the output"],
        chapter_rows(rng),
    )
    sizes = [(8, 1), (16, 1), (32, 1), (40, 1), (64, 1), (64, 40), (128, 1), (256, 1)]
    double = ["ns a step, float64", "torch", "Ratio", "Gap"]
    print_table(
        ["Cell", "Units", "Inputs", *double, "ns a step, float32", "onnxruntime", "Ratio"],
        (cell_row(rng, kind, *size) for kind in ONNX_ORDER for size in sizes),
    )


if __name__ == "__main__":
    main()
