"""The three ways of evaluating a stable set agree, and so does the fit's gradient with a run."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import zoo

from rnnstab.intervals import Interval
from rnnstab.mending import on_torch, tape, weights
from rnnstab.mending.gates import Drive, GateSet
from rnnstab.mending.parametrisations import parametrise
from rnnstab.mending.passive import PassiveSet
from rnnstab.mending.proving import Goal
from rnnstab.mending.replay import Replay
from rnnstab.mending.template import Template
from rnnstab.program import evaluation
from rnnstab.program.adjoint import pull_back, pull_back_run
from rnnstab.running import pull_back_compiled

PARAMETRISED = ["elman", "leaky", "relu", "rate", "narma", "williams_zipser", "gru", "gru_before"]
PARAMETRISED += ["lstm", "lstm_projected", "lstm_hard"]


def by_tape(formula, arguments, cotangent):
    nodes = tape.leaves(dict(enumerate(arguments)))
    result = formula(tape.NUMPY, *nodes.values())
    return [result.value, *tape.gradients(result, cotangent, nodes).values()]


def by_replay(formula, arguments, cotangent):
    replay = Replay(formula, [argument.shape for argument in arguments])
    result, values = replay.forward(arguments)
    return [result, *replay.backward(values, cotangent)]


def assert_same_as_torch(evaluate, formula, arguments):
    tensors = [torch.tensor(argument, requires_grad=True) for argument in arguments]
    result = formula(on_torch.backend("cpu"), *tensors)
    cotangent = np.random.default_rng(0).standard_normal(result.shape)
    expected = [result.detach(), *torch.autograd.grad(result, tensors, torch.tensor(cotangent))]
    for ours, theirs in zip(evaluate(formula, arguments, cotangent), expected, strict=True):
        np.testing.assert_allclose(ours, theirs.numpy(), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("evaluate", [by_tape, by_replay])
@pytest.mark.parametrize("scale", [0.1, 1.0, 10.0])
@pytest.mark.parametrize("kind", ["gru", "lstm", "lstm_projected"])
def test_gate_formula(kind, scale, evaluate):
    cell, rng = zoo.network(kind, units=5, scale=scale), np.random.default_rng(1)
    name, extra = next(iter(GateSet.extras(cell).items()), (None, None))

    def formula(ops, W, scales, centre, radius, *more):
        named = dict.fromkeys([name], *more) if more else {}
        return GateSet(cell, 0.95).recurrent(ops, W, scales, Drive(centre, radius), **named)

    arguments = [cell.W, rng.standard_normal(5), cell.b, rng.random(len(cell.b))]
    assert_same_as_torch(evaluate, formula, arguments + ([extra.value] if name else []))


@pytest.mark.parametrize("settings", [{}, {"delays": 2}, {"leak": 0.3}])
def test_passive_formula(settings):
    stable, rng = PassiveSet(4, 0.9, **settings), np.random.default_rng(2)
    arguments = [rng.standard_normal((4 * stable.delays + 4, 4)), rng.standard_normal(4)]
    assert_same_as_torch(by_tape, stable.matrix, arguments)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", PARAMETRISED)
def test_any_parameters_give_a_provable_layer(kind, seed):
    rng, net = np.random.default_rng(seed), zoo.network(kind, seed, scale=0.1)
    goal = Goal(Interval(-np.ones(net.input_size), np.ones(net.input_size)), 0.95, 10.0)
    form = parametrise(net, goal.inputs, goal.rate)
    drawn = {k: 3.0**seed * rng.standard_normal(v.shape) for k, v in form.nearest().items()}
    layer = form.build(drawn)
    assert goal.from_scales(layer, form.scales(drawn)) or goal.search(layer)


@pytest.mark.parametrize("moved", ["start", "inputs", "weights"])
@pytest.mark.parametrize("kind", zoo.KINDS)
def test_gradient_of_a_run_matches_differences(kind, moved):
    net, rng = zoo.network(kind), np.random.default_rng(3)
    u, start = rng.uniform(-1, 1, (6, 2, net.input_size)), rng.random((2, net.state_size))
    point = {"start": start, "inputs": u, "weights": weights.flatten(net)}
    move = rng.standard_normal(point[moved].shape)
    cotangent = rng.standard_normal((6, 2, net.state_size))

    def loss(step):
        at = point | {moved: point[moved] + step * move}
        states = weights.rebuild(net, at["weights"]).run(at["inputs"], at["start"])
        return np.vdot(states, cotangent)

    template = Template(net)
    assert template.holds
    before = np.concatenate([start[None], net.run(u, start)[:-1]])
    found = pull_back_run(template.program(point["weights"]), before, u, cotangent)
    found = found._replace(weights=template.gathered(found.weights))
    slope = (loss(1e-6) - loss(-1e-6)) / 2e-6
    assert np.vdot(getattr(found, moved), move) == pytest.approx(slope, rel=1e-5)


@pytest.mark.parametrize("kind", zoo.KINDS)
def test_the_compiled_loop_and_groups_give_the_same_gradients(kind):
    program, rng = zoo.network(kind, units=11).program, np.random.default_rng(0)
    sizes = program.state_size, program.input_size, program.state_size
    run = [rng.uniform(-1, 1, (5, 4, size)) for size in sizes]
    found = pull_back_compiled(program, *run, 2)
    for group, lanes in enumerate([slice(2), slice(2, 4)]):
        expected = pull_back_run(program, *(array[:, lanes] for array in run))
        own = found.start[lanes], found.inputs[:, lanes], found.weights[group]
        for part, wanted in zip(own, expected, strict=True):
            np.testing.assert_allclose(part, wanted, atol=1e-12)


@pytest.mark.parametrize("kind", ["gru", "lstm", "lstm_projected"])
def test_a_descent_starts_from_the_nearest_weights(kind):
    form = parametrise(zoo.network(kind, scale=3.0), Interval(-np.ones(2), np.ones(2)), 0.95)
    plain, rooted = (weights.flatten(f.build(f.nearest())) for f in (form, form.for_descent))
    np.testing.assert_allclose(rooted, plain, atol=1e-12)


def test_an_unknown_operation_is_an_error():
    program = zoo.network("gru").program
    registers = evaluation.evaluate(program, np.zeros((1, 3)), np.zeros((1, 2)))
    lookalike = SimpleNamespace(**vars(program.operations[-1]))
    unknown = replace(program, operations=(*program.operations[:-1], lookalike))
    with pytest.raises(AssertionError):
        pull_back(unknown, registers, np.ones((1, 3)))
