"""The memory of which calls of attention ape took, for a checkpoint that runs them again.

ape drops other probabilities than PyTorch does, and saves other tensors. So the second run must go the way of the
first, whatever has been enabled or set since. A checkpoint restores the generator, whose state therefore names a call.
"""

import math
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
    """One thread's consecutive calls of one name that went the same way."""

    algo: Algo | None  # None if they were left
    thread: int
    first: int  # the number of autograd's next node as the first began. Each thread counts by itself.
    last: int


class _Claim:
    """While one of these is alive, a backward pass may still need ape's kernels for attention."""


_lock = threading.Lock()
_runs: OrderedDict[Hashable, list[_Run]] = OrderedDict()  # by name, the most recent last
_ENDLESS = _Claim()
_watched_from = 0  # a node with a lower number may come from before ape saw any call
CLAIMS: "weakref.WeakSet[_Claim]" = weakref.WeakSet()


def begin() -> None:
    """Note that ape sees the calls from now on. Inside a custom function, it will see some for an older node too."""
    global _watched_from
    if not _runs:
        _watched_from = private.next_node_number() if private.is_forward_grad_enabled() else 0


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
    """Record the `algo` with which ape took a call, or None. `number` is that of autograd's next node before it."""
    thread = threading.get_ident()
    with _lock:
        for name in names:
            runs = _runs[name] = _runs.pop(name, [])[-_RUNS_KEPT:]
            if runs and (runs[-1].algo, runs[-1].thread) == (algo, thread):
                runs[-1].last = number
            else:
                runs.append(_Run(algo, thread, number, number))
        while len(_runs) > _CALLS_KEPT:
            _runs.popitem(last=False)


def is_new(names: Sequence[Hashable]) -> bool:
    """Return whether a call in a backward pass has surely not been made before."""
    node = private.running_node()
    return (node is None or private.number_of(node) >= _watched_from) and not any(map(_runs.__contains__, names))


def recall(names: Sequence[Hashable], was_recorded: bool) -> Algo | None:
    """Return what was remembered under the first of these names that is known, or else None.

    A program that sets its seed twice has two calls of one name. The running node was made after the right one if
    autograd `was_recorded` in the checkpoint, and otherwise just before it. A call from before ape looked was left.
    """
    runs = [*next(filter(None, map(_runs.get, names)), ())]
    otherwise = runs[-1].algo if runs else None
    if (node := private.running_node()) is None:
        return otherwise
    number = private.number_of(node)
    near: list[tuple[float, Algo | None]]
    if was_recorded:
        near = [(max(number - run.last, 0), run.algo) for run in reversed(runs) if run.first <= number]
    else:
        near = [(max(run.first - number, 1), run.algo) for run in runs if run.last > number]
    if number < _watched_from:
        near.append((math.inf if was_recorded else _watched_from - number, None))
    return min(near, key=lambda found: found[0])[1] if near else otherwise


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
