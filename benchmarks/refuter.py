"""Whether the search for a witness depends on its seed, and whether a longer one finds more.

python benchmarks/refuter.py [--seeds N] [--longer FACTOR] [NAME ...]

Each block of each published model is searched on its default range, with the work of the default
time limit and no deadline, so the load does not matter. The provers take no seed, and are left out.
Where a seed finds nothing, the search is repeated with ten times the work. Names select files.
"""

import harness  # isort: skip

import argparse
import time

from formats.test_corpus import OPTIONS

import rnnstab as rs
from rnnstab.arguments import input_box
from rnnstab.budget import Budget
from rnnstab.search.certify import Refuter, rounds_in

TIME_LIMIT = 30


def search(net, seed, seconds):
    """The period of the witness, or a dash, and the processor's seconds."""
    began, budget = time.process_time(), Budget(seconds)
    refuter = Refuter(net, input_box(net, None, None), seed, lambda _: None)
    found = refuter.quickly(budget) or refuter.thoroughly(rounds_in(budget), budget, persist=True)
    return str(found.witness.period) if found else "–", time.process_time() - began


def blocks(names):
    paths = sorted((harness.CORPUS / "models").iterdir())
    for path in (path for name in names or [""] for path in paths if name in path.name):
        try:
            found = rs.load_all(path, **OPTIONS.get(path.name, {}))
        except rs.InputError:  # a stream, or a model with no recurrent block
            continue
        for number, net in enumerate(found.values()):
            if net.state_size:
                yield path.name + (f", block {number}" if len(found) > 1 else ""), net.as_run


def rows(names, seeds, longer):
    for name, net in blocks(names):
        periods, seconds = zip(*(search(net, k, TIME_LIMIT) for k in range(seeds)), strict=True)
        again = search(net, 0, longer * TIME_LIMIT) if longer and "–" in periods else ("", "")
        yield name, net.state_size, " ".join(periods), max(seconds), *again


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--longer", type=float, default=10)
    header = ["Model", "States", "Period for each seed", "Most CPU s", "Longer search", "CPU s"]
    harness.print_table(header, rows(**vars(parser.parse_args())))
