"""`enable` and `disable`.

An adapter is a module with `install()` and `remove()`. It is imported only once its framework has been, and reads
`algo` here for each call.
"""

import importlib
import sys
import threading
import warnings
from types import ModuleType

from ape.algos import Algo, parse_algo
from ape.dispatch import interposition
from ape.errors import UnavailableError
from ape.routing import report
from ape.routing.startup.ape_import_hook import ImportHook

_ADAPTERS = {  # by the module that each adapts
    "torch": "ape.routing.aten",
    "cupy": "ape.routing.cupy",
    "jax": "ape.routing.jax.lowering",
}

algo: Algo | None = None  # while routing is on

_lock = threading.RLock()


def enable(algo: Algo | str = "auto") -> None:
    """Route this process's calls of cuBLAS, PyTorch, CuPy and JAX through ape, whether those are loaded yet or not.

    Under "auto", ape takes a call only if the program asked for full precision there and ape expects to be faster.
    A named `algo` takes every call that it can. Calling this again changes only the `algo`.
    """
    _turn_on(parse_algo(algo))


def _turn_on(wanted: Algo) -> None:
    global algo
    with _lock:
        if algo is None:
            report.reset()
            sys.meta_path.insert(0, _IMPORT_HOOK)
        algo = wanted
        try:
            interposition.route(wanted)
        except UnavailableError as error:
            warnings.warn(f"{error}. Products stay with cuBLAS.", RuntimeWarning, stacklevel=3)
    for framework in _ADAPTERS:
        if getattr(sys.modules.get(framework), "__file__", None):  # and not a mere folder of that name
            _adapt(framework)


def disable() -> None:
    """Undo `enable`: the frameworks get their own kernels back. `report` keeps its counts.

    PyTorch's kernels for attention stay replaced while a backward pass may need them. After dropout in compiled code,
    or without gradients, that is for good.
    """
    global algo
    with _lock:
        algo = None
        interposition.route(None)
        if _IMPORT_HOOK in sys.meta_path:
            sys.meta_path.remove(_IMPORT_HOOK)
        for name in _ADAPTERS.values():
            if adapter := sys.modules.get(name):
                adapter.remove()


def _adapt(framework: str) -> None:
    """Install a framework's adapter, or warn: one that ape cannot adapt must still import and run."""
    try:
        adapter = _adapter(framework)
        with _lock:
            if algo is not None:
                adapter.install()
    except UnavailableError as error:
        warnings.warn(f"{error} Its calls stay with it.", RuntimeWarning, stacklevel=4)


def _adapter(framework: str) -> ModuleType:
    try:
        return importlib.import_module(_ADAPTERS[framework])
    except (AttributeError, ImportError) as error:
        raise UnavailableError(f"ape cannot route this release of {framework}: {error}.") from error


_IMPORT_HOOK = ImportHook(_ADAPTERS, _adapt)
