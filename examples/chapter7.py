"""Print Tables 7.1 to 7.3 and draw the plots of Mandic and Chambers (2001), chapter 7.

    python examples/chapter7.py [FOLDER]

The figures go to FOLDER, by default `build/chapter7`. docs/chapter.md says where they and the
tables differ from the book.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import rnnstab as rs
from rnnstab import chapter

STARTS = (-10.0, 10.0)
LOGISTIC = rs.Logistic()


def print_table(title, columns):
    print(f"\n{title}\n{'step':>4}" + "".join(f"{name:>17}" for name in columns))
    for step, row in enumerate(zip(*columns.values(), strict=True), 1):
        print(
            f"{step:>4}"
            + "".join(f"{x:17.6f}" if np.isfinite(x) else " " * 17 for x in row).rstrip()
        )


def tables():
    runs = {x0: rs.iterate(LOGISTIC, x0, tol=1e-14, lipschitz=0.25) for x0 in STARTS}
    limit = runs[10.0]
    print_table(
        f"Table 7.1: iterates of the logistic, towards {limit.value:.14f}",
        {f"from {x0:g}": run.iterates[1:8] for x0, run in runs.items()},
    )
    columns = {}
    for x0, run in runs.items():
        errors = run.errors[1:8]
        columns[f"error from {x0:g}"] = errors
        columns[f"ratio from {x0:g}"] = np.append(np.nan, errors[1:] / errors[:-1])
    print_table(f"Table 7.2: errors and their ratios, which tend to {limit.rate:.6f}", columns)

    maps = {
        "1 / (1.25 + exp(-0.5 y)), which the book's table shows": lambda y: (
            0.8 * LOGISTIC(0.5 * y + np.log(1.25))
        ),
        "1 / (1 + exp(-0.25 y + 0.5)), which is eq. 7.28": lambda y: LOGISTIC(0.25 * y - 0.5),
    }
    for name, function in maps.items():
        runs = {x0: rs.iterate(function, x0, tol=1e-15) for x0 in STARTS}
        print_table(
            f"Table 7.3 for {name}: towards {runs[10.0].value:.14f}",
            {f"from {x0:g}": run.iterates[1:7] for x0, run in runs.items()},
        )


def panels(title, rows=1, columns=1):
    figure = Figure(figsize=(2 + 4 * columns, 1 + 3 * rows), layout="constrained")
    figure.suptitle(title)
    return figure, figure.subplots(rows, columns, squeeze=False).ravel()


def path_of(net, x0, steps):
    return np.append(x0, net.run(steps, [x0]))


def cobweb():
    figure, (axes,) = panels("Figure 7.1: fixed-point iteration of √(2x + 3) from 4")
    x = np.linspace(0, 6, 200)
    run = rs.iterate(lambda x: np.sqrt(2 * x + 3), 4.0)
    corners = np.repeat(run.iterates, 2)
    axes.plot(x, np.sqrt(2 * x + 3), label="√(2x + 3)")
    axes.plot(x, x, "k:", label="x")
    axes.plot(corners[:-1], corners[1:], label=f"within 1e-5 after {run.steps_to(1e-5)} steps")
    axes.plot(run.value, run.value, "ko")
    axes.set(xlabel="x")
    return figure


def logistic_and_slope():
    figure, (left, right) = panels("Figure 7.3: the logistic and its derivative", 1, 2)
    x = np.linspace(-10, 10, 401)
    left.plot(x, LOGISTIC(x))
    right.plot(x, LOGISTIC.derivative(x))
    right.axhline(LOGISTIC.slope_bound, color="k", linestyle=":", label="slope bound β/4")
    left.set(xlabel="x", ylabel="Φ(x)")
    right.set(xlabel="x", ylabel="Φ'(x)")
    return figure


def crossings():
    figure, both = panels("Figure 7.4: fixed points of the logistic for three slopes", 1, 2)
    x = np.linspace(-5, 5, 401)
    kinds = {"centred": (rs.CentredLogistic, -0.5), "ordinary": (rs.Logistic, 0.0)}
    for axes, (name, (kind, floor)) in zip(both, kinds.items(), strict=True):
        axes.plot(x, x, "k:")
        for slope in (0.25, 1, 8):
            (line,) = axes.plot(x, kind(slope)(x), label=f"β = {slope}")
            points = rs.fixed_points(rs.NARMA([1.0], activation=kind(slope))).states
            axes.plot(points, points, "o", color=line.get_color())
        axes.set(title=name, xlabel="x", ylim=(floor - 0.2, floor + 1.2))
    return figure


def logistic_iterates():
    figure, (axes,) = panels("Figure 7.5: iterates of the logistic")
    for x0 in STARTS:
        axes.plot(rs.iterate(LOGISTIC, x0).iterates[:8], "o-", label=f"from {x0:g}")
    axes.set(xlabel="step", ylabel="iterate")
    return figure


def fixed_point_by_slope():
    figure, (axes,) = panels("Figure 7.6: the logistic's fixed point")
    slopes = np.linspace(0, 5, 51)
    axes.plot(slopes, [rs.iterate(rs.NARMA([slope]).step, [10.0]).value for slope in slopes])
    axes.set(xlabel="slope β", ylabel="fixed point")
    return figure


def tanh_iterates():
    figure, both = panels("Figure 7.7: iterates of tanh", 1, 2)
    for axes, slope in zip(both, (1.0, 1.2), strict=True):
        net = rs.NARMA([1.0], activation=rs.Tanh(slope))
        for x0 in STARTS:
            axes.plot(path_of(net, x0, 200), label=f"from {x0:g}")
        axes.set(title=f"β = {slope:g}: {rs.certify(net).status}", xlabel="step", ylim=(-1, 1))
    both[0].plot(np.arange(1, 201), chapter.marginal_tanh_envelope(10, 200), "k:", label="envelope")
    return figure


def biased_logistic():
    figure, (axes,) = panels("Figure 7.8: 1 / (1 + exp(−βx + 2)) has one fixed point for every β")
    slopes = np.linspace(0, 5, 101)
    nets = [rs.NARMA([slope], bias=-2) for slope in slopes]
    for x0 in STARTS:
        axes.plot(slopes, [path_of(net, x0, 20)[-1] for net in nets], label=f"20 steps from {x0:g}")
    axes.plot(slopes, [rs.iterate(net.step, [0.5]).value for net in nets], "k:", label="the limit")
    axes.set(xlabel="slope β", ylabel="iterate")
    return figure


def three_neurons():
    figure, (axes,) = panels("Figure 7.9: three neurons with random weights relax")
    random = np.random.default_rng(0)
    W, U, b = np.split(random.uniform(-1, 1, (3, 10)), [3, 9], axis=1)
    net = rs.WilliamsZipser([W], U, b)
    x0, u = np.split(random.uniform(0, 1, 9), [3])
    states = np.vstack([x0, net.run(np.tile(u, (7, 1)), x0)])
    axes.plot(states, "o-", label=[f"neuron {k}" for k in (1, 2, 3)])
    gain = chapter.row_sum_bound(net).value
    axes.set(xlabel="step", ylabel="output", title=f"largest row gain {gain:.3f}")
    return figure


def nested_logistic():
    figure, four = panels("Figure 7.11: the logistic, nested", 2, 2)
    x = np.linspace(-10, 10, 401)
    images = chapter.nested_intervals(LOGISTIC, -10, 10, 4)
    for depth, (axes, (low, high)) in enumerate(zip(four, images, strict=True), 1):
        axes.plot(x, chapter.nest(LOGISTIC, x, depth))
        axes.set(title=f"depth {depth}: [{low:.4f}, {high:.4f}]", xlabel="x", ylim=(-0.05, 1.05))
    return figure


FIGURES = {
    "7.1": cobweb,
    "7.3": logistic_and_slope,
    "7.4": crossings,
    "7.5": logistic_iterates,
    "7.6": fixed_point_by_slope,
    "7.7": tanh_iterates,
    "7.8": biased_logistic,
    "7.9": three_neurons,
    "7.11": nested_logistic,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, default=Path("build/chapter7"))
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    tables()
    for number, draw in FIGURES.items():
        figure = draw()
        for axes in figure.axes:
            if axes.get_legend_handles_labels()[0]:
                axes.legend()
        figure.savefig(folder / f"figure_{number}.png")
    print(f"\nDrew {len(FIGURES)} figures in {folder}")


if __name__ == "__main__":
    main()
