"""What the benchmark scripts share. Import it before NumPy: it gives every library one thread."""

import os
import sys
import time
from pathlib import Path

for _name in ("OMP", "OPENBLAS", "MKL", "NUMBA", "RAYON"):
    os.environ[f"{_name}_NUM_THREADS"] = "1"

CORPUS = Path(__file__).resolve().parents[2] / "shared" / "corpus"
# The tests hold the seeded networks and the published baselines.
sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))


def timed(function, repeats=3, enough=2.0):
    """The shortest wall time of `function()` in seconds, and its last result.

    Repeats stop once they have taken `enough` seconds.
    """
    times = []
    while len(times) < repeats and sum(times) < enough:
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


def print_table(header, rows):
    """Print a Markdown table, row by row as `rows` yields them."""
    print("\n| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        print("| " + " | ".join(map(_cell, row)) + " |", flush=True)


def _cell(value):
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
