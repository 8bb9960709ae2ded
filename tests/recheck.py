"""Second opinions on proofs, in Arb, with none of the package's enclosures or derivatives.

Witnesses are solved for again by Newton's method. Certificates are tried on Jacobians from their
regions, and their matrix inequality is factorised. Each function returns whether the proof held up.
"""

import flint
import numpy as np
from flint import arb, arb_mat

from rnnstab.arrays import dense
from rnnstab.program import evaluation
from rnnstab.program.operations import Activate, Affine
from rnnstab.proofs.stable.gain import MaxNorm
from rnnstab.proofs.stable.quadratic import Quadratic, open_loop
from rnnstab.proofs.stable.relaxation import confined, loop_on, watched, with_differences
from rnnstab.proofs.stable.tightened import Tightened

BITS = 4000  # weights may differ by 1e300, and a difference quotient needs that twice over


def _clip(v, low, high):
    return arb(low) if v.mid() < low else arb(high) if v.mid() > high else v


def fast_tanh(x, number=arb):
    """As NAM Core's activations.h has it."""
    literals = 2.45550750702956, 0.893229853513558, 0.821226666969744, 2.44506634652299
    a, b, c, d, e = (number(float(np.float32(k))) for k in (*literals, 0.814642734961073))
    ax, x2 = abs(x), x * x
    return x * (a + a * ax + (b + c * ax) * x2) / (d + (d + x2) * abs(x + e * x * ax))


CURVES = {
    "fast_tanh": lambda v, p: fast_tanh(v),
    "identity": lambda v, p: v,
    "tanh": lambda v, p: v.tanh(),
    "logistic": lambda v, p: (1 + (v / 2).tanh()) / 2,
    "ramp": lambda v, p: v if v.mid() > 0 else p * v,
    "unit_clip": lambda v, p: _clip(v, 0, 1),
    "clip": lambda v, p: _clip(v, -p, p),
    "elu": lambda v, p: v if v.mid() > 0 else p * _clip(v, -BITS, 0).expm1(),
    "silu": lambda v, p: v * (1 + (v / 2).tanh()) / 2,
    "softsign": lambda v, p: v / (1 + abs(v)),
    "softplus": lambda v, p: (v + abs(v)) / 2 + (-_clip(abs(v), 0, BITS)).exp().log1p(),
}
exact = np.vectorize(arb, otypes=[object])
_middles = np.vectorize(arb.mid, otypes=[object])


def _registers(program, x, u):
    registers = [x, exact(u)]
    for op in program.operations:
        if isinstance(op, Affine):
            total = exact(np.zeros(op.size) if op.bias is None else op.bias)
            for matrix, value in op.terms:
                v = value.read(registers)
                total = total + (v * matrix if matrix.ndim == 1 else dense(matrix) @ v)
        elif isinstance(op, Activate):
            curve, slope, shift, gain, offset, p = op.activation.shape
            inner = op.argument.read(registers) * slope + shift
            total = np.array([gain * CURVES[curve](v, p) + offset for v in inner])
        else:
            gate = op.gate.read(registers)
            total = gate * op.a.read(registers)
            total = total if op.b is None else total + (1 - gate) * op.b.read(registers)
            total = total if op.added is None else total + op.added.read(registers)
        registers.append(total)
    return registers


def step(program, x, u):
    registers = _registers(program, x, u)
    return np.concatenate([output.read(registers) for output in program.outputs])


def _period(program, x, inputs):
    for u in inputs:
        x = step(program, x, u)
    return x


