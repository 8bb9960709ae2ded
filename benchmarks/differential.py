"""The differential campaign: `python benchmarks/differential.py [MODELS]`, 10,000 by default.

It exits with 1 if any model fails. Ctrl-C ends it early, with the table so far.
tests/differential.py says what is tried.
"""

import harness  # isort: skip
import os
import sys
import tempfile
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

os.environ.setdefault("KERAS_BACKEND", "torch")
sys.path.remove(str(Path(__file__).resolve().parent))  # this file has the module's name

import differential

COLUMNS = ["models", "compared", "stable", "unstable", "undecided"]
SHARES = (12, 4, 1, 2, 1)  # of each family in twenty models: the quick ones get more


def failures(counts):
    return sum(count for name, count in counts.items() if name.startswith("FAILED"))


def main(models=10_000):
    pairs = zip(differential.FAMILIES, SHARES, strict=True)
    turns, families = [name for name, share in pairs for _ in range(share)], defaultdict(Counter)
    with tempfile.TemporaryDirectory() as folder, suppress(KeyboardInterrupt):
        for number in range(models):
            family = turns[number % len(turns)]
            seed = families[family]["models"]
            try:
                counts = differential.trial(family, seed, Path(folder))
            except Exception as error:  # one crash must not lose the rest
                counts = Counter(["models", f"FAILED: {error!r}"])
            families[family] += counts
            if failures(counts):
                print(f"{family}, seed {seed}: {dict(counts)}", flush=True)
    families["all"] = sum(families.values(), Counter())
    harness.print_table(
        ["written by", *COLUMNS, "failures"],
        ([name, *(f"{c[k]:,}" for k in COLUMNS), failures(c)] for name, c in families.items()),
    )
    return int(failures(families["all"]) > 0)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
