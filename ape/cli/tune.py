"""Time the tilings of FP32 `auto` for given shapes, and save those that beat the planner's choice on this card."""

import argparse
import itertools
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ape.cli import arguments, candidates, overrides, progress
from ape.cuda.runtime import device
from ape.errors import ApeValueError, UnavailableError
from ape.measure import machine, timing, validation
from ape.measure.data import Size
from ape.measure.machine import Place
from ape.measure.trial import Trial
from ape.planner import tuning
from ape.planner.tuning import UNTUNED
from ape.problem import Override

_BUDGET = 0.002
_FINALISTS = 3
_ROUNDS = 5
_LEAST_SPEEDUP = 1.05
_ROW = "{:>18}  {:>5}  {:>10}  {:>10}  {:>8}  {:>8}  {}"


@dataclass(frozen=True)
class Verdict:
    winner: Override | None  # None where the model's choice stands
    model_seconds: float
    seconds: float
    rejected: int  # how many choices beat the model's, but broke the contract


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_shared(parser)
    parser.add_argument(
        "--seconds", type=arguments.seconds, default=_BUDGET, help="time spent on each timing (default: %(default)s)"
    )
    parser.add_argument("--dry-run", action="store_true", help="save nothing")
    parser.epilog = (
        "For each shape it tries SGEMM and up to about 40 tilings, without the host's time. One entry serves all "
        "layouts, so their mean time decides. A choice is saved if it keeps the accuracy contract on N(0,1) and U(0,1) "
        f"data, and if its median speed in {_ROUNDS} further rounds is over {_LEAST_SPEEDUP} times that of the cost "
        "model's choice. Otherwise the shape's entry is removed. The last column has the flags that make `bench` run "
        "the choice. The file is APE_TUNING_FILE, or else ape/tuning.json in the user's configuration folder."
    )


def run(options: argparse.Namespace) -> None:
    layouts: dict[Size, set[str]] = {}
    for size, layout in arguments.shapes(options):
        layouts.setdefault(size, set()).add(layout)
    if not layouts:
        raise ApeValueError("tune needs shapes: pass --size or --shapes.")
    place, path = _hopper(options.device), tuning.location()
    if not options.dry_run:
        try:
            tuning.save(path, {})  # so that a file that cannot be used costs no measurements
        except ApeValueError as error:
            raise ApeValueError(f"{error} It is left as it is: move it, or set APE_TUNING_FILE.") from None
    card = device.card(place.ordinal)
    print(f"{place.name}: FP32 auto, timed by {timing.CLOCKS['queued']}")
    print(_ROW.format("size", "tried", "model, us", "chosen, us", "speed-up", "rejected", "choice"))
    with place.current():
        for size in progress.counted(layouts, len(layouts), "shape", options.progress):
            choices = candidates.for_size(size, card)
            verdict = _tune(place, size, sorted(layouts[size]), choices, options.seconds)
            if not options.dry_run:  # at once, so that an interrupted run keeps what it found
                tuning.save(path, {tuning.Key(card.name, card.sms, *size): verdict.winner})
            times = (f"{seconds * 1e6:.1f}" for seconds in (verdict.model_seconds, verdict.seconds))
            gain, choice = verdict.model_seconds / verdict.seconds, overrides.as_flags(verdict.winner or UNTUNED)
            progress.show(_ROW.format(str(size), len(choices), *times, f"{gain:.2f}x", verdict.rejected, choice))
    print("Nothing was saved." if options.dry_run else f"Saved in {path}, for programs that start from now on.")


def _hopper(wanted: str | int | None) -> Place:
    if isinstance(wanted, str):
        raise ApeValueError("tune is for a Hopper GPU, and a CPU has no tilings.")
    if reason := machine.engine_refusal("hopper", wanted or 0):
        raise UnavailableError(f"tune is for the hopper engine, which cannot run here: {reason}.")
    return machine.gpu(wanted or 0)


def _tune(place: Place, size: Size, layouts: Sequence[str], choices: Sequence[Override], budget: float) -> Verdict:
    """Find the best choice for one size, by its mean time over the layouts, since one entry serves them all."""
    timed = [Trial(place, size, "normal", layout) for layout in layouts]
    checked = [*timed, *(Trial(place, size, "uniform", layout) for layout in layouts)]
    limits = [validation.contract(size, trial.error("native")) for trial in checked]

    def seconds(override: Override) -> float:
        with overrides.in_force(override):
            return statistics.fmean(timing.seconds(x.step("auto"), place, budget, clock="queued") for x in timed)

    def is_accurate(override: Override) -> bool:
        with overrides.in_force(override):
            return all(validation.passes(x.error("auto"), limit) for x, limit in zip(checked, limits, strict=True))

    return contest(choices, seconds, is_accurate)


def contest(
    choices: Sequence[Override], seconds: Callable[[Override], float], is_accurate: Callable[[Override], bool]
) -> Verdict:
    """Time each choice once, then the best accurate ones in turn with the model's, so that drift hits all alike."""
    first = {override: seconds(override) for override in (UNTUNED, *choices)}
    finalists, rejected = [UNTUNED], 0
    for override in itertools.takewhile(lambda x: x != UNTUNED, sorted(first, key=first.__getitem__)):
        if len(finalists) > _FINALISTS:
            break
        if is_accurate(override):
            finalists.append(override)
        else:
            rejected += 1
    rounds = [{override: seconds(override) for override in finalists} for _ in range(_ROUNDS)]
    final = {override: statistics.median(times[override] for times in rounds) for override in finalists}
    best = min(finalists, key=final.__getitem__)
    if final[best] * _LEAST_SPEEDUP < final[UNTUNED]:
        return Verdict(best, final[UNTUNED], final[best], rejected)
    return Verdict(None, final[UNTUNED], final[UNTUNED], rejected)
