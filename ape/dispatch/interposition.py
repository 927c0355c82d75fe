"""Attaching the interposer, which stands in front of cuBLAS, and telling it which calls to take."""

import contextlib
import ctypes
import os
import threading
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from ape.algos import Algo
from ape.errors import UnavailableError
from ape.native import build, library

ATTACHED: list[ctypes.CDLL] = []  # the interposer, once it is

_lock = threading.Lock()


@cache
def _depth() -> Callable[[], Any]:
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


def _attached() -> list[ctypes.CDLL]:
    with _lock:
        if not ATTACHED and build.IS_SUPPORTED:
            ATTACHED.append(_attach())
    return ATTACHED


def route(algo: Algo | None) -> None:
    """Turn the interposer on with this `algo`, or off. The first time, attach it to this process."""
    for interposer in _attached() if algo else ATTACHED:
        interposer.ape_route(algo and algo.value.encode())


@contextlib.contextmanager
def paused() -> Iterator[None]:
    """Let this thread's calls of cuBLAS pass, unjudged and uncounted."""
    depth = _depth()().contents if ATTACHED else ctypes.c_int()
    depth.value += 1
    try:
        yield
    finally:
        depth.value -= 1


@contextlib.contextmanager
def taking(algo: Algo) -> Iterator[None]:
    """Offer this thread's calls of cuBLAS to ape under this `algo`, uncounted, even if routing is off or paused."""
    (interposer,), depth = _attached(), _depth()().contents
    before, depth.value = depth.value, 0
    interposer.ape_route_this_thread(algo.value.encode())
    try:
        yield
    finally:
        interposer.ape_route_this_thread(None)
        depth.value = before
