"""A network under a periodic input, run a whole number of periods at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rnnstab import running
from rnnstab.budget import Budget
from rnnstab.dynamics.plans import Precision, step_plan
from rnnstab.intervals import Array
from rnnstab.networks import Network
from rnnstab.program.evaluation import step
from rnnstab.program.rewriting import in_single_precision
from rnnstab.running.long_runs import affordable_steps, follow, repeating, runner

_BLOCK, _BLOCK_SECONDS = 4096, 0.05
_TO_COME = 12  # times the steps of one call, that later calls take and may repay compiling
_ESCAPED = 1e12  # times the size of the starts and inputs


class Flow:
    """`inputs` is one period, (period, inputs). States given and returned are at its start.

    `size` is that of the largest start. Callers silence NumPy's warnings of overflow.
    """

    def __init__(self, net: Network, inputs: Array, size: float, budget: Budget) -> None:
        self.net, self.inputs, self.budget = net, inputs, budget
        self.period, self.feed = len(inputs), repeating(inputs)
        self.size = float(np.abs(inputs).max(initial=max(size, 1.0)))
        self._steps = {dtype: self._stepper(dtype) for dtype in (np.float32, np.float64)}

    def whole(self, steps: int) -> int:
        """At least so many steps, in whole periods."""
        return -(-steps // self.period) * self.period

    def has_escaped(self, x: Array) -> Any:
        return ~(np.abs(x).max(axis=-1) < _ESCAPED * self.size)

    def advance(self, x: Array, steps: int, *, rough: bool = False) -> tuple[Array, int]:
        """The runs after `steps` steps, or as many as there was time for, and that number.

        Single precision, for `rough` runs, is several times faster and ends near the same places.
        """
        dtype = np.float32 if rough else np.float64
        compiled = not rough and self._compiles(steps, len(x))
        block = self._block(len(x))
        y: Any = x.astype(dtype)
        take, done = self._steps[dtype], 0
        while done < steps and not (done and self.budget.expired):
            count = min(block, steps - done)
            if compiled:
                y = follow(self.net, y, self.feed, done, done + count, Budget()).last
            else:
                for k in range(count):
                    y = take(y, k)
            done += count
        return y.astype(np.float64), done

    def path(self, x: Array, steps: int) -> Array:
        """One state and the `steps` that follow it, or as many as there was time for."""
        states, take = np.empty((steps + 1, len(x))), self._steps[np.float64]
        states[0], compiled, block = x, self._compiles(steps, 1), self._block(1)
        for start in range(0, steps, block):
            stop = min(start + block, steps)
            if compiled:
                later = running.run_compiled(
                    self.net.program, states[start], self.feed(start, stop)
                )
                states[start + 1 : stop + 1] = later
            else:
                for k in range(start, stop):
                    states[k + 1] = take(states[k], k)
            if self.budget.expired:
                return states[: stop + 1]
        return states

    def _block(self, streams: int) -> int:
        """The steps between looks at the clock."""
        return self.whole(min(affordable_steps(self.net, Budget(_BLOCK_SECONDS), streams), _BLOCK))

    def _compiles(self, steps: int, streams: int) -> bool:
        return (
            runner(self.net.program, _TO_COME * steps, streams, self.budget).func
            is running.run_compiled
        )

    def _stepper(self, dtype: Any) -> Callable[[Any, int], Any]:
        program, period = self.net.program, self.period
        if period == 1:
            plan = step_plan(program, self.inputs[0], Precision(dtype))
            return lambda x, _: plan(x)
        program = program if dtype is np.float64 else in_single_precision(program)
        inputs = self.inputs.astype(dtype)
        return lambda x, k: step(program, x, inputs[k % period])