def linearised(program, x, inputs):
    after, h = _period(program, x, inputs), arb(2) ** (-BITS // 2)
    moved = [_period(program, x + h * direction, inputs) for direction in np.eye(len(x))]
    return after, _middles((np.array(moved) - after).T / h)


def orbit(program, start, inputs):
    """A state that the period leads back to, to 1,200 bits, and the period's Jacobian there."""
    x = exact(start)
    for _ in range(14):
        after, J = linearised(program, x, inputs)
        system = arb_mat((np.eye(len(x)) - J).tolist())
        change = system.solve(arb_mat(_middles(after - x)[:, None].tolist()), algorithm="approx")
        x = _middles(x + np.array(change.entries()))
        if all(abs(entry) < arb(2) ** -1200 for entry in change.entries()):
            return x, J
    return None, None


def _is_definite(matrix):
    while len(matrix) and matrix[0, 0] > 0:
        matrix = matrix[1:, 1:] - np.outer(matrix[1:, 0], matrix[0, 1:]) / matrix[0, 0]
    return not len(matrix)


def _spectral_radius_exceeds(J, bound):
    """The trace of a power is at most n times the spectral radius to that power.

    A cycle's trace is zero for most powers, but not for n of them in a row.
    """
    power = first = arb_mat(J.tolist()) / bound
    for _ in range(120):
        if any(abs((power * first**k).trace()) > len(J) for k in range(len(J))):
            return True
        power = (power * power).mid()
    return False


def _stay_apart(program, witness):
    a, b = exact(witness.states)
    gap = max(abs(a - b))
    for _ in range(30):
        a, b = (_middles(_period(program, x, witness.inputs)) for x in (a, b))
    return bool(max(abs(a - b)) > gap / 2)


def witness_holds(net, witness):
    with flint.ctx.workprec(BITS):
        program, inputs = net.program, witness.inputs
        if witness.kind == "escape":
            run = [exact(witness.states[0])]
            for _ in range(30):
                run.append(_middles(_period(program, run[-1], inputs)))
            return bool(max(abs(run[-1])) > max(abs(run[0])) * arb(witness.growth) ** 30)
        if witness.neutral:  # such orbits are not isolated, so let them settle instead
            return _stay_apart(program, witness)
        found = [orbit(program, start, inputs) for start in witness.states]
        if any(x is None for x, _ in found):
            return False
        if witness.kind == "two_orbits":
            return bool(max(abs(found[0][0] - found[1][0])) > arb(2) ** -1150)
        return _spectral_radius_exceeds(found[0][1], arb(witness.growth) ** len(inputs))


def _somewhere(box, rng):
    """A corner, the point nearest zero, or any point. The ends are avoided: they may be kinks."""
    low, high = (
        np.fmax(box.low, np.fmin(box.high, 0) - 5),
        np.fmin(box.high, np.fmax(box.low, 0) + 5),
    )
    shares = rng.choice([1e-9, 1 - 1e-9, rng.random()], len(low))
    point = np.clip(0.0, low, high) if rng.random() < 0.3 else low * (1 - shares) + high * shares
    return np.clip(point, box.low, box.high)


def _contracts(J, metric, rate):
    if isinstance(metric, MaxNorm):
        return all(abs(J) @ metric.weights <= exact(metric.weights) * rate * (1 + arb(2) ** -900))
    P = exact(metric.P)
    return _is_definite(P) and _is_definite(arb(rate) ** 2 * P - J.T @ P @ J)


def _inequality_holds(loop, metric, rate):
    states, channels = (exact(ball.middle) for ball in loop)
    size, P = len(states), exact(metric.P)
    outer = np.diag(np.concatenate([np.zeros(size), metric.multipliers])) + arb(0)
    outer[:size, :size] = arb(rate) ** 2 * P
    weighted = metric.multipliers[:, None] * channels
    return _is_definite(outer - states.T @ P @ states - channels.T @ weighted)


def _tightening_holds(region, metric, rate, rng):
    """The matrix inequality, and the last steps of a long run from somewhere in the region."""
    program, registers = with_differences(region.program), metric.registers(region)
    held = _inequality_holds(loop_on(region.program, registers), metric.metric, rate)
    x = _somewhere(region.states, rng)
    # Under a constant input the ranges may be only rounding wide, so the start must be forgotten.
    for _ in range(3000 + min(int(-40 / np.log(rate)), 100_000)):
        x = evaluation.step(program, x, _somewhere(region.inputs, rng))
    run = _registers(program, exact(x), _somewhere(region.inputs, rng))
    outside = ((v < box.low) | (v > box.high) for v, box in zip(run, registers, strict=True))
    return held and not any(flags.any() for flags in outside)


def certificate_holds(net, certificate, rng):
    """None if no layer has a norm to try."""
    outcomes = []
    with flint.ctx.workprec(BITS):
        for layer, region in zip(certificate.layers, certificate.regions(net), strict=True):
            if isinstance(layer.metric, Quadratic):
                outcomes.append(_inequality_holds(open_loop(region), layer.metric, layer.rate))
            if isinstance(layer.metric, Tightened):
                outcomes.append(_tightening_holds(region, layer.metric, layer.rate, rng))
            for _ in range(3 * isinstance(layer.metric, MaxNorm | Quadratic)):
                x, u = _somewhere(region.states, rng), _somewhere(region.inputs, rng)
                after, J = linearised(region.program, exact(x), [u])
                outside = (after < region.states.low) | (after > region.states.high)
                outcomes.append(_contracts(J, layer.metric, layer.rate) and not outside.any())
    return all(outcomes) if outcomes else None


def regional_holds(net, proof, rng, steps=12):
    """The matrix inequality, and two runs from corners of the starts under corners of the box."""
    program, ranges, P = net.program, proof.ranges, exact(proof.metric.P)
    with flint.ctx.workprec(1200):
        loop = loop_on(program, confined(program, ranges.interval, proof.box.interval))
        held = _inequality_holds(loop, proof.metric, float(proof.rate))
        corner = exact(proof.radius * rng.choice([-1.0, 1.0], net.state_size))
        pair = [exact(proof.state) + corner, exact(proof.state) - corner]
        for _ in range(steps):
            u = np.where(rng.random(net.input_size) < 0.5, proof.box.low, proof.box.high)
            runs, before = (
                [_registers(with_differences(program), x, u) for x in pair],
                pair[0] - pair[1],
            )
            for run in runs:
                seen = np.concatenate([run[register] for register in watched(program)])
                held &= not ((seen < ranges.low) | (seen > ranges.high)).any()
            pair = [
                _middles(np.concatenate([v.read(run) for v in program.outputs])) for run in runs
            ]
            gap, allowed = pair[0] - pair[1], arb(float(proof.rate)) ** 2 * (before @ P @ before)
            held &= not gap @ P @ gap > allowed + arb(2) ** -1100
    return held


def run_is_inside(net, start, u, boxes):
    x = exact(start)
    with flint.ctx.workprec(400):
        for box in boxes:
            if ((x < box.low) | (x > box.high)).any():
                return False
            x = _middles(step(net.program, x, u))
    return True


def _outputs(net, start, inputs):
    x, outputs = exact(start), []
    for u in inputs:
        x = _middles(step(net.program, x, u))
        outputs.append(step(net.output_program, x, u))
    return np.array(outputs)


def gain_holds(net, bound, start, inputs):
    """Whether the runs from `start` under the two `inputs` keep to the bound."""
    with flint.ctx.workprec(200):
        dy = (_outputs(net, start, inputs[0]) - _outputs(net, start, inputs[1])).ravel()
        du, upper = (exact(inputs[0]) - exact(inputs[1])).ravel(), arb(bound.upper)
        if bound.norm == "l2":
            return bool(dy @ dy <= upper**2 * (du @ du))
        return all(abs(dy) <= upper * max(abs(du)))


def dissipation_holds(net, bound, rng):
    """An l2 bound's `V(e') + |dy / upper|² <= V(e) + |du|²`, on a Jacobian from its region."""
    size, region = net.state_size, next(bound.certificate.regions(net))
    with flint.ctx.workprec(BITS):

        def both(x, u):
            after = step(net.program, x, u)
            return np.concatenate([after, step(net.output_program, after, u) / arb(bound.upper)])

        def weights(count):
            whole = exact(np.eye(size + count))
            whole[:size, :size] = exact(bound.metric.P)
            return whole

        at = exact(np.append(_somewhere(region.states, rng), _somewhere(region.inputs, rng)))
        h, here = arb(2) ** (-BITS // 2), both(at[:size], at[size:])
        moved = [both(*np.split(at + h * direction, [size])) for direction in np.eye(len(at))]
        J = _middles((np.array(moved) - here).T / h)
        return _is_definite(weights(net.input_size) - J.T @ weights(net.output_size) @ J)
