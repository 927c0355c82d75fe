"""The time of one call: by events or the wall clock, with or without the host's share."""

import time
from collections.abc import Callable
from typing import Any

from ape.cuda.runtime import device
from ape.errors import ApeValueError
from ape.measure import kernels
from ape.measure.machine import Place

BUDGET = 0.15
CLOCKS = {"events": "events", "wall": "the wall clock", "queued": "events, without the host's time"}

_TICK = 1e-7  # the least that a measurement takes: a clock may not tick during a tiny call
_QUEUE = 32  # calls in a batch, few enough that their launches fit the driver's queue
_HOST_SECONDS = 1e-4  # a first guess at the host's time for one call, which `_PATIENCE` multiplies until it is enough
_PATIENCE = (1, 4, 16, 64, 256)

Step = Callable[[], Any]


def seconds(
    step: Step, place: Place, budget: float = BUDGET, *, calls: int | None = None, clock: str = "events"
) -> float:
    """Return the mean of back-to-back calls: `calls` of them, or about `budget` seconds, so that a power limit shows.

    One call goes first, untimed, to compile and allocate. A CPU has only the wall clock.
    """

    def mean(count: int) -> float:
        if clock == "wall" or not place.is_gpu:
            return wall_seconds(step, place.wait, count)
        if clock == "queued":
            total = _queued(step, place, count)
        else:
            total, _ = _between_events(step, place, count)
        return max(total, _TICK) / count

    step()
    if calls:
        return mean(calls)
    estimate = mean(1)
    if estimate >= budget:
        return estimate
    if (count := int(budget / 10 / estimate)) > 1:  # one short call says little about the pace of many
        estimate = mean(count)
    return mean(max(2, round(budget / estimate)))


def wall_seconds(step: Step, wait: Step = lambda: None, calls: int = 1) -> float:
    """Return the mean of back-to-back calls, with no warm-up. `wait` waits for the device, before and after them."""
    wait()
    began = time.perf_counter()
    for _ in range(calls):
        step()
    wait()
    return max(time.perf_counter() - began, _TICK) / calls


def sustained_seconds(step: Step, wait: Step, budget: float, fewest: int) -> float:
    """Return `wall_seconds` over about `budget` seconds. One call warms up, and `fewest` more set the count."""
    step()
    return wall_seconds(step, wait, max(fewest, round(budget / wall_seconds(step, wait, fewest))))


def _between_events(step: Step, place: Place, count: int) -> tuple[float, bool]:
    """Return the seconds, and whether every call was queued before the first began."""
    cuda = place.xp.cuda
    start, stop = cuda.Event(), cuda.Event()
    start.record()
    for _ in range(count):
        step()
    stop.record()
    was_ahead = not start.done
    stop.synchronize()
    return float(cuda.get_elapsed_time(start, stop)) / 1e3, was_ahead


def _queued(step: Step, place: Place, count: int) -> float:
    """Queue the calls behind a delay, so that the GPU never waits for the host.

    A graph would do that too, but under CuPy it has nodes that allocate workspace, and those cost only some kernels.
    """

    def batch(calls: int) -> float:
        gpu, stream = device.gpu(place.ordinal), place.xp.cuda.get_current_stream().ptr
        for patience in _PATIENCE:
            kernels.delay(gpu, patience * (calls + 1) * _HOST_SECONDS, stream)
            elapsed, was_ahead = _between_events(step, place, calls)
            if was_ahead:
                return elapsed
        raise ApeValueError("This call waits for the GPU, so the host's time cannot be left out. Use --timing events.")

    return sum(batch(min(_QUEUE, count - done)) for done in range(0, count, _QUEUE))
