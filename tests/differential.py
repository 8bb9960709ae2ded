"""The differential campaign: random models, each read back and run beside its own runtime.

A model fails if its network's outputs are not the runtime's, if it is refused, or if it is called
stable and two of the runtime's runs stay apart under one input.
"""

import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import graph_models
import numpy as np
import onnx_models
import onnxruntime
import torch

import rnnstab as rs
from rnnstab.budget import Budget
from rnnstab.checking.sources import open_subject

COMPARED_STEPS, LEAD_IN, SHARED_STEPS = 9, 8, 120
SECONDS = 0.15  # for each verdict


class Written(NamedTuple):
    """`run` gives the runtime's outputs for (steps, 2) inputs, from reset or from a random state.

    `called` is that of the very file, if it takes only sequences of one length.
    """

    source: Any
    run: Callable
    tolerance: float = 1e-4
    options: dict = {}  # noqa: RUF012
    called: Callable | None = None


def start(size, rng):
    return np.float32(np.zeros((1, size)) if rng is None else rng.uniform(-1, 1, (1, size)))


def on_onnxruntime(path, size):
    return lambda inputs, rng: graph_models.play(path, inputs, start(size, rng))[0]


def on_torch(step):
    @torch.no_grad()
    def run(inputs, rng):
        state, outputs = torch.tensor(start(step.size, rng)), []
        for u in torch.tensor(inputs):
            y, state = step(u[None], state)
            outputs.append(y[0].numpy())
        return np.array(outputs)

    return run


def onnx_nodes(seed, folder):
    size = onnx_models.write_random_step(path := folder / "m.onnx", seed)
    return Written(path, on_onnxruntime(path, size))


def torch_step(seed, folder):
    step = graph_models.random_step(seed)
    path = graph_models.export_step(folder / "m.onnx", step)
    return Written(path, on_onnxruntime(path, step.size))


def torch_sequence(seed, folder):
    step = graph_models.random_step(seed)
    model = graph_models.Sequence(step, last_only=seed % 2)
    path = graph_models.export(folder / "m.onnx", model, torch.zeros(COMPARED_STEPS, 1, 2))

    def called(inputs):
        session = onnxruntime.InferenceSession(path)
        return session.run(None, {session.get_inputs()[0].name: inputs[:, None]})[0].reshape(-1, 2)

    return Written(path, on_torch(step), called=called)


def torch_live(seed, _):
    step = graph_models.random_step(seed)
    example = torch.zeros(1, 2), torch.zeros(1, step.size)
    return Written(step, on_torch(step), options={"example": example, "state": "state=output1"})


def keras_model(seed, folder):
    import keras_models

    source = model = keras_models.random_model(seed)
    if seed % 3:
        model.save(source := folder / ("m.h5" if seed % 3 == 1 else "m.keras"))
    return Written(source, torch.no_grad()(lambda inputs, _: model(inputs[None]).numpy()[0]), 2e-5)


FAMILIES = {
    "ONNX, node by node": onnx_nodes,
    "torch, exported as a step": torch_step,
    "torch, exported as a sequence": torch_sequence,
    "torch, live": torch_live,
    "Keras, saved or live": keras_model,
}


def trial(family, seed, folder):
    """Counts of what became of one model. Those of failures start with FAILED."""
    rng, counts = np.random.default_rng(seed), Counter(["models"])
    with warnings.catch_warnings(action="ignore"):
        written = FAMILIES[family](seed, folder)
        found = open_subject(written.source, None, **written.options)
    if isinstance(found, rs.Network):
        counts["compared" if matches(found, written, rng) else "FAILED: outputs differ"] += 1
        verdict = rs.certify(found, time_limit=SECONDS)
    else:
        verdict = found.report(None, None, Budget.lasting(SECONDS), 0, lambda _: None).verdict
    counts["FAILED: assumes something"] += bool(verdict.assumptions) and family != "torch, live"
    counts[str(verdict.status)] += 1
    if verdict.status == "stable":
        counts["FAILED: runs stay apart"] += stay_apart(written.run, rng, period=1 + seed % 2)
    return +counts


def matches(net, written, rng):
    inputs = np.float32(2 * rng.standard_normal((COMPARED_STEPS, 2)))
    theirs = written.called(inputs) if written.called else written.run(inputs, None)
    ours = net.output(net.run(inputs), inputs)[-len(theirs) :]
    allowed = written.tolerance * max(1, np.abs(theirs).max())
    return ours.shape == theirs.shape and np.abs(ours - theirs).max() <= allowed


def stay_apart(run, rng, period):
    """Two runs get random starts and inputs, and then the same constant or alternating input."""
    cycle, leads = rng.uniform(-1, 1, (period, 2)), rng.uniform(-1, 1, (2, LEAD_IN, 2))
    for steps in (SHARED_STEPS, 40 * SHARED_STEPS):  # the second is for slow rates
        shared = np.resize(cycle, (steps, 2))
        a, b = (run(np.float32([*lead, *shared]), rng)[-4:] for lead in leads)
        if np.allclose(a, b, 1e-3, 1e-3):
            return False
    return True
