"""Call live Keras layers as runtimes, and leave them as they were."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.common import runtime, wiring
from rnnstab.formats.common.blocks import Layer
from rnnstab.formats.keras.layers import BUILD_IT, PACKAGES
from rnnstab.intervals import Array
from rnnstab.networks import Dense, Network, Stack

PRECISIONS = {"float16": 2.0**-10, "bfloat16": 2.0**-7}
TENSOR_FLOAT32 = 2.0**-10  # in which accelerators multiply float32 by default
# Settings that decide what a call takes and returns, and not what a step computes.
PLAIN_CALL = {"return_sequences": True, "return_state": True} | dict.fromkeys(
    ("stateful", "go_backwards", "time_major"), False
)
CHECK_LAYERS = "Open its recurrent layers alone, with layer= or load_all."
ANY_WIDTH = 3  # for a layer that acts on each value alone


def confirm(layer: Any, read: Sequence[Layer]) -> None:
    """Refuse the layers `read` from a recurrent layer, unless it computes what they do."""
    networks = [each.read(linked=False) for each in read]
    run = runtime.Runtime(partial(_run_recurrent, layer, networks), _precision(layer))
    cause = own_code(layer) or f"{layer.name} does not compute what its config says"
    runtime.confirm(Stack(networks), run, cause=cause, cure=BUILD_IT)


def confirm_model(model: Any, network: Network, widths: dict[str, int], shown: list[int]) -> None:
    """Refuse a whole network unless, from reset, it gives these outputs of the model.

    `widths` are those of the inputs that are no state, by name. Some may be given once a call.
    """
    ends = np.cumsum(list(widths.values()))
    columns = dict(zip(widths, np.split(np.arange(network.input_size), ends), strict=False))
    ports = [(tensor._keras_history[0].name, tuple(tensor.shape)) for tensor in model.inputs]
    ports = [(name if len(ports) > 1 else next(iter(widths)), shape) for name, shape in ports]
    once = any(len(shape) == 2 and name in columns for name, shape in ports)
    layers = [layer for layer in model._flatten_layers() if hasattr(layer, "stateful")]

    def run(_: Array, inputs: Array) -> tuple[None, Array]:
        given = [
            inputs[:, :, columns[name]] if name in columns else np.zeros((1, len(inputs[0]), n[-1]))
            for name, n in ports
        ]
        given = [
            (x[0] if len(shape) == 2 else x.swapaxes(0, 1)).astype(model.dtype)
            for x, (_, shape) in zip(given, ports, strict=True)
        ]
        with ExitStack() as stack:
            for layer in layers:
                stack.enter_context(_borrowed(layer, {"stateful": False}))
            # `call` does not insist on the length and the batch that the model was built for.
            results = runtime.leaves(model.call(given if given[1:] else given[0], training=False))
        outputs = [_array(results[number]) for number in shown]
        return None, np.hstack([y[:, -1] if y.ndim == 3 else y for y in outputs])[None]

    if not network.has_readout or network.traits.softmax:
        return
    steps = 1 if once else runtime.STEPS  # what is given once cannot change from step to step
    beside = runtime.Runtime(run, max(map(_precision, model.layers)), steps, network.reset_state)
    if (found := runtime.mismatch(network, beside)) and found.ran:
        cause = own_code(model) or f"{model.name} does not compute what its config says"
        raise InputError(f"{cause}. Run beside what was read, {found.text}. {CHECK_LAYERS}")


def difference(layer: Any, part: wiring.Part) -> str:
    """How a layer without a state differs from the steps read from it; empty if it does not."""

    def run(_: Array, inputs: Array) -> tuple[None, Array]:
        flat = getattr(layer.input_spec, "ndim", None) == 2
        outputs = layer(inputs.reshape(-1, inputs.shape[2]) if flat else inputs, training=False)
        return None, _array(outputs).reshape(*inputs.shape[:2], -1)

    found = runtime.mismatch(_Stateless(part), runtime.Runtime(run, _precision(layer)))
    return "" if found is None else own_code(layer) or found.text


def own_code(layer: Any) -> str:
    for inner in layer._flatten_layers():
        for key in ("activation", "recurrent_activation"):
            function = getattr(inner, key, None)
            package = str(getattr(function, "__module__", None)).partition(".")[0]
            if function is not None and package not in (*PACKAGES, "tensorflow"):
                name = getattr(function, "__name__", type(function).__name__)
                return f"its {key} {name:.40} is not Keras's own"
    return ""


def _run_recurrent(
    layer: Any, networks: list[Network], starts: Array, inputs: Array
) -> tuple[Array, Array]:
    states = []
    for network, span in zip(networks, Stack(networks).spans, strict=True):
        start = starts[:, span].astype(layer.dtype)
        states.append([start[:, part] for part in network.state_parts.values()])
    nested = [parts if len(parts) > 1 else parts[0] for parts in states]
    inputs = inputs.astype(layer.dtype)
    state = nested if len(states) > 1 else states[0]
    with _borrowed(layer, PLAIN_CALL):
        if hasattr(layer, "go_backwards"):
            sequence, *state = layer(inputs.swapaxes(0, 1), initial_state=state, training=False)
            outputs = list(_array(sequence).swapaxes(0, 1))
        else:  # a cell
            outputs, state = [], states[0]
            for u in inputs:
                y, state = layer(u, state, training=False)
                outputs.append(_array(y))
    return np.hstack([_array(part) for part in runtime.leaves(state)]), np.array(outputs)


@contextmanager
def _borrowed(layer: Any, settings: dict[str, bool]) -> Iterator[None]:
    with ExitStack() as stack:
        weights = set(map(id, layer.weights))
        for variable in layer.variables:  # dropout draws its masks even when it uses none
            if id(variable) not in weights:
                stack.callback(variable.assign, np.array(variable.numpy()))
        for name, value in settings.items():
            if hasattr(layer, name):
                stack.callback(setattr, layer, name, getattr(layer, name))
                setattr(layer, name, value)
        yield


def _precision(layer: Any) -> float:
    own = PRECISIONS.get(str(layer.compute_dtype), runtime.FLOAT32)
    devices = (str(getattr(getattr(w, "value", w), "device", "cpu")) for w in layer.weights)
    accelerated = any(device and "cpu" not in device.lower() for device in devices)
    # Backends compute in float32 unless they are set up for more.
    return max(own, TENSOR_FLOAT32 if accelerated else runtime.FLOAT32)


def _array(tensor: Any) -> Array:
    plain = tensor.detach().cpu().double() if hasattr(tensor, "detach") else tensor
    return np.asarray(plain).astype(np.float64)


class _Stateless:
    state_size = 0

    def __init__(self, part: wiring.Part) -> None:
        self.steps, self.softmax = part.steps or [], part.softmax
        widths = (step.W.shape[1] for step in self.steps if isinstance(step, Dense))
        self.input_size = next(widths, ANY_WIDTH)

    def step(self, x: Array, u: Array) -> Array:
        return x

    def output(self, x: Array, u: Array) -> Array:
        from scipy.special import softmax

        for step in self.steps:
            u = step.activation(u @ step.W.T + step.b) if isinstance(step, Dense) else step(u)
        return softmax(u, axis=-1) if self.softmax else u
