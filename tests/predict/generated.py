"""Seeded series of many kinds, for the tests and the benchmark. Each takes a length and a seed."""

import numpy as np
from scipy.signal import lfilter


def noise(n, seed=0):
    return np.random.default_rng(seed).normal(size=n)


def recurrence(rule, start, drive, skip=200):
    """`x[k] = rule(x, k, drive[k])`, without the first `skip` samples."""
    x = np.zeros(len(drive))
    x[: len(start)] = start
    for k in range(len(start), len(x)):
        x[k] = rule(x, k, drive[k])
    return x[skip:]


def random_walk(n, seed=0):
    return 100 + noise(n, seed).cumsum()


def resonance(n, seed=0):
    return lfilter([1], [1, -1.79, 1.85, -1.27, 0.41], noise(n, seed))


def moving_average(n, seed=0):
    return lfilter([1, -0.97], [1], noise(n, seed))


def heavy_tails(n, seed=0):
    return lfilter([1], [1, -1.2, 0.5], np.random.default_rng(seed).standard_t(2.5, n))


def switching(n, seed=0):
    """A resonance that moves every 700 samples."""
    rule = lambda x, k, e: 1.9 * np.cos(0.3 + k // 700 * 0.9) * x[k - 1] - 0.9 * x[k - 2] + e  # noqa: E731
    return recurrence(rule, [0, 0], noise(n + 200, seed))


def tones(n, seed=0):
    """Three sines in noise: to follow them well takes far more than a dozen samples."""
    k, phases = np.arange(n), noise(3, seed + 1)
    waves = (np.sin(2 * np.pi * k / p + a) for p, a in zip((17.3, 41.0, 7.1), phases, strict=True))
    return sum(waves) + 0.3 * noise(n, seed)


def chirp(n, seed=0):
    k = np.arange(n)
    return np.sin(0.05 * k + 0.5 * k**2 / n) + 0.02 * noise(n, seed)


def seasonal(n, seed=0):
    """Hourly demand, with a daily shape, a weekly swing and growth."""
    k = np.arange(n)
    daily = np.exp(np.sin(2 * np.pi * k / 24)) * (1 + 0.2 * np.sin(2 * np.pi * k / 168))
    return 500 + 0.05 * k + 60 * daily + lfilter([5], [1, -0.6], noise(n, seed))


def growth(n, seed=0):
    return np.exp(4 * np.arange(n) / n + 0.003 * noise(n, seed).cumsum())


def counts(n, seed=0):
    level = np.exp(0.5 + lfilter([0.15], [1, -0.98], noise(n, seed)))
    return np.random.default_rng(seed + 1).poisson(level).astype(float)


def steps(n, seed=0):
    jumps = np.random.default_rng(seed + 1).random(n) < 0.004
    return (jumps * noise(n, seed + 2)).cumsum() + 0.05 * noise(n, seed)


def threshold(n, seed=0):
    rule = lambda x, k, e: (1 - 0.8 * x[k - 1] if x[k - 1] < 0 else 0.7 * x[k - 1] - 1) + 0.3 * e  # noqa: E731
    return recurrence(rule, [0], noise(n + 200, seed))


def logistic_map(n, seed=0):
    start = 0.3 + 0.01 * noise(1, seed)
    return recurrence(lambda x, k, _: 3.9 * x[k - 1] * (1 - x[k - 1]), start, np.zeros(n + 200))


def henon(n, seed=0):
    rule = lambda x, k, _: 1 - 1.4 * x[k - 1] ** 2 + 0.3 * x[k - 2]  # noqa: E731
    return recurrence(rule, 0.05 * noise(2, seed), np.zeros(n + 200)) + 0.01 * noise(n, seed)


def mackey_glass(n, seed=0, delay=17):
    """Euler steps of 1, seen through a little noise."""
    rule = lambda x, k, _: 0.9 * x[k - 1] + 0.2 * x[k - delay] / (1 + x[k - delay] ** 10)  # noqa: E731
    start = 1 + 0.1 * noise(delay, seed)
    return recurrence(rule, start, np.zeros(n + 200)) + 0.002 * noise(n, seed)


def lorenz(n, seed=0):
    (x, y, z), out = noise(3, seed) + np.array([1, 1, 20]), np.empty(n + 200)
    for k in range(10 * len(out)):
        x, y, z = (
            x + 0.05 * (y - x),
            y + 0.005 * (x * (28 - z) - y),
            z + 0.005 * (x * y - z / 0.375),
        )
        out[k // 10] = x
    return out[200:] + 0.05 * noise(n, seed)


def echo(n, seed=0):
    """Noise that comes back after 18 samples, which is past the default taps."""
    return lfilter([1], [1, *[0] * 17, -0.9], noise(n + 500, seed))[500:]


def tired_oscillator(n, seed=0):
    """A chaotic map whose gain sags with a slow average of its own past."""
    x, slow, out = 0.4 + 0.01 * noise(1, seed)[0], 0.0, np.empty(n + 200)
    for k, e in enumerate(noise(n + 200, seed)):
        slow += 0.03 * (x - slow)
        out[k] = x = np.sin(2.6 * x + 8 * slow) + 0.02 * e
    return out[200:]


def hostile(n, seed=0):
    """Stretches of a resonance, with silences, jumps of level and size, outliers and gaps."""
    rng = np.random.default_rng(seed)
    x, level, size = resonance(n, seed), 0.0, 1.0
    edges = np.sort(rng.integers(0, n, max(12, n // 20_000)))
    for number, part in enumerate(np.split(x, edges)):
        event = number % 6
        level = rng.normal() * 10 ** rng.uniform(0, 6) if event == 2 else level
        size = 10 ** rng.uniform(-4, 4) if event == 4 else size
        part[:] = {1: 0.0, 3: np.nan}.get(event, level + size * part)
    spikes = rng.integers(0, n, n // 2000)
    x[spikes] = rng.normal(size=len(spikes)) * 10 ** rng.uniform(0, 12, len(spikes))
    x[rng.integers(0, n, n // 200)] = np.nan
    return x


KINDS = [
    *(noise, random_walk, resonance, moving_average, heavy_tails, switching, tones, chirp),
    *(seasonal, growth, counts, steps, threshold, logistic_map, henon, mackey_glass, lorenz),
    *(echo, tired_oscillator),
]
