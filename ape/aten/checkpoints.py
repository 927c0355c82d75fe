"""The memory of which calls of attention ape took, for a checkpoint that runs them again.

ape drops other probabilities than PyTorch does, and saves other tensors. So the second run must go the way of the
first, whatever has been enabled or set since. A checkpoint restores the generator, whose state therefore names a call.
"""

import threading
import weakref
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ape.algos import Algo
from ape.arrays.of_torch import private

_CALLS_KEPT, _RUNS_KEPT = 1 << 16, 8
_MARK = "ape_attention"  # in a node's metadata


@dataclass(slots=True)
class _Run:
    """Consecutive calls of one name that went the same way, with the number of autograd's next node as each began."""

    algo: Algo | None  # None if they were left
    first: int
    last: int


class _Claim:
    """While one of these is alive, a backward pass may still need ape's kernels for attention."""


_lock = threading.Lock()
_runs: OrderedDict[Hashable, list[_Run]] = OrderedDict()  # by name, the most recent last
_ENDLESS = _Claim()
CLAIMS: "weakref.WeakSet[_Claim]" = weakref.WeakSet()


def is_empty() -> bool:
    return not _runs


def generator_state(device: torch.device) -> Hashable:
    """Return the state of the device's generator, or None during a capture, when it cannot be read."""
    if device.type == "cpu":
        return hash(torch.get_rng_state().numpy().tobytes())
    if torch.cuda.is_current_stream_capturing():
        return None
    generator = torch.cuda.default_generators[device.index]
    return generator.initial_seed(), generator.get_offset()


def remember(names: Sequence[Hashable], algo: Algo | None, number: int) -> None:
    """Record the `algo` with which ape took a call. One that it left matters only if it took another of that name."""
    with _lock:
        for name in names if algo else filter(_runs.__contains__, names):
            runs = _runs[name] = _runs.pop(name, [])[-_RUNS_KEPT:]
            if runs and runs[-1].algo is algo:
                runs[-1].last = number
            else:
                runs.append(_Run(algo, number, number))
        while len(_runs) > _CALLS_KEPT:
            _runs.popitem(last=False)


def recall(names: Sequence[Hashable], was_recorded: bool) -> Algo | None:
    """Return the `algo` with which ape took the call, if it did.

    A program that sets its seed twice has two calls of one name. The running node comes from within the right one's
    checkpoint if autograd `was_recorded` there, and otherwise from just before it.
    """
    runs = next(filter(None, map(_runs.get, names)), None)
    if not runs or (node := private.running_node()) is None:
        return runs[-1].algo if runs else None
    number = private.number_of(node)
    if was_recorded:
        return next((run for run in reversed(runs) if run.first <= number), runs[0]).algo
    return next((run for run in runs if run.last > number), runs[-1]).algo


def claim(result: Any) -> None:
    """Keep the kernels for as long as the result's graph lives, or for good if it has none that ape can see."""
    if isinstance(result, Tensor) and result.grad_fn is not None:
        result.grad_fn.metadata[_MARK] = held = _Claim()
        CLAIMS.add(held)
    else:
        CLAIMS.add(_ENDLESS)


def forget() -> None:
    with _lock:
        _runs.clear()
