"""`enable` and `disable`.

An adapter is a module with `install()` and `remove()`. It is imported only once its framework has been, and reads
`algo` here for each call.
"""

import importlib
import sys
import threading
import warnings
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ape.algos import Algo, parse_algo
from ape.errors import UnavailableError
from ape.routing import interposer, report

_ADAPTERS = {  # by the module that each adapts
    "torch": "ape.routing.aten",
    "cupy": "ape.routing.cupy",
    "cupyx.scipy.linalg": "ape.routing.cupy.triangular",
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
            report.save_at_exit()
            sys.meta_path.insert(0, _IMPORT_HOOK)
        algo = wanted
        try:
            interposer.route(wanted)
        except UnavailableError as error:
            warnings.warn(f"{error}. Products stay with cuBLAS.", RuntimeWarning, stacklevel=3)
    for framework in _ADAPTERS:
        if getattr(sys.modules.get(framework), "__file__", None):  # and not a mere folder of that name
            _adapt(framework)


def disable() -> None:
    """Undo `enable`: the frameworks get their own kernels back. `report` keeps its counts."""
    global algo
    with _lock:
        algo = None
        interposer.route(None)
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


class _ImportHook:
    """A finder that leaves the finding to the others, and adapts a framework as soon as its import ends."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _ADAPTERS:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :] if self in sys.meta_path else []
        finders = (finder for finder in later if hasattr(finder, "find_spec"))  # Python skips the others too
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        if spec and spec.origin and hasattr(spec.loader, "exec_module"):  # a mere folder of that name has no origin
            spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _adapt(module.__name__)


_IMPORT_HOOK = _ImportHook()
