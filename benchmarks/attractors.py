"""`attractors` against a batched NumPy simulation from the same starts.

python benchmarks/attractors.py

The simulation groups its runs by their mean state over its second half, or under a sine by their
last state, and takes periods from zero crossings. It is timed at the shortest length, in doublings,
that finds the same attractors, which is only known afterwards; and at 4,096 steps, the shortest
that finds them in every case. Neither side's time includes proofs or multipliers.
"""

from harness import CORPUS, print_table, timed  # isort: skip

import numpy as np

import rnnstab as rs

LEAK, FORCING, SAFE_STEPS = 0.1, 62, 4096


def model(name):
    return rs.load(
        CORPUS / f"models/macke_{name}_ctrnn100.pkl",
        weights="rnn.w_rec",
        input_weights="rnn.w_inp.T*rnn.w_inp_scale",
        form="rate",
        activation="tanh",
        leak=LEAK,
    )


def simulate(net, inputs, x, steps):
    """The period of each group of runs."""
    steps -= steps % len(inputs)
    W, drive, half = LEAK * net.W.T, LEAK * inputs @ net.U.T, steps // 2
    weights, mean, trace = np.hanning(steps - half), 0.0, np.empty((steps - half, len(x)))
    for k in range(steps):
        x = (1 - LEAK) * x + np.tanh(x) @ W + drive[k % len(inputs)]
        if k >= half:
            trace[k - half] = x[:, 0]
            if len(inputs) == 1:
                mean = mean + weights[k - half] * x
    marks = mean / weights.sum() if len(inputs) == 1 else x
    alike = np.abs(marks[:, None] - marks).max(axis=2) < 0.02 * np.abs(marks).max()
    periods = []
    for wave in trace.T[~np.tril(alike, -1).any(axis=1)]:
        rising = np.flatnonzero(np.diff(np.sign(wave - wave.mean())) > 0)
        periods.append(np.diff(rising).mean() if len(rising) > 1 else np.nan)
    return np.sort(periods)


def rows():
    sine = np.outer(np.sin(2 * np.pi * np.arange(FORCING) / FORCING), [1, 0, 0])
    for name in ("phase", "rate"):
        net = model(name)
        for label, inputs in (("zero", np.zeros((1, 3))), ("sine", sine)):
            rs.attractors(net, inputs)  # loads the compiled loop
            ours, found = timed(lambda net=net, inputs=inputs: rs.attractors(net, inputs))
            periods, seconds = np.sort([a.period for a in found]), {}
            for steps in (256, 512, 1024, 2048, SAFE_STEPS):
                job = (net, inputs, found.starts, steps)
                took, theirs = timed(lambda job=job: simulate(*job), enough=0.5)
                if theirs.shape == periods.shape and np.allclose(theirs, periods, rtol=0.01):
                    seconds[steps] = took
            least = min(seconds)
            proving, _ = timed(lambda found=found: [a.proved for a in found], repeats=1)
            listed = ", ".join(f"{period:.4g}" for period in periods)
            times = [seconds[SAFE_STEPS], seconds[SAFE_STEPS] / ours]
            times += [least, seconds[least], seconds[least] / ours]
            yield [name, label, listed, ours, *times, proving if found[0].repeats else ""]


if __name__ == "__main__":
    header = ["model", "input", "periods", "s", "4,096 steps, s", "speed-up"]
    print_table([*header, "fewest steps", "s", "speed-up", "proofs, s"], rows())
