"""From an argument to its view, by way of the framework that owns it."""

import importlib
import sys
from typing import Any

from ape.arrays import dlpack
from ape.arrays.framework import Framework, View

_ARRAY_CLASSES = {"numpy": "ndarray", "cupy": "ndarray", "torch": "Tensor"}
_BY_TYPE: dict[type, Framework] = {}  # by the types of array that have been seen


def view_of(x: Any, name: str, written: bool = False) -> View:
    """Describe the argument called `name`. An unknown kind of array is seen through DLPack, as NumPy's or CuPy's."""
    framework = _BY_TYPE.get(type(x)) or _recognise(type(x))
    if framework is None:
        array, is_a_copy = dlpack.imported(x, name, written)
        return view_of(array, name, written)._replace(foreign=x, is_lazy=is_a_copy)
    return framework.view(x, name, written)


def framework_of(library: str) -> Framework:
    return importlib.import_module(f"ape.arrays.of_{library}").FRAMEWORK  # type: ignore[no-any-return]


def release_cached_memory() -> None:
    """Have every framework that the program has imported give back the GPU memory that it does not use."""
    for library in filter(sys.modules.get, _ARRAY_CLASSES):
        framework_of(library).release_cached_memory()


def _recognise(kind: type) -> Framework | None:
    for module, base in _ARRAY_CLASSES.items():
        if issubclass(kind, getattr(sys.modules.get(module), base, ())):
            return _BY_TYPE.setdefault(kind, framework_of(module))
    return None
