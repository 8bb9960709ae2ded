"""What a repair's steps rest on: the modes' gradients, and the curvature of the output error."""

import numpy as np
import pytest
import zoo

import rnnstab as rs
from rnnstab.budget import UNLIMITED
from rnnstab.mending import weights
from rnnstab.mending.axes import Axes
from rnnstab.mending.behaviour import respond
from rnnstab.mending.imitation import Imitation
from rnnstab.mending.repairing.curvature import Curvature
from rnnstab.mending.repairing.orbits import Orbit, Watch
from rnnstab.mending.template import Template
from rnnstab.program.differentials import jacobian
from rnnstab.search.equilibria import monodromy, orbits_from, polish


@pytest.mark.parametrize("period", [1, 3])
@pytest.mark.parametrize("kind", ["elman", "gru", "lstm"])
def test_the_gradient_of_a_mode_matches_differences(kind, period, monkeypatch):
    monkeypatch.setattr("rnnstab.mending.repairing.orbits.NEAR", -10.0)
    monkeypatch.setattr("rnnstab.mending.repairing.manifold.SLOW", 0.0)
    net, rng = zoo.network(kind), np.random.default_rng(0)
    # Inputs at the ends of their range stay there as the orbit follows the weights.
    u, template, vector = rng.choice([-1.0, 1.0], (period, 2)), Template(net), weights.flatten(net)
    start, move = net.run(np.tile(u, (100, 1)))[-1], rng.standard_normal(len(vector))

    def growth(step):
        program = template.program(vector + step * move)
        path = orbits_from(program, polish(program, start[None], u).points, u)[0, :-1]
        return np.log(abs(np.linalg.eigvals(monodromy(jacobian(program, path, u)))).max()) / period

    watch = Watch()
    watch.orbits.append(Orbit(u, start))
    (modes,) = watch.look(template.program(vector), net.input_range, UNLIMITED)
    assert modes.growths[-1] == pytest.approx(growth(0), abs=1e-5)
    slope = (growth(1e-5) - growth(-1e-5)) / 2e-5
    assert template.gathered(modes.gradients[-1]) @ move == pytest.approx(slope, rel=1e-3)


def test_an_orbit_climbs_round_a_fold_to_the_steepest_ridge(monkeypatch):
    monkeypatch.setattr("rnnstab.mending.repairing.orbits.NEAR", -10.0)
    net, u = rs.Elman([[1.05]], [[0.1]]), np.array([[0.1]])
    watch = Watch()
    watch.orbits.append(orbit := Orbit(u, net.run(np.tile(u, (500, 1)))[-1]))
    for _ in range(40):
        watch.wake()
        watch.look(net.program, net.input_range, UNLIMITED)
    assert orbit.growth == pytest.approx(np.log(1.05), abs=1e-3)


def test_sketched_rows_foretell_the_error_of_a_change():
    net, rng = zoo.network("gru"), np.random.default_rng(0)
    u, template, vector = rng.uniform(-1, 1, (4000, 1, 2)), Template(net), weights.flatten(net)
    imitation, change = Imitation(net, net, u), 1e-4 * rng.standard_normal(len(vector))
    programs = template.program(vector), net.output_program
    rows = template.gathered(np.vstack([imitation.sketch(*programs, rng) for _ in range(40)]))
    gaps = respond(weights.rebuild(net, vector + change), u)[0] - respond(net, u)[0]
    error = np.sum(gaps**2, axis=-1).mean() / imitation.spread
    assert np.mean((rows @ change) ** 2) == pytest.approx(error, rel=0.2)


def test_steps_mend_an_error_whose_curvature_spans_six_decades():
    rng = np.random.default_rng(0)
    shape = np.logspace(0, -3, 24)[:, None] * np.linalg.qr(rng.standard_normal((24, 24)))[0]

    def rows(count):
        return rng.standard_normal((count, 24)) @ shape

    curvature, x = Curvature(Axes([(4, 6)], [1.0]), rows(48)), rng.standard_normal(24)
    for _ in range(60):
        curvature.update(rows(16))
        x += curvature.step(batch := rows(8), batch @ x, 0.5)
    assert np.abs(x).max() < 0.01
