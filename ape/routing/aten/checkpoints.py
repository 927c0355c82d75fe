"""The memory of which calls of attention ape took, for a checkpoint that runs them again.

ape drops other probabilities than PyTorch does, and saves other tensors. So the second run must go the way of the
first, whatever has been enabled or set since. A checkpoint restores the generator, whose state therefore names a call.

A program that sets its seed twice has two calls of one name. Those are told apart by autograd's numbers for its nodes,
which each thread counts by itself.
"""

import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from types import FunctionType

import torch
from torch import Tensor

from ape.algos import Algo
from ape.arrays.of_torch import private

_CALLS_KEPT, _RUNS_KEPT = 1 << 16, 8
_MARK = "ape_attention"  # in a node's metadata


@dataclass(slots=True)
class _Run:
    """Consecutive calls of one name that went the same way."""

    algo: Algo | None  # None if they were left
    first: int  # the number of autograd's next node as the first began
    last: int
    thread: int
    hook: Callable[[], object] | None  # a weak reference, which lives as long as the tensors that the hook has saved


class _Answers(dict[Hashable, Algo | None]):
    """The ways that calls have gone in one backward pass, by name. That pass owns this, and calls it as it ends."""

    def __call__(self) -> None:
        self.clear()


class _Claim:
    """A token that is alive as long as a backward pass may still need ape's kernels for attention."""


_lock = threading.Lock()
_runs: OrderedDict[Hashable, list[_Run]] = OrderedDict()  # by name, the most recent last
_answers: "weakref.WeakValueDictionary[int, _Answers]" = weakref.WeakValueDictionary()  # by the number of the pass
_watcher, _watched_from = 0, 0  # that thread's earlier nodes come from before ape saw any call
_ENDLESS = _Claim()
CLAIMS: "weakref.WeakSet[_Claim]" = weakref.WeakSet()


def begin() -> None:
    """Note that ape sees the calls from now on. Inside a custom function, it will see some for an older node too."""
    global _watcher, _watched_from
    if not _runs:
        _watcher = threading.get_ident()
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
    pack, _ = private.saved_tensor_hooks() or (None, None)
    hook = weakref.ref(pack) if isinstance(pack, FunctionType) else None
    with _lock:
        if (task := private.graph_task()) != -1:
            if task not in _answers:
                _answers[task] = answers = _Answers()
                private.at_the_end_of_the_pass(answers)
            _answers[task].update(dict.fromkeys(names, algo))
            return
        for name in names:
            runs = _runs[name] = _runs.pop(name, [])[-_RUNS_KEPT:]
            first = runs.pop().first if runs and runs[-1].algo is algo else number
            runs.append(_Run(algo, first, number, threading.get_ident(), hook))
        while len(_runs) > _CALLS_KEPT:
            _runs.popitem(last=False)


def _of_outer_passes() -> list[_Answers]:
    """Return the other passes' answers. A reentrant checkpoint's own pass runs those inside it a third time."""
    task = private.graph_task()
    with _lock:
        return [answers for other, answers in _answers.items() if other != task]


def is_new(names: Sequence[Hashable]) -> bool:
    """Return whether a call in a backward pass has surely not been made before."""
    if (node := private.running_node()) is not None and private.number_of(node) < _watched_from:
        return False
    outer = _of_outer_passes()
    return not any(name in _runs or any(name in answers for answers in outer) for name in names)


def recall(names: Sequence[Hashable]) -> Algo | None:
    """Return the `algo` with which ape took the call, by the first of its names that is known, or else None."""
    outer = _of_outer_passes()
    for name in names:
        for answers in outer:
            if name in answers:
                return answers[name]
        if runs := _runs.get(name):
            return _of_the_running_node(runs)
    return None


def _of_the_running_node(runs: list[_Run]) -> Algo | None:
    """Return the `algo` of the run that the running node repeats.

    A checkpoint with hooks is run again by a node that was made after its call, and a reentrant one by its own.
    """
    if (node := private.running_node()) is None:
        return runs[-1].algo
    number = private.number_of(node)
    if private.saved_tensor_hooks() and (held := [x for x in runs if x.first <= number and x.hook and x.hook()]):
        return held[-1].algo
    run = next((x for x in runs if x.last > number), runs[-1])
    return None if run.thread == _watcher and number < _watched_from else run.algo


def claim(result: object) -> None:
    """Keep the kernels for as long as the result's graph lives, or for good if it has none that ape can see."""
    if isinstance(result, Tensor) and result.grad_fn is not None:
        result.grad_fn.metadata[_MARK] = held = _Claim()
        CLAIMS.add(held)
    else:
        CLAIMS.add(_ENDLESS)


def forget() -> None:
    with _lock:
        _runs.clear()
