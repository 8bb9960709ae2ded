"""The nearest layer that can be proved stable.

A parametrisation gives the nearest weights that pass one test. The certifier knows more tests and
tighter bounds, so the result then moves back along straight lines for as long as a proof is found.
A cell with no parametrisation has only those lines, which start from no feedback at all.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rnnstab.errors import InputError
from rnnstab.intervals import Array
from rnnstab.mending import weights
from rnnstab.mending.parametrisations import PassiveParametrisation, inner_rate, parametrise
from rnnstab.mending.proving import Goal, Proved, slope_ranges
from rnnstab.networks import Network
from rnnstab.program.operations import FIRST_RESULT, Program

Attempt = Callable[[Network], Proved | None]

# The slow searches win back about 2% of the weights, so they serve only where that is felt.
THOROUGH_STATES, SMALL_CHANGE = 64, 0.15
SUBDIVIDED_STATES = 16  # up to which subdivision may prove more than the circle criterion
PRECISION = 0.015  # of the distance that is left
MOST_BISECTIONS = 40  # enough to find weights that are wrong by a factor of 1e20
ROOM = 0.15  # of the gap between the rate and 1, where known scales stand in for a search
NEAR_EDGE = 0.01  # a relative change below which the original may itself be provable
# Shares of the slopes' full range, least and mean, above which a region's narrowing gains nothing.
FULL_SLOPES = 0.98, 0.998


def mend_layers(
    net: Network, goal: Goal, hints: Sequence[Array | None], progress: Callable[[str], None]
) -> list[Proved]:
    """Each layer in turn, for what reaches it. `hints` are scales to try first."""
    parts: list[Proved] = []
    for number, (layer, hint) in enumerate(zip(net.layers, hints, strict=True), 1):
        own = goal.after(net, [part.states for part in parts])
        where = f" of layer {number}" if len(net.layers) > 1 else ""
        progress(f"Looking for the nearest stable weights{where}")
        parts.append(own.from_scales(layer, hint) or mend_layer(layer, own))
    return parts


def mend_layer(layer: Network, goal: Goal) -> Proved:
    """The layer itself if it can be proved, and otherwise the nearest one found."""
    if found := goal.search(layer, thorough=False):
        return found
    form, best = parametrise(layer, goal.inputs, goal.rate), None
    if isinstance(form, PassiveParametrisation):
        parameters = form.nearest()
        scales = form.scales(parameters)
        best = goal.from_scales(form.build(parameters), scales)
        if best and _is_final(layer, best, form):
            return best
        if best and (found := goal.from_scales(layer, scales)):
            return found
    if found := goal.search(layer):
        return found
    refuse_hopeless(layer, goal)
    # Scales serve here only with room to spare, so that a later search can do without them.
    roomy = replace(goal, rate=inner_rate(goal.rate, ROOM))

    def attempt(candidate: Network, thorough: bool = False) -> Proved | None:
        known = roomy.from_scales(candidate, best.scales) if best else None
        return known or goal.search(candidate, thorough=thorough)

    target = weights.flatten(layer)
    anchor = None if form is None or best else form.build(form.nearest())
    best = best or (goal.search(anchor) if anchor else None)
    if best and anchor:
        # What the anchor has set to zero is the dearest to bring back.
        start = weights.flatten(anchor)
        best = _along(layer, start, np.where(start == 0, 0.0, target), attempt, best) or best
    if best:
        best = _along(layer, weights.flatten(best.layer), target, attempt, best) or best
    for start, end in _shrinking_paths(layer, anchor):
        best = _along(layer, start, end, attempt, best) or best
    if best is None:
        best = _along(layer, np.zeros_like(target), target, attempt, None)
    if best is None or not weights.flatten(best.layer).any():
        raise InputError(
            f"No weights near those of {layer!r} could be proved to contract at rate "
            f"{goal.rate:g}. Try a rate nearer 1, a narrower input range or a longer time limit."
        )
    change, size = weights.distance(layer, best.layer)
    worthwhile = form is None or (anchor and change < SMALL_CHANGE * size)
    if worthwhile and layer.state_size <= THOROUGH_STATES:
        start = weights.flatten(best.layer)
        return _along(layer, start, target, partial(attempt, thorough=True), best) or best
    return best


def _is_final(layer: Network, nearest: Proved, form: PassiveParametrisation) -> bool:
    """Whether `form` holds all that the certifier could prove, and `layer` lies clearly outside."""
    change, size = weights.distance(layer, nearest.layer)
    if layer.state_size <= SUBDIVIDED_STATES or change < NEAR_EDGE * size or nearest.scales is None:
        return False
    slopes = slope_ranges(next(nearest.certificate.regions(nearest.layer)))[0]
    shares = (slopes.high - slopes.low) / form.stable.slope
    unnarrowed = shares.min() > FULL_SLOPES[0] and shares.mean() > FULL_SLOPES[1]
    return bool(unnarrowed) and form.stable.is_whole_near(nearest.scales)


def least_leak(layer: Network) -> float:
    """The least fixed share of its state that a unit gives up at a step. No mending changes it."""
    program = layer.program
    keeping = (blend for blend in _keeping(program) if blend.b in program.carriers.values())
    leaks = (program.constant(blend.gate) for blend in keeping)
    return min((float(leak.min()) for leak in leaks if leak is not None), default=1.0)


def _keeping(program: Program) -> list[Any]:
    """The blends by which a part of the state is kept for the next step."""
    return [program.operations[register - FIRST_RESULT] for register in program.carriers]


def refuse_hopeless(layer: Network, goal: Goal) -> None:
    leak = least_leak(layer)
    if goal.rate <= (1 - leak) * (1 + 1e-12):
        raise InputError(
            f"With a leak of {leak:g}, a unit keeps {1 - leak:g} of its state at each step, so "
            f"rate {goal.rate:g} is out of reach. Ask for one such as {1 - leak / 10:g}."
        )
    has_keep_gate = any(blend in layer.program.gated for blend in _keeping(layer.program))
    if has_keep_gate and not goal.inputs.is_bounded:
        raise InputError(
            f"The inputs of {layer!r} have no bound, and can hold a gate open for ever. "
            "Give a finite input range, and a bounded activation to any layer before it."
        )


def _shrinking_paths(layer: Network, anchor: Network | None) -> Iterator[tuple[Array, Array]]:
    """From no feedback up to the layer's, with its own other weights and then with the anchor's."""
    target, loops = weights.flatten(layer), weights.feeds_back(layer)
    yield np.where(loops, 0.0, target), target
    if anchor is not None:
        others = weights.flatten(anchor)
        yield np.where(loops, 0.0, others), np.where(loops, target, others)


def _along(
    layer: Network, start: Array, end: Array, attempt: Attempt, rival: Proved | None
) -> Proved | None:
    """The last proved point from `start` to `end`, if it is nearer to `layer` than `rival` is."""

    def at(share: float) -> Proved | None:
        return attempt(weights.rebuild(layer, start + share * (end - start)))

    low, high = 0.0, 1.0
    if rival is not None:
        # Begin where the path first gains on the rival. `end` is the path's point nearest to home.
        home = weights.flatten(layer)
        allowed = (1 - PRECISION) ** 2 * np.sum((weights.flatten(rival.layer) - home) ** 2)
        spare, length = allowed - np.sum((end - home) ** 2), np.sum((end - start) ** 2)
        if spare <= 0 or not length:
            return None
        low = max(0.0, 1 - float(np.sqrt(spare / length)))
    best = at(low)
    for _ in range(MOST_BISECTIONS if best else 0):
        if high - low <= PRECISION * min(1 - low, high):
            break
        # Weights may be wrong by orders of magnitude, so leave zero in long strides.
        middle = high / 8 if low == 0 and high < 0.2 else (low + high) / 2
        found = at(middle)
        low, high, best = (middle, high, found) if found else (low, middle, best)
    return best
