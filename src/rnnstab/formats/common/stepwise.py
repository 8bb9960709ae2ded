"""Record a model that is made of layers, each of which acts along one sequence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.common.blocks import Block
from rnnstab.formats.common.whole import Call, Whole, of_sequence
from rnnstab.graphs.flow import Opaque, Unmodelled
from rnnstab.graphs.tensors import Recorder, Tensor, symbols
from rnnstab.intervals import Array, Interval
from rnnstab.networks import Dense, Traits
from rnnstab.networks.chains import Step

# A filter that reaches further back, or holds more numbers, is known only by its range.
LONGEST_DELAY, LARGEST_DELAY_LINE = 64, 1024
SPARE_STEPS = 6  # beyond the longest delay, for the steady step to show


def rearranging(name: str, *, local: bool = True) -> Opaque:
    """An operation whose results lie among its operands. One that is not `local` never forgets."""
    return Opaque(name, lambda low, high: (low, high), lambda *_: local)


@dataclass(frozen=True)
class Channels:
    """A layer's output, with a row for each step. If not `sized`, one column stands for all."""

    rows: Tensor
    sized: bool = True

    @property
    def width(self) -> int | None:
        return int(self.rows.shape[1]) if self.sized else None


class Stepwise:
    """Runs layers on a sequence of so many `steps`."""

    def __init__(self, recorder: Recorder, steps: int) -> None:
        self.recorder, self.steps = recorder, steps

    def named(self, name: str) -> None:
        self.recorder.flow.name = name

    def opaque(self, known: Opaque, *operands: Channels, width: int | None = None) -> Channels:
        rows = zip(*(symbols(self.recorder.ids(x.rows)) for x in operands), strict=True)
        results = [self.recorder.opaque(known, row, (width or 1,)) for row in rows]
        return Channels(symbols(results), width is not None)

    def fitted(self, x: Channels, width: int) -> Tensor:
        """The rows, for a layer that takes so many channels."""
        if x.width is None:
            flow = self.recorder.flow
            cause = flow.owners(self.recorder.ids(x.rows)[-1])[-1]
            name = cause.detail.name if isinstance(cause.detail, Opaque) else cause.name
            return self.opaque(rearranging(name), x, width=width).rows
        if x.width != width:
            raise Unmodelled(
                f"{self.recorder.flow.name} takes {width} values, but is given {x.width}"
            )
        return x.rows

    def through(self, steps: Sequence[Step], x: Channels) -> Channels:
        for step in steps:
            if isinstance(step, Dense):
                x = Channels(self.recorder.dense(self.fitted(x, step.W.shape[1]), step.W, step.b))
            activation = step.activation if isinstance(step, Dense) else step
            x = replace(x, rows=self.recorder.activate(activation, x.rows))
        return x

    def with_constant(
        self, operation: Callable[[Tensor, Any], Tensor], x: Channels, constant: Any
    ) -> Channels:
        """`operation` of the channels and one number, or a number for each of them."""
        values = np.asarray(constant, np.float64).ravel()
        if len(values) == 1:
            return replace(x, rows=operation(x.rows, values))
        return Channels(operation(self.fitted(x, len(values)), values))

    def softmax(self, x: Channels) -> Channels:
        if x.sized:
            return Channels(self.recorder.softmax(x.rows))
        return self.opaque(Opaque("Softmax", lambda *_: (0.0, 1.0), lambda *_: True), x)

    def filtered(self, x: Channels, kernel: Array, bias: Any, dilation: int = 1) -> Channels:
        """A causal convolution from silence. `kernel` is (taps, inputs of a group, filters)."""
        reach, width = (len(kernel) - 1) * dilation, x.width
        if width is None or reach > LONGEST_DELAY or reach * width > LARGEST_DELAY_LINE:
            return self.weighted_sums("a long convolution", x, kernel, bias)
        if width % kernel.shape[1]:
            self.fitted(x, kernel.shape[1])
        if reach + SPARE_STEPS > self.steps:
            raise Unmodelled("a convolution of it reaches back too far")
        padded = self.recorder.pad(x.rows, [(reach, 0), (0, 0)])
        y = self.recorder.convolve(padded.T[None], kernel.T, [1], [dilation])[0].T
        return Channels(y if bias is None else self.recorder.add(y, bias))

    def weighted_sums(self, name: str, x: Channels, kernel: Array, bias: Any) -> Channels:
        """Sums of nearby values or of padding, with a filter along the kernel's last axis."""
        matrix = kernel.reshape(-1, kernel.shape[-1]).T

        def bounds(low: float, high: float) -> tuple[float, float]:
            ends = (np.full(matrix.shape[1], end) for end in (min(low, 0.0), max(high, 0.0)))
            sums = Interval(*ends).transformed(matrix)
            return float(sums.low.min()), float(sums.high.max())

        y = self.opaque(Opaque(name, bounds, lambda *_: True), x, width=len(matrix))
        return y if bias is None else self.with_constant(self.recorder.add, y, bias)

    def delayed(self, x: Channels, steps: int) -> Channels:
        if not steps or x.width is None:
            return x
        return self.filtered(x, np.array([np.eye(x.width), 0 * np.eye(x.width)]), None, steps)

    def recur(
        self, block: Block, x: Channels, *, backwards: bool = False
    ) -> tuple[Channels, list[Channels]]:
        """The hidden output of a block's last layer, and each part of each layer's state."""
        parts = []
        for layer in block.layers:
            self.named(layer.name)
            cell = layer.read(linked=False)
            layer.confirm()
            inputs = self.fitted(x, cell.input_size)[:, None]
            states = self.recorder.recur(cell, inputs, cell.reset_state, backwards=backwards)[0]
            x = Channels(states[:, 0, : cell.hidden_size])
            parts += [Channels(states[:, 0, part]) for part in cell.state_parts.values()]
        return x, parts


def whole(run: Callable[[Stepwise, Channels], Sequence[Channels]], width: int) -> Whole:
    """The model whose outputs `run` gives from so many inputs. It is taken to stream."""

    def record(recorder: Recorder, steps: int) -> Call:
        x = recorder.sequence(steps, width)
        try:
            outputs = [y.rows for y in run(Stepwise(recorder, steps), Channels(x))]
        except InputError:
            raise
        except (LookupError, TypeError, ValueError) as error:  # its blocks may still be read
            where = recorder.flow.name
            raise Unmodelled(f"{where:.80} cannot be followed ({error!s:.160})") from None
        return Call(recorder, [np.asarray(x)], np.asarray(recorder.concatenate(outputs, 1)).ravel())

    found = of_sequence(record, None)
    found.traits = Traits()
    return found
