"""A live module with a forward of its own, read through torch's ONNX exporter."""

import contextlib
import dataclasses
import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rnnstab.formats.common import whole as wholes
from rnnstab.formats.common.blocks import TRACED
from rnnstab.formats.common.options import Options
from rnnstab.formats.common.runtime import generators_kept
from rnnstab.formats.common.whole import Whole
from rnnstab.formats.onnx.model import read_bytes
from rnnstab.formats.torch.calling import borrowed, dtype_of
from rnnstab.formats.torch.trial_calls import SAME_RUN, Example, example_of, next_states
from rnnstab.graphs.flow import Ids, Unmodelled
from rnnstab.intervals import Array
from rnnstab.networks import Traits

OPSET = 17  # the first with layer normalisation as one node


def read_whole(module: Any, options: Options) -> Whole:
    with generators_kept(), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracer's doubts are settled by running the module
        with borrowed(module):
            example = example_of(module, options.example)
        streams = _keeps_its_state(module, example)
        with borrowed(module):
            results = example.call(module)
        outputs = [f"output{number}" for number in range(len(results))]
        pairs = options.state or _pairs(example, results, outputs)
        content = _exported(module, example, outputs)
        read = read_bytes(content, Path(), dataclasses.replace(options, state=pairs)).whole
        assert read is not None
        whole = read()
        if not whole.backwards:
            _confirm(module, example, outputs, whole.call)
    if streams or (options.example is None and whole.window):  # the trial's length is not its own
        whole.window, whole.traits = None, Traits(afresh=not streams)
    shapes = ", ".join(f"{name} {tuple(x.shape)}" for name, x in example.tensors.items())
    whole.notes += [f"It was called with {shapes}.", TRACED]
    return whole


def _keeps_its_state(module: Any, example: Example) -> bool:
    """Whether a call goes on from the one before. It must do so just as a longer call would."""
    # From the usual example, which is all zeros, a state may never move.
    given = [torch.randn_like(x) if x.is_floating_point() else x for x in example.tensors.values()]
    with borrowed(module):
        first, second = example.call(module, given), example.call(module, given)
    if all(torch.allclose(a, b, 0, 0, equal_nan=True) for a, b in zip(first, second, strict=True)):
        return False
    x, *others = given
    for axis in (axis for axis in range(x.ndim) if x.shape[axis] > 1 and not others):
        with borrowed(module), contextlib.suppress(Exception):  # that axis is not time
            y = example.call(module, [torch.cat([x, x], axis)])[0]
            tail = y[tuple(slice(-size, None) for size in second[0].shape)]
            if torch.allclose(tail, second[0], SAME_RUN, SAME_RUN):
                return True
    raise Unmodelled(
        "two equal calls of it give different results. Have forward take and return its state"
    )


def _pairs(example: Example, results: list[Any], outputs: list[str]) -> str | None:
    """Each state and the output that holds its next value, as the option `state` takes them."""
    if not (names := example.state_names):
        return None
    places = next_states(example, results)
    # By torch's custom the state comes last, but a readout of it may have the same shape.
    if not places or (places[1:] and _is_computed_from(results[-1], results[0])):
        raise Unmodelled(
            f"it is not clear which result is the next {names[0]}. Name it, as in "
            f"state='{names[0]}={outputs[-1]}'"
        )
    return ",".join(f"{name}={outputs[k]}" for name, k in zip(names, places[0], strict=True))


def _is_computed_from(later: Any, earlier: Any) -> bool:
    if later.shape != earlier.shape or torch.equal(later, earlier):
        return False
    if not (later.requires_grad and earlier.requires_grad):
        return True  # it cannot be ruled out
    slope = torch.autograd.grad(later.sum(), earlier, allow_unused=True, retain_graph=True)[0]
    return slope is not None


class _PlainLerp(torch.overrides.TorchFunctionMode):
    """The exporter would write `lerp` as a choice between two equal formulas."""

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (torch.lerp, torch.Tensor.lerp) and not kwargs:
            start, end, weight = args
            return start + weight * (end - start)
        return function(*args, **kwargs or {})


class _Flat(torch.nn.Module):
    """Takes and returns plain tensors, and no tensor twice."""

    def __init__(self, module: Any, example: Example) -> None:
        super().__init__()
        self.module, self.example = module, example

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        with _PlainLerp():
            results = self.example.call(self.module, list(tensors))
        return tuple(result.clone() for result in results)


def _exported(module: Any, example: Example, outputs: list[str]) -> bytes:
    buffer, tensors = io.BytesIO(), example.tensors
    try:
        with borrowed(module):
            torch.onnx.export(
                _Flat(module, example).eval(),
                tuple(tensors.values()),
                buffer,  # type: ignore[arg-type]
                input_names=list(tensors),
                output_names=outputs,
                opset_version=OPSET,
                do_constant_folding=False,
                dynamo=False,
            )
    except Exception as error:  # a model's own code raises every kind
        raise Unmodelled(f"torch cannot export it ({error!s:.160})") from None
    return buffer.getvalue()


def _confirm(module: Any, example: Example, outputs: list[str], call: wholes.Call) -> None:
    """A trace holds only the branches that one call took, so the module itself is run."""
    size = call.recorder.flow.size

    def run(values: Array, ids: Ids) -> Array:
        known = np.full(size, np.nan)
        known[ids] = call.run(values, ids) if call.run else np.nan
        given = [
            torch.tensor(values[call.ports[name]]).to(x.dtype) if name in call.ports else x
            for name, x in example.tensors.items()
        ]
        with borrowed(module):
            results = example.call(module, given)
        for name, result in zip(outputs, results, strict=True):
            if name in call.ports:
                known[call.ports[name].ravel()] = result.detach().double().numpy().ravel()
        return known[ids]

    wholes.confirm(call._replace(run=run, precision=torch.finfo(dtype_of(module)).eps))
