"""Preloading the interposer, and reading its counts. Its sources are in native/interposer/."""

import ctypes
import operator
import os
import sys
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ape.algos import Algo
from ape.dispatch import interposition
from ape.native import build, library
from ape.routing import verdict

ALGO_VARIABLE = "APE_ALGO"

_FAILED = "failed"

# By the values of `Reason`, in native/src/offer.h.
REASONS = (
    *(None, verdict.NO_GAIN, "the algo is not for this type", verdict.ODD_ARGUMENTS, verdict.NO_MEMORY),
    *(verdict.TOO_SMALL, verdict.NEW_SHAPE, _FAILED, verdict.TF32_ALLOWED, verdict.MODE_CHOSEN),
    *(verdict.DEVICE_SCALARS, verdict.NARROW_TYPE, verdict.NO_ROUTE),
)
_LETTERS = "s", "d", "c", "z", ""  # of the types, as in BLAS's names

_FAILURE_BYTES = 1024
_NUMBERS = ("calls", "nanoseconds", "vendors_nanoseconds", "entries", "redone")
_ROW = np.dtype([*((name, "i8") for name in _NUMBERS), ("flops", "f8")])
_ENTRY = np.dtype([("operation", "S16"), ("rows", _ROW, (len(_LETTERS), len(REASONS)))])

_before: dict[int, bytes] = {}  # the counts at the last reset, by process, since a forked one starts with none


class Counts(NamedTuple):
    """The calls of one function, in one type and with one outcome."""

    operation: str
    letter: str
    reason: str | None
    calls: int
    nanoseconds: int  # 0 unless the planner has weighed them, as is the next
    vendors_nanoseconds: int
    entries: int
    redone: int
    flops: float


def environment(algo: Algo) -> dict[str, str]:
    """Return the variables under which a program and its children start with the interposer on."""
    variables = {ALGO_VARIABLE: algo.value}
    if not (build.IS_SUPPORTED and build.INTERPOSER.exists()):
        return variables
    path = str(build.INTERPOSER)
    if " " in path:  # which separates the names in LD_PRELOAD, and cannot be escaped
        path = build.INTERPOSER.name
        variables["LD_LIBRARY_PATH"] = _first(str(build.INTERPOSER.parent), "LD_LIBRARY_PATH")
    return variables | {"LD_PRELOAD": _first(path, "LD_PRELOAD"), "APE_PYTHON": sys.executable}


def _first(item: str, variable: str) -> str:
    return ":".join([item, *(x for x in os.environ.get(variable, "").split(":") if x not in (item, ""))])


def _own() -> bytes:
    address = interposition.ATTACHED and interposition.ATTACHED[0].ape_counts(ctypes.byref(size := ctypes.c_size_t()))
    return ctypes.string_at(address, size.value) if address else b""


def reset() -> None:
    """Count from here on, and give planning its first allowance again."""
    _before.clear()
    _before[os.getpid()] = _own()
    if interposition.ATTACHED:
        library.loaded().ape_renew_allowance()


def own_counts() -> Iterator[Counts]:
    return counts_in(_own(), _before.get(os.getpid(), b""))


def counts_in(data: bytes, before: bytes = b"") -> Iterator[Counts]:
    """Read one process's counts, as native/interposer/counts.c lays them out, less those that it had `before`."""
    failure = data[:_FAILURE_BYTES].partition(b"\0")[0].decode(errors="replace").rstrip(".")
    now, earlier = (np.frombuffer(x[_FAILURE_BYTES:], _ENTRY) for x in (data, before or bytes(len(data))))
    for at in map(tuple, np.argwhere(now["rows"]["calls"] > earlier["rows"]["calls"]).tolist()):
        entry, kind, code = at
        reason = verdict.cannot_run(failure) if REASONS[code] == _FAILED else REASONS[code]
        numbers = map(operator.sub, now["rows"][at].item(), earlier["rows"][at].item())
        yield Counts(now["operation"][entry].decode(), _LETTERS[kind], reason, *numbers)
