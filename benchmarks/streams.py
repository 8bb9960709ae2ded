"""What a stream costs beside a bare loop over its runtime, and whether its memory grows."""

import tempfile
import time
import tracemalloc
from pathlib import Path

from harness import CORPUS, print_table  # isort: skip

import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter
from onnx import helper, numpy_helper

import rnnstab as rs
from rnnstab.budget import Budget
from rnnstab.running.long_runs import affordable_steps, play, repeating

SPEECH = CORPUS / "series" / "speech_jfk_16k.wav"
MODELS = {
    "silero_vad_16k_op15_lstm128.onnx": {"frame": 576, "hop": 512},
    "dtln_model1_lstm2x128.onnx": {"frame": 512, "hop": 128, "spectrum": "magnitude"},
    "gtcrn_gru14nodes.onnx": {
        "frame": 512,
        "hop": 256,
        "taper": "sqrt-hann",
        "spectrum": "complex",
    },
}
STEPS, ROUNDS = 300, 7


def onnx_loop(path, states, rows):
    """In these files the data is the first input, and the states follow the first output."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, settings)
    first = session.get_inputs()[0]
    shape = [n if isinstance(n, int) else -1 for n in (1, *first.shape[1:])]
    frames = rows.astype(np.float32).reshape(len(rows), *shape)
    held = {"sr": np.array(16000)} if "silero" in path.name else {}

    def run():
        feeds = held | states
        for frame in frames:
            feeds[first.name] = frame
            feeds.update(zip(states, session.run(None, feeds)[1:], strict=True))

    return run


def litert_loop(path, rows):
    runtime = Interpreter(str(path), num_threads=1)
    runtime.allocate_tensors()
    near, state, far = (entry["index"] for entry in runtime.get_input_details())
    mask, new = (entry["index"] for entry in runtime.get_output_details())
    frames = rows.astype(np.float32).reshape(len(rows), 2, 1, 1, -1)

    def run():
        runtime.set_tensor(state, np.zeros((1, 2, 128, 2), np.float32))
        for frame in frames:
            runtime.set_tensor(near, frame[0])
            runtime.set_tensor(far, frame[1])
            runtime.invoke()
            runtime.get_tensor(mask)
            runtime.set_tensor(state, runtime.get_tensor(new))

    return run


def row(name, stream, rows, bare):
    model = stream.as_run

    def ours(steps=STEPS):
        for _ in play(model, model.reset_state, repeating(rows), 0, steps):
            pass

    times = np.empty((ROUNDS, 2))
    for index in np.ndindex(times.shape):  # by turns, so that a busy machine slows both
        start = time.process_time()
        (bare, ours)[index[1]]()
        times[index] = time.process_time() - start
    peaks = []
    short = affordable_steps(model, Budget(0.25))
    for steps in (short, 8 * short):
        tracemalloc.start()
        ours(steps)
        peaks.append(tracemalloc.get_traced_memory()[1] / 2**20)
        tracemalloc.stop()
    theirs, own = 1e6 * times.min(axis=0) / STEPS
    return name, theirs, own, own / theirs, f"{short:,}", *peaks


def small_model(folder):
    """A GRU of 8 units with a readout, where the call itself is nearly all of the cost."""
    rng, state = np.random.default_rng(0), [1, 1, 8]
    shapes = {"W": (1, 24, 1), "R": (1, 24, 8), "V": (8, 1)}
    stored = [numpy_helper.from_array(rng.random(s, np.float32), n) for n, s in shapes.items()]
    nodes = [
        helper.make_node("GRU", ["x", "W", "R", "", "", "h"], ["", "hn"], hidden_size=8),
        helper.make_node("MatMul", ["hn", "V"], ["y"]),
    ]
    ports = {"x": [1, 1, 1], "h": state, "y": [1, 1, 1], "hn": state}
    x, h, y, hn = (helper.make_tensor_value_info(n, 1, shape) for n, shape in ports.items())
    graph = helper.make_graph(nodes, "gru", [x, h], [y, hn], stored)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    (path := Path(folder) / "gru8.onnx").write_bytes(model.SerializeToString())
    return path


def rows():
    with tempfile.TemporaryDirectory() as folder:
        stream, samples = rs.load_stream(path := small_model(folder)), np.sin(np.c_[:STEPS])
        yield row(path.name, stream, samples, onnx_loop(path, stream.reset_state, samples))
    for name, framing in MODELS.items():
        path, data = CORPUS / "models" / name, rs.frames(SPEECH, **framing)
        stream = rs.load_stream(path, width=data.width, sample_rate=data.sound_rate)
        frames = data.samples[:STEPS]
        yield row(name, stream, frames, onnx_loop(path, stream.reset_state, frames))
    path = CORPUS / "models" / "dtln_aec_128_stage1.tflite"
    frames = np.tile(rs.frames(SPEECH, 512, 128, spectrum="magnitude").samples[:STEPS], 2)
    yield row(path.name, rs.load_stream(path), frames, litert_loop(path, frames))


if __name__ == "__main__":
    memory = ["Steps", "Peak MiB", "In 8 times as many"]
    print_table(["Model", "Bare loop, µs a step", "Stream, µs", "Ratio", *memory], rows())
