"""libape, as Python calls it."""

import atexit
import ctypes
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_uint64, c_void_p
from functools import cache, partial
from pathlib import Path

from ape.errors import ApeError, ApeMemoryError, ApeOverflowError, ApeValueError, DeviceError, UnavailableError
from ape.native import build

# By the values of apeStatus_t.
ERRORS: dict[int, type[ApeError]] = {
    1: ApeValueError,
    2: UnavailableError,
    3: ApeMemoryError,
    4: ApeOverflowError,
    5: DeviceError,
}
PLANNER_FAILED = 6

_PLANNER = ctypes.CFUNCTYPE(None, c_void_p, c_size_t, c_void_p)

# The result's type, and then those of the arguments.
_SIGNATURES = {
    "apeGetLastError": (c_char_p,),
    "ape_describe": (c_int, c_int, c_void_p),
    "ape_describe_fully": (c_int, c_void_p),
    "ape_find_function": (c_int, c_char_p, c_void_p),
    "ape_forget_programs": (None,),
    "ape_gate_collect": (c_int64, c_void_p),
    "ape_gate_forget": (None,),
    "ape_gate_keep": (None, c_int64, c_void_p),
    "ape_gate_route": (c_void_p, c_int, c_int, c_void_p),
    "ape_gate_route_types": (None, c_uint64),
    "ape_gate_set_up": (None, c_void_p),
    "ape_load_kernels": (c_int, c_char_p, c_size_t),
    "ape_load_program": (c_int, c_char_p, c_size_t, c_void_p),
    "ape_release_program": (None, c_void_p),
    "ape_renew_allowance": (None,),
    "ape_run": (c_int, c_void_p, c_void_p, c_void_p),
    "ape_set_planner": (None, c_void_p, c_void_p),
    "ape_write": (None, c_void_p, c_char_p, c_size_t),
}

_planners: list[Callable[[bytes], bytes]] = []  # the last of which answers the library's questions
_opened: dict[ctypes.CDLL, object] = {}  # each build, and its callback
_pending: list[object] = []

set_planner = _planners.append


def _raised_later(error: BaseException) -> object:
    """Return a result for a callback, which has this error raised in the main thread once C has returned.

    An exception cannot pass through C, and a signal's must not be lost. A pending call raises it. That would run at the
    callback's next instruction, so it is only added as ctypes drops the result, by a finaliser that runs no Python.
    """

    class Raising:
        def __bool__(self) -> bool:
            _pending.remove(self)
            raise error

    _pending.append(raising := Raising())
    add = partial(ctypes.pythonapi.Py_AddPendingCall, ctypes.pythonapi.PyObject_IsTrue, ctypes.py_object(raising))
    return type("Result", (), {"__del__": staticmethod(add)})()


def opened(path: Path) -> ctypes.CDLL:
    """Load a build of the library, and let it ask this process's own planner."""
    library = ctypes.CDLL(str(path))
    library.ape_identity.restype = c_char_p
    if library.ape_identity().decode() != build.identity():
        raise UnavailableError(f"{path} was built from other sources than those beside it: install ape again")
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments

    def planner(question: int, count: int, message: int) -> object:
        try:
            reply = _planners[-1](ctypes.string_at(question, 8 * count)) if count else b""
            return library.ape_write(message, reply, len(reply))
        except BaseException as error:
            library.ape_renew_allowance()  # it is no sign of a broken planner
            return _raised_later(error)

    _opened[library] = _PLANNER(planner)
    library.ape_set_planner(_opened[library], ctypes.pythonapi.PyGILState_GetThisThreadState)
    atexit.register(library.ape_set_planner, None, None)
    return library


@cache
def loaded() -> ctypes.CDLL:
    if not build.IS_SUPPORTED:
        raise UnavailableError("the GPU engines need Linux, on x86-64 or aarch64")
    try:
        return opened(build.LIBRARY)
    except OSError as error:
        raise UnavailableError(f"ape's library cannot be loaded ({error}): install ape again") from None


def check(status: int) -> None:
    """Raise the error that a function of the library has just returned, if any."""
    if status:
        raise ERRORS.get(status, DeviceError)(loaded().apeGetLastError().decode(errors="replace"))


def forget_programs() -> None:
    """Have the calls that come from C planned again, and those that the gate leaves judged again."""
    for library in list(_opened):
        library.ape_forget_programs()
        library.ape_gate_forget()
