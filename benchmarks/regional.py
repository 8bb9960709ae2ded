"""Proofs near rest, on the corpus: `python benchmarks/regional.py`.

Each block that opens with no options, has up to 260 states and comes to rest under zero input gets
`prove_local`. Up to 128 states, its run from reset is followed with the share of the default time
limit that `check` gives that. Then some whole models get `margin`. Times are processor seconds.
"""

import harness  # isort: skip
import time
from contextlib import suppress

import numpy as np

import rnnstab as rs
from rnnstab.budget import Budget
from rnnstab.dynamics.measure.settling import settle
from rnnstab.search.local import neighbourhood

MODELS = harness.CORPUS / "models"
NARX = "prodyn_building_narx_pyrenn.csv"
# What `prove_local` of release 0.1.0 gives for the blocks that it opens.
EARLIER_RADII = {
    "centaur_dense_gru16_cond.json": 5.05e-07,
    "centaur_gain100_gru8.json": 1.98e-08,
    "ev_soc_pro.h5": 4.7e-05,
    "forgi_cstr_lstm16_proj2.pt": 0.000237,
    "hk_temp_lstm2x50.keras": 6.98e-07,
    "hk_temp_simplernn50.keras": 6.73e-06,
    "nam_core_example_lstm.nam": 8.98e-05,
    "neuralpi_ts9_lstm20_cond.json": 2.64e-07,
    NARX: 0.00437,
    "proteus_6505plus_lstm40.json": 1.2e-12,
    "silero_vad_16k_lstm128.safetensors": 2.05e-09,
    "silero_vad_16k_op15_lstm128.onnx": 3.92e-09,
    "starv_mnist_gru15_matlab.onnx": 4.87e-06,
    "tape_akai_gru64.pth": 2.84e-09,
    "traffic_gru2x64_hard_sigmoid.h5": 1e-07,
    "wright_ht1_lstm32.json": 2.13e-10,
}
WITH_MARGINS = [
    "centaur_gain100_gru8.json",
    "forgi_cstr_lstm16_proj2.pt",
    "hk_temp_simplernn50.keras",
    "nam_core_example_lstm.nam",
    "neuralpi_ts9_lstm20_cond.json",
    NARX,
]


def spent(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def blocks():
    for path in sorted(MODELS.iterdir()):
        with suppress(rs.InputError):
            nets = rs.load_all(path).values()
            yield from ((path.name, net.as_run) for net in nets if 0 < net.state_size <= 260)


def block_rows(ratios):
    for name, net in blocks():
        u = np.zeros(net.input_size)
        rest = settle(net, u, tol=1e-6, budget=Budget(3))
        if rest.state is None:
            continue
        near, seconds = spent(neighbourhood, net, rest.state, u, Budget(30))
        radius, ratio = near.proof.radius if near and near.proof else 0.0, ""
        if name in EARLIER_RADII:
            ratios.append(ratio := radius / EARLIER_RADII[name])
        proved, more = "", ""
        if net.state_size <= 128 and radius:
            start, steps = net.reset_state, rest.warmup_steps
            found, more = spent(near.arrival_from, start, 1e-6, steps, Budget(4.5))
            proved = "neither" if not found else "offset" if found.steps is None else found.steps
        yield name, net.state_size, radius, ratio, seconds, rest.warmup_steps, proved, more


def margin_rows():
    for name in WITH_MARGINS:
        found, seconds = spent(rs.margin, rs.load(MODELS / name))
        yield name, found.stable_up_to, found.radius, found.unstable_from, seconds


def main():
    ratios = []
    header = ["block", "states", "radius", "times 0.1.0's", "s", "warm-up", "proved", "s"]
    harness.print_table(header, block_rows(ratios))
    print(f"\nGeometric mean {np.exp(np.log(ratios).mean()):,.0f}, least {min(ratios):,.0f}")
    harness.print_table(["model", "stable_up_to", "radius", "unstable_from", "s"], margin_rows())
    print(f"\n{NARX}: {rs.certify(rs.load(MODELS / NARX), input_range=(-1, 1))}")


if __name__ == "__main__":
    main()
