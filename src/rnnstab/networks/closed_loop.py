"""A network whose outputs go back to its inputs, directly or through a controller.

Step k gives the plant its input and then reads the output y[k]. The fed-back input of the next step
is y[k], or the controller's answer to `r[k] - y[k]`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from rnnstab import arrays
from rnnstab.box import Box
from rnnstab.errors import InputError
from rnnstab.intervals import Array
from rnnstab.networks.base import Network, Traits, Weights
from rnnstab.networks.controller import Controller
from rnnstab.networks.ends import check_output_is_known, end_assumptions
from rnnstab.phrases import counted
from rnnstab.program.activations import HardTanh, ReLU
from rnnstab.program.checked import MAX_OPERATIONS
from rnnstab.program.operations import Builder, Value
from rnnstab.program.rewriting import inline, joined

_CHUNK_NUMBERS = 2**20  # of states that are held while the plant is run over data


def feed_back(
    net: Network,
    window: int | None = None,
    channels: int | Sequence[int] | None = None,
    controller: Any = None,
    *,
    saturation: Any = None,
    outputs: int | Sequence[int] | None = None,
    increments: bool = False,
) -> "ClosedLoop":
    """The network that results when the outputs of `net` go back to its inputs.

    The state is kept, unless each step reruns the last `window` inputs from the reset state.
    `outputs` go to the inputs numbered in `channels`, by default all to all, and other inputs stay
    free. A `controller` comes between: (A, B, C, D), a discrete python-control system, or a gain.
    It acts on the reference less the outputs, and the reference is the loop's first input.
    `saturation` clips what is fed back to (low, high), or to plus or minus one number. With
    `increments`, the model puts out changes: each is added to the input that it feeds.
    """
    if not isinstance(net, Network):
        raise InputError(f"Expected a network, not a {type(net).__name__}. Use rnnstab.load.")
    controller = None if controller is None else Controller.of(controller, net.sample_rate)
    check_output_is_known(net)
    assumptions = end_assumptions(net)
    if net.window is not None and window is None and net.state_size:
        kept = f"the state is kept, though the file resets it after {counted(net.window, 'step')}"
        assumptions += (kept,)
    return ClosedLoop(
        net,
        window,
        channels,
        outputs,
        controller,
        saturation,
        increments,
        sample_rate=net.sample_rate,
        traits=Traits() if controller else replace(net.traits, afresh=False, inputs=()),
        notes=net.notes,
        assumptions=assumptions,
    )


@dataclass(frozen=True, eq=False, repr=False)
class ClosedLoop(Network):
    """What `feed_back` gives. `lookback` is its window.

    The state is the last output; then the plant's state or, with a window, its earlier inputs,
    newest first; then a controller's last command and its state.
    """

    plant: Any
    lookback: int | None = None
    channels: Any = None
    outputs: Any = None
    controller: Controller | None = None
    saturation: Any = None
    increments: bool = False

    def _check_weights(self) -> None:
        plant = self.plant
        if not isinstance(plant, Network) or not isinstance(self.controller, Controller | None):
            raise InputError("A ClosedLoop needs a network and a Controller. Use feed_back.")
        if not plant.input_size:
            raise InputError("The network has no input for its output to go back to.")
        assumed = (*plant.assumptions, *arrays.texts(self.assumptions))
        implied = (*plant.arithmetics, *arrays.texts(self.arithmetics))
        arrays.settle(self, assumptions=assumed, arithmetics=implied)
        outputs = _numbers(self.outputs, "outputs", plant.output_size, "output")
        channels = _numbers(self.channels, "channels", plant.input_size, "input")
        arrays.settle(self, outputs=outputs, channels=channels, increments=bool(self.increments))
        if self.increments and self.controller is not None:
            raise InputError(
                "increments are added to an input that a controller would set. Close that loop "
                "first, and then put the controller around it."
            )
        self._check_fit()
        if self.lookback is not None:
            most = MAX_OPERATIONS // (len(plant.program.operations) + 1)
            steps = self.lookback
            if not _is_whole(steps) or not 1 <= steps <= most:
                raise InputError(
                    f"window must be a whole number from 1 to {most:,}, not {steps!r:.40}."
                )
            arrays.settle(self, lookback=int(steps))
        if self.saturation is not None:
            arrays.settle(self, saturation=_limits(self.saturation, len(channels)))
        if self.input_range is None:
            own, reference = plant.input_range, np.ones(self._references)
            low, high = own.low[self.free], own.high[self.free]
            origin = "" if self.controller else plant.range_origin
            box = Box(np.append(-reference, low), np.append(reference, high))
            arrays.settle(self, input_range=box, range_origin=origin)
        if self.reset_state is None:
            arrays.settle(self, reset_state=self._cold_state())

    def _check_fit(self) -> None:
        given, wanted = len(self.outputs), len(self.channels)
        sizes = f"{counted(given, 'output')} for {counted(wanted, 'input')}"
        if self.controller is None and given != wanted:
            cure = "the inputs that they go to with channels (--channels)"
            cure = cure if given < wanted else "those that go back with outputs (--fed-outputs)"
            bare = "" if self.plant.has_readout else " It has no readout: is one missing?"
            raise InputError(f"The network has {sizes}. Choose {cure}.{bare}")
        if self.controller is not None and self.controller.D.shape != (wanted, given):
            commands, errors = self.controller.D.shape
            raise InputError(
                f"The controller takes {counted(errors, 'error')} and gives "
                f"{counted(commands, 'command')}, but the network has {sizes}. Choose what it "
                "reads with outputs (--fed-outputs), and what it drives with channels (--channels)."
            )

    @property
    def free(self) -> list[int]:
        """The plant's inputs that stay inputs of the loop, after any reference."""
        return sorted(set(range(self.plant.input_size)) - set(self.channels))

    @property
    def _references(self) -> int:
        return len(self.outputs) if self.controller else 0

    @property
    def state_parts(self) -> dict[str, slice]:
        sizes = {"output": self.plant.output_size}
        if self.lookback is None:
            sizes["plant"] = self.plant.state_size
        else:
            sizes["window"] = (self.lookback - 1) * self.plant.input_size
        if self.controller is not None:
            sizes |= {"command": len(self.channels), "controller": len(self.controller.A)}
        ends = np.cumsum([0, *sizes.values()]).tolist()
        return {name: slice(*ends[k : k + 2]) for k, name in enumerate(sizes) if sizes[name]}

    @property
    def state_size(self) -> int:
        return max(int(part.stop) for part in self.state_parts.values())

    @property
    def input_size(self) -> int:
        return self._references + len(self.free)

    @property
    def hidden_size(self) -> int:
        return int(self.plant.output_size)

    @property
    def has_readout(self) -> bool:
        return self.readout is not None or self.plant.has_readout

    def equations(self, ops: Builder, x: Value, u: Value) -> list[Value]:
        parts, plant = {name: x[span] for name, span in self.state_parts.items()}, self.plant
        fed = parts["command"] if self.controller else _picked(ops, parts["output"], self.outputs)
        fed, free = self._clipped(ops, fed), u[self._references :]
        entries = {k: fed[j : j + 1] for j, k in enumerate(self.channels)}
        entries |= {k: free[j : j + 1] for j, k in enumerate(self.free)}
        now = joined(ops, [entries[k] for k in range(plant.input_size)])
        if self.lookback is None:
            kept = state = inline(ops, plant.program, [parts.get("plant", x[:0])], now)
        else:
            past = parts.get("window", x[:0])
            state = [ops.constant(plant.reset_state)] if plant.state_size else []
            for row in [*reversed(past.split(self.lookback - 1) if past else []), now]:
                state = inline(ops, plant.program, state, row)
            kept = [now, past[: len(past) - len(now)]] if past else []
        y = inline(ops, plant.output_program, state, now)
        if self.increments:
            y = [ops.affine((np.ones(self.hidden_size), joined(ops, y)), (self._carried, now))]
        if self.controller is None:
            return [*y, *kept]
        measured, ones = _picked(ops, joined(ops, y), self.outputs), np.ones(self._references)
        error = ops.affine((ones, u[: self._references]), (-ones, measured))
        return [*y, *kept, *self.controller.equations(ops, parts.get("controller", x[:0]), error)]

    @property
    def _carried(self) -> Array:
        """From the plant's inputs to the outputs that are their increments."""
        matrix = np.zeros((self.hidden_size, self.plant.input_size))
        matrix[self.outputs, self.channels] = self.increments
        return matrix

    def _clipped(self, ops: Builder, v: Value) -> Value:
        if self.saturation is None:
            return v
        low, high = self.saturation.low, self.saturation.high
        if (high == high[0]).all() and (low == -high).all():
            return ops.activate(HardTanh(high[0]), v)
        # Each end on its own, since a centre and a half width would be rounded.
        for end, sign in ((high, -np.ones(len(v))), (low, np.ones(len(v)))):
            if np.isfinite(end).all():
                room = ops.activate(ReLU(), ops.affine((sign, v), bias=-sign * end))
                v = ops.affine((sign, room), bias=end)
        return v

    def _dynamics(self) -> object:
        plant = self.plant
        start = None if self.lookback is None else plant.reset_state
        wiring = [value for name, value in self.own_fields.items() if name != "plant"]
        return ["ClosedLoop", plant.fingerprint, plant.output_program, start, *wiring]

    @property
    def named_weights(self) -> dict[str, Weights]:
        return dict(self.plant.named_weights)

    def with_weights(self, changed: Mapping[str, Any]) -> Self:
        return self.replace(plant=self.plant.with_weights(changed))

    def with_slope(self, slope: float) -> Self:
        return self.replace(plant=self.plant.with_slope(slope))

    def warmed(self, data: ArrayLike) -> Self:
        """A copy whose runs start where `data` ends. Its output there is the first forecast."""
        return self.replace(reset_state=self.states_after(data)[0])

    def states_after(self, data: ArrayLike, steps: Sequence[int] | None = None) -> Array:
        """The loop's state once the plant has been given so many `steps` of data: by default, all.

        `data` is (steps, the plant's inputs), with the true values in the channels that are fed
        back. A controller starts at rest, with the last of those values as its command.
        """
        samples, least = self.plant.as_signal(data), self.lookback or 1
        ends = [len(samples)] if steps is None else list(steps)
        if samples.ndim != 2:
            raise InputError(f"The data must have shape (steps, channels), not {samples.shape}.")
        if not ends or not all(_is_whole(end) and least <= end <= len(samples) for end in ends):
            raise InputError(
                f"A start needs at least {counted(least, 'step')} of data, and there are "
                f"{len(samples):,}. It was asked for after {ends!s:.60}."
            )
        plant, last = self.plant, samples[np.array(ends) - 1]
        if self.lookback is None:
            kept = states = self._plant_states(samples, ends)
        else:
            windows = samples[np.array(ends) - np.arange(least, 0, -1)[:, None]]
            states = np.tile(plant.reset_state, (len(ends), 1))
            for row in windows:
                states = plant.step(states, row)
            kept = windows[:0:-1].swapaxes(0, 1).reshape(len(ends), -1)
        y = plant.output(states, last) + last @ self._carried.T
        return self._state(y, kept, last[:, self.channels])

    def _with_fast_tanh(self, **changes: Any) -> Network:
        return self.replace(plant=self.plant._fast_copy, **changes)

    def _plant_states(self, samples: Array, ends: list[int]) -> Array:
        x, reached, found = self.plant.reset_state, 0, {}
        chunk = max(_CHUNK_NUMBERS // self.state_size, 1)
        for end in sorted(set(ends)):
            for start in range(reached, end if len(x) else 0, chunk):
                x = self.plant.run(samples[start : min(start + chunk, end)], x)[-1].copy()
                if not np.isfinite(x).all():
                    raise InputError("The network's state overflows on the data. Is it scaled?")
            found[end], reached = x, end
        return np.array([found[end] for end in ends])

    def _cold_state(self) -> Array:
        """Nothing has been put out yet, so the plant's first input is its rest input."""
        plant, rest = self.plant, self.plant.input_range.nearest_zero
        y, fed = plant.output(plant.reset_state, rest).copy(), rest[list(self.channels)]
        if self.controller is None:
            y[list(self.outputs)] = fed
        kept = plant.reset_state if self.lookback is None else np.tile(rest, self.lookback - 1)
        return self._state(y, kept, fed)

    def _state(self, y: Array, kept: Array, command: Array) -> Array:
        if self.controller is None:
            return np.concatenate([y, kept], axis=-1)
        at_rest = np.zeros((*y.shape[:-1], len(self.controller.A)))
        return np.concatenate([y, kept, command, at_rest], axis=-1)


def _is_whole(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _numbers(given: Any, name: str, count: int, noun: str) -> tuple[int, ...]:
    if given is None:
        return tuple(range(count))
    chosen = list(given) if isinstance(given, list | tuple | range) or np.ndim(given) else [given]
    fits = chosen and all(_is_whole(k) and 0 <= k < count for k in chosen)
    if not fits or len(set(chosen)) < len(chosen):
        raise InputError(
            f"{name} must list different numbers from 0 to {count - 1}, since the network has "
            f"{counted(count, noun)}, not {given!r:.60}."
        )
    return tuple(map(int, chosen))


def _limits(given: Any, count: int) -> Box:
    if not isinstance(given, Box | list | tuple) and not np.ndim(given):
        limit = arrays.number(given, "saturation")
        given = -limit, limit
    try:
        box = Box.of(given).for_channels(count)
    except InputError as error:
        raise InputError(f"saturation must be (low, high) for what is fed back. {error}") from None
    finite = np.isfinite([box.low, box.high])
    if (box.low == box.high).any() or not finite.any() or (finite != finite[:, :1]).any():
        raise InputError(
            "saturation must leave each channel some room, and give a finite low end to all "
            "channels, a finite high end to all, or both."
        )
    return box


def _picked(ops: Builder, value: Value, entries: Sequence[int]) -> Value:
    return joined(ops, [value[k : k + 1] for k in entries])
