"""The gate: kernels in C that lie over some of the Python ones, and keep the calls that ape leaves out of Python.

It decides nothing. It passes a float product to PyTorch's own kernel, and so too a convolution whose key the Python
kernel has told it to keep. Every other call reaches the Python kernel. `native/src/gate.c` says how.
"""

import atexit
import contextlib
import ctypes
import functools
import itertools
from collections.abc import Callable, Hashable, Sequence

import torch

from ape.algos import Algo
from ape.arrays.torch_private import GateNames
from ape.errors import UnavailableError
from ape.native import library
from ape.routing import router, tally, verdict
from ape.routing.aten.replacing import LOCK, Replacement, is_apes, registered

CAPACITY = 512 * 8  # keys, as in `gate_keys.h`
PRODUCTS = ("mm", "mm.out", "bmm", "bmm.out")

_BACKENDS = ("CPU", "CUDA")  # in the order of `gate.c`
_EVERY_TYPE = (1 << 64) - 1

_gates: dict[tuple[str, str], "_Gate"] = {}  # by operator and backend
_is_open = False
_tickets = itertools.count(1)
_counters: dict[int, list[Callable[[int], None]]] = {}  # by a kept key's ticket, with one for each pass


def _words(values: Sequence[int]) -> "ctypes.Array[ctypes.c_uint64]":
    return (ctypes.c_uint64 * len(values))(*values)


@functools.cache
def _names() -> GateNames | None:
    """Return PyTorch's symbols, once the library has been given them, or None if there can be no gate."""
    try:
        native = library.loaded()
        names = GateNames(_BACKENDS[: 1 + torch.backends.cuda.is_built()], verdict.INTEGER_NAMES)
    except UnavailableError:
        return None
    native.ape_gate_set_up(_words(names.table))
    tally.FOLDS.append(_fold)
    atexit.register(close)  # before the interpreter destroys the Python kernels
    return names


class _Gate:
    """The gate for one operator on one backend. It reaches the Python kernel at a spare dispatch key."""

    def __init__(self, names: GateNames, under: Replacement) -> None:
        self._names, self.name, self.backend = names, under.name, under.key
        place = _BACKENDS.index(self.backend), list(names.OPERATORS).index(self.name)
        self._kernel = library.loaded().ape_gate_route(*place, _words(names.routes[self.name, self.backend]))
        self._registration: object = None
        self._spare = names.register_at_the_spare_key(self.name, self.backend, under.kernel)

    def open(self) -> None:
        if self._registration is None:
            self._registration = self._names.register(self.name, self.backend, self._kernel)
            registered(self.name, self.backend)

    def close(self) -> bool:
        """Return whether it is closed. It stays while another library's kernel lies over it, since that may call it."""
        if self._registration is not None and is_apes(self.name, self.backend):
            self._names.unregister(self._registration)
            self._registration = None
        return self._registration is None

    def remove(self) -> bool:
        if is_closed := self.close():
            self._spare.reset()
        return is_closed


def open_over(replacements: Sequence[Replacement]) -> None:
    """Put a gate over each of these that can have one, and forget all verdicts.

    It suits an automatic `algo` while no scope is in use. It cannot pass a call on to another library's kernel.
    """
    global _is_open
    with LOCK:
        if not (replacements and (names := _names())):
            return
        library.loaded().ape_gate_route_types(names.types)
        library.loaded().ape_gate_forget()
        for under in replacements:
            if (place := (under.name, under.key)) in names.routes and under.is_alone():
                if place not in _gates:
                    _gates[place] = _Gate(names, under)
                with contextlib.suppress(UnavailableError):
                    _gates[place].open()
        _is_open = True


def close() -> None:
    """Let every call reach the Python kernels. The spare keys keep theirs, since a thread may be on its way there."""
    global _is_open
    with LOCK:
        if _is_open:
            _is_open = False
            library.loaded().ape_gate_route_types(_EVERY_TYPE)
            library.loaded().ape_gate_forget()
        for gate in _gates.values():
            gate.close()


def remove() -> None:
    """Take away all that `open_over` registered. It must come before the removal of the Python kernels."""
    with LOCK:
        close()
        for place, gate in list(_gates.items()):
            if gate.remove():
                del _gates[place]


def keep_if_left(algo: Algo, is_scoped: bool, kinds: Sequence[Hashable]) -> None:
    """Have the gate leave this convolution from now on, if the router has left each of its passes for good."""
    if not _is_open:
        return
    counters = [counter for kind in kinds if (counter := router.counter_if_left(algo, is_scoped, kind))]
    if len(counters) == len(kinds):
        ticket, dropped = next(_tickets), (ctypes.c_int64 * 2)()
        _counters[ticket] = counters
        library.loaded().ape_gate_keep(ticket, dropped)
        for count in _counters.pop(dropped[0], ()):
            count(dropped[1])


def _fold() -> None:
    counts = (ctypes.c_int64 * 2 * CAPACITY)()
    for ticket, calls in counts[: library.loaded().ape_gate_collect(counts)]:
        for count in _counters.get(ticket, ()):
            count(calls)
