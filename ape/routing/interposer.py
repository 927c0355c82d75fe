"""The interposer, which stands in front of cuBLAS. Its sources are in native/interposer/."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from ape.algos import Algo
from ape.errors import UnavailableError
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

_attached: list[ctypes.CDLL] = []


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
        path, variables["LD_LIBRARY_PATH"] = (
            build.INTERPOSER.name,
            _first(str(build.INTERPOSER.parent), "LD_LIBRARY_PATH"),
        )
    return variables | {"LD_PRELOAD": _first(path, "LD_PRELOAD"), "APE_PYTHON": sys.executable}


def _first(item: str, variable: str) -> str:
    return ":".join([item, *(x for x in os.environ.get(variable, "").split(":") if x not in (item, ""))])


@cache
def _depth() -> "ctypes._NamedFuncPointer":
    function = library.loaded().ape_depth
    function.restype = ctypes.POINTER(ctypes.c_int)
    return function


def _attach() -> ctypes.CDLL:
    library.loaded()
    try:
        interposer = ctypes.CDLL(str(build.INTERPOSER), os.RTLD_GLOBAL)
    except OSError as error:
        raise UnavailableError(f"ape's interposer cannot be loaded ({error}): install ape again") from None
    interposer.ape_attach.restype, interposer.ape_counts.restype = ctypes.c_bool, ctypes.c_void_p
    if interposer.ape_attach():
        # cuBLAS now comes first for all that loads later, and PyTorch would load cuSOLVER with no sign to us.
        with contextlib.suppress(ImportError, RuntimeError, OSError):
            from cuda.pathfinder import load_nvidia_dynamic_lib

            load_nvidia_dynamic_lib("cusolver")
    return interposer


def route(algo: Algo | None) -> None:
    """Turn the interposer on with this `algo`, or off. The first time, attach it to this process."""
    if algo and not _attached and build.IS_SUPPORTED:
        _attached.append(_attach())
    for interposer in _attached:
        interposer.ape_route(algo and algo.value.encode())


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Let this thread's calls of cuBLAS pass, unjudged and uncounted."""
    depth = _depth()().contents if _attached else ctypes.c_int()
    depth.value += 1
    try:
        yield
    finally:
        depth.value -= 1


def reset() -> None:
    """Forget the counts, and give planning its first allowance again."""
    for interposer in _attached:
        interposer.ape_reset_counts()
        library.loaded().ape_renew_allowance()


def own_counts() -> Iterator[Counts]:
    for interposer in _attached:
        if address := interposer.ape_counts(ctypes.byref(size := ctypes.c_size_t())):
            yield from counts_in(ctypes.string_at(address, size.value))


def counts_in(data: bytes) -> Iterator[Counts]:
    """Read one process's counts, as native/interposer/counts.c lays them out."""
    failure = data[:_FAILURE_BYTES].partition(b"\0")[0].decode(errors="replace").rstrip(".")
    entries = np.frombuffer(data[_FAILURE_BYTES:], _ENTRY)
    for entry, kind, code in np.argwhere(entries["rows"]["calls"]).tolist():
        reason = verdict.cannot_run(failure) if REASONS[code] == _FAILED else REASONS[code]
        numbers = entries["rows"][entry, kind, code].item()
        yield Counts(entries["operation"][entry].decode(), _LETTERS[kind], reason, *numbers)
