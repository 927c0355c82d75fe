"""Waiting for a module's import.

`sitecustomize` imports this file as a top-level module, long before ape. At that point it imports only what Python's
start-up has, so that it costs nothing, and the program's own modules shadow the same names as without ape.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Container, Sequence
    from importlib.machinery import ModuleSpec
    from typing import Any


class ImportHook:
    """A finder that leaves the finding to the others, and calls `then` with one of `names` as its import ends."""

    def __init__(self, names: "Container[str]", then: "Callable[[str], None]") -> None:
        self._names, self._then = names, then

    def find_spec(self, name: str, path: "Sequence[str] | None" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name not in self._names:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :] if self in sys.meta_path else []
        finders = (finder for finder in later if hasattr(finder, "find_spec"))  # Python skips the others too
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        if spec and spec.origin and hasattr(spec.loader, "exec_module"):  # a mere folder of that name has no origin
            spec.loader = _Loader(spec.loader, self._then)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: "Any", then: "Callable[[str], None]") -> None:
        self._loader, self._then = loader, then

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._then(module.__name__)


def enable_later() -> None:
    """Call `ape.enable` once, when a framework or ape itself has been imported."""
    awaited = {"ape", "cupy", "jax", "torch"}

    def enable_once(_: str) -> None:
        if awaited:
            awaited.clear()  # the hook stays, since another thread may be going through `sys.meta_path`
            _enable()

    sys.meta_path.insert(0, ImportHook(awaited, enable_once))
    for name in awaited & sys.modules.keys():  # a .pth file came first
        enable_once(name)


def _enable() -> None:
    """Call `ape.enable` if this Python has our release. If not, the preloaded library works alone."""
    algo = os.environ.get("APE_ALGO")
    try:
        if algo and _is_our_release():
            import ape

            ape.enable(algo)
    except (ImportError, OSError):
        pass
    except Exception as error:  # the framework must still import
        import warnings

        warnings.warn(f"ape is not enabled in this process: {error}", RuntimeWarning, stacklevel=4)


def _is_our_release() -> bool:
    """Compare `__init__.py`, which holds the version, without running it: other projects are called ape too."""
    from importlib.util import find_spec

    spec = find_spec("ape")
    if not spec or not spec.origin:
        return False
    package = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
    with open(spec.origin, "rb") as found, open(os.path.join(package, "__init__.py"), "rb") as ours:
        return found.read() == ours.read()
