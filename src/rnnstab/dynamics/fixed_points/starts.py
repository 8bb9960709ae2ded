"""States from which to search for fixed points."""

import numpy as np

from rnnstab.dynamics.fixed_points.velocity import rms
from rnnstab.intervals import Array
from rnnstab.networks import Network
from rnnstab.program.evaluation import step
from rnnstab.running.long_runs import chunks, playing

_SNAPSHOTS = (0, 1, 2, 4, 8, 16, 48, 128)  # steps at which the runs give starts
_ESCAPED = 1e6  # times the usual size of a state


def default_starts(net: Network, u: Array, count: int, rng: np.random.Generator) -> Array:
    """The reset state, then random states of many sizes and where they get to, shuffled.

    Half of the runs are shaken by noise on the input, as a trained network's task would.
    """
    runs = -(-count // len(_SNAPSHOTS))
    sizes = np.exp(rng.uniform(np.log(0.1), np.log(4.0), (runs, 1)))
    x = net.reset_state + sizes * rng.standard_normal((runs, net.state_size))
    x = np.clip(x, net.domain.low, net.domain.high)
    shaken, snapshots = (np.arange(runs) % 2)[:, None], []
    for k in range(_SNAPSHOTS[-1] + 1):
        if k in _SNAPSHOTS:
            snapshots.append(x)
        noisy = k < _SNAPSHOTS[-3] and len(u)
        x = step(net.program, x, u + shaken * rng.standard_normal((runs, len(u))) if noisy else u)
    states = rng.permutation(np.vstack(snapshots))
    states = states[rms(states) < _ESCAPED * (1.0 + np.median(rms(snapshots[1])))]
    return np.vstack([net.reset_state, jittered(states, rng)])[:count]


def data_starts(net: Network, samples: Array, count: int, rng: np.random.Generator) -> Array:
    """States that the run on `samples` visits, (steps, inputs) or (steps, trials, inputs)."""
    reset = np.broadcast_to(net.reset_state, (*samples.shape[1:-1], net.state_size))
    total = samples.size // net.input_size
    wanted, visited, first = rng.integers(total, size=count), [], 0
    for _, states in chunks(net, reset, playing(samples), 0, len(samples)):
        rows = states.reshape(-1, net.state_size)
        visited.append(rows[wanted[(first <= wanted) & (wanted < first + len(rows))] - first])
        first += len(rows)
    picked = rng.permutation(np.vstack(visited))
    return np.vstack([net.reset_state, jittered(picked[np.isfinite(rms(picked))], rng)])[:count]


def jittered(states: Array, rng: np.random.Generator) -> Array:
    """Runs crowd at attractors; noise of all sizes also reaches the saddles between them."""
    noise = rng.random((len(states), 1)) ** 2 * rng.standard_normal(states.shape)
    return states + typical_size(states) * noise


def typical_size(states: Array) -> float:
    """The size of an entry, ignoring runs that die out or blow up."""
    return max(float(np.quantile(rms(states), 0.6)), 0.4) if len(states) else 1.0
