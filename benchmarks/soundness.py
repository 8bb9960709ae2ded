"""The soundness campaign: `python benchmarks/soundness.py [NETWORKS]`, 100,000 by default.

It exits with 1 if any check fails. tests/campaign.py and tests/tampering.py say what is tried.
"""

import harness  # isort: skip
import sys
from collections import Counter, defaultdict

import campaign
import tampering
from joblib import Parallel, delayed

COLUMNS = ["networks", "proved", "refuted", "undecided"]
COLUMNS += ["certificates rechecked", "witnesses rechecked", "regions rechecked"]


def failures(counts):
    return sum(count for name, count in counts.items() if name.startswith("FAILED"))


def series(seed):
    try:
        return campaign.series(seed)
    except Exception as error:  # one crash must not lose an hour's work
        return "crashed", Counter([f"FAILED: {error!r}"])


def main(networks=100_000):
    seeds, families = range(networks // campaign.SERIES_LENGTH), defaultdict(Counter)
    results = Parallel(-1, return_as="generator")(map(delayed(series), seeds))
    for seed, (family, counts) in enumerate(results):
        families[family] += counts
        if failures(counts):
            print(f"Series {seed} failed: {+counts}", flush=True)
        if seed % 100 == 99:
            print(f"{seed + 1:,} of {len(seeds):,} series", file=sys.stderr)
    families = dict(sorted(families.items()), all=sum(families.values(), Counter()))
    harness.print_table(
        ["family", *COLUMNS, "failures"],
        ([name, *(f"{c[k]:,}" for k in COLUMNS), failures(c)] for name, c in families.items()),
    )
    altered = sum(map(tampering.tamper, tampering.PAIRS), tampering.tamper_with_region())
    print(f"\nAltered proofs: {dict(altered)}; failures: {failures(altered)}")
    return int(failures(families["all"] + altered) > 0)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
