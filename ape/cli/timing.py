"""The time of one call: by events on a GPU, and by the wall clock on a CPU."""

import time
from collections.abc import Callable

from ape.cli.machine import Place

BUDGET = 0.15


def seconds(step: Callable[[], object], place: Place, budget: float = BUDGET) -> float:
    """Return the mean of back-to-back calls over about `budget` seconds, so that a power limit shows.

    One call goes first, untimed, to compile and allocate.
    """
    step()
    estimate = _mean(step, place, 1)
    if estimate >= budget:
        return estimate
    if (count := int(budget / 10 / estimate)) > 1:  # one short call says little about the pace of many
        estimate = _mean(step, place, count)
    return _mean(step, place, max(2, round(budget / estimate)))


def _mean(step: Callable[[], object], place: Place, count: int) -> float:
    def repeat() -> None:
        for _ in range(count):
            step()

    if place.is_gpu:
        cuda = place.xp.cuda
        start, stop = cuda.Event(), cuda.Event()
        start.record()
        repeat()
        stop.record()
        stop.synchronize()
        elapsed = float(cuda.get_elapsed_time(start, stop)) / 1e3
    else:
        began = time.perf_counter()
        repeat()
        elapsed = time.perf_counter() - began
    return max(elapsed, 1e-7) / count  # a clock may not tick during a tiny call
