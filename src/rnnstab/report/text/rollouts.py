"""A forecaster's rollouts in words, and the pointer to them."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rnnstab.dynamics.measure.rollouts import RolloutEnd, Rollouts
from rnnstab.networks import Network
from rnnstab.networks.closed_loop import ClosedLoop
from rnnstab.report.text.wording import duration, under, values

if TYPE_CHECKING:
    from rnnstab.checking.result import Report

_SHOWN = 6


def rollout_sentences(found: Rollouts, sample_rate: float | None) -> Iterator[str]:
    span = f"{values(found.span.low)} to {values(found.span.high)}"
    yield (
        f"Run on your data, which spans {span}, and then on its own output"
        f"{under(found.input[None])} (measured):"
    )
    for ending in found.endings[:_SHOWN]:
        yield f"From {len(ending.starts)} of {found.count} points, {_fate(ending, sample_rate)}."
    if others := sum(len(ending.starts) for ending in found.endings[_SHOWN:]):
        yield f"From {others} more, it ends in {len(found.endings) - _SHOWN} other ways."


def _fate(ending: RolloutEnd, sample_rate: float | None) -> str:
    least, most = min(ending.steps), max(ending.steps)
    steps = ("" if least == most else f"{least:,} to ") + duration(most, sample_rate)
    if ending.value is None:
        return f"the forecast leaves the data's range after {steps}, and grows without bound"
    value, swing = values(ending.value, 5), f"a swing of {ending.swing:.3g}"
    period = "" if ending.period is None else f"a period of {ending.period:.4g} steps and "
    if ending.kind == "leaves":
        end = f"around {value}, with {period}{swing}" if ending.swing else f"at {value}"
        return f"the forecast leaves the data's range after {steps}, and ends {end}"
    return (
        "the forecast "
        + {
            "flat": f"is flat at {value} after {steps}",
            "cycle": f"cycles around {value} after {steps}, with {period}{swing}",
            "irregular": f"keeps moving irregularly, with {swing}, for all {steps}",
            "unsettled": f"has not settled after {steps}",
        }[ending.kind]
    )


def loop_advice(report: "Report") -> Iterator[str]:
    """What to try next, for a model that may be a forecaster."""
    net, found = report.network, report.rollouts
    if isinstance(net, ClosedLoop):
        if net.lookback is None and (steps := net.plant.window) is not None:
            yield f"If your code reruns the last {steps:,} values each time, add --window {steps}."
        if net.controller is None and found is None and not net.input_size:
            yield "Give the series with --data, to see where forecasts that start from it end."
        if found is not None and any(ending.kind == "flat" for ending in found.endings):
            yield (
                "A flat forecast has reached an equilibrium of the loop, and says nothing more "
                "about the series. Forecast fewer steps, or retrain with the season as an input."
            )
    elif isinstance(net, Network) and report.sample_rate is None and _may_forecast(net):
        window = "" if net.window is None else f" --window {net.window}"
        yield (
            "Its outputs could be its inputs. If it runs on its own forecasts, this verdict does "
            f"not cover that: check the loop with --feedback{window} --data SERIES "
            "(rnnstab.feed_back)."
        )


def _may_forecast(net: Network) -> bool:
    return net.has_readout and net.output_size == net.input_size and not net.traits.audio
