"""The one cache of all that is worked out for a geometry: checks, plans, fast paths and routing's verdicts."""

import os
from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, TypeVar, TypeVarTuple

from ape.cuda.runtime import device
from ape.native import library

_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")

# An entry lasts at least until these many others have been used, and at most until twice as many have. A shape takes
# up to five, and one call of a solver can bring a thousand shapes.
GENERATION = 6000


class _Cache(dict[Hashable, Any]):
    """The entries of this generation, so that a hit is one look-up in a plain dictionary. A miss gives None."""

    def __init__(self) -> None:
        self._older: dict[Hashable, Any] = {}

    def __missing__(self, key: Hashable) -> Any:
        if (value := self._older.get(key)) is not None:
            self.keep(key, value)
        return value

    def keep(self, key: Hashable, value: object) -> None:
        if len(self) >= GENERATION:
            self._older = self.copy()
            self.clear()
        self[key] = value

    def forget(self) -> None:
        self._older = {}
        self.clear()
        library.forget_programs()


CACHE = _Cache()


def cached(function: Callable[[*_Arguments], _Result]) -> Callable[[*_Arguments], _Result]:
    """Keep a function's results in the cache, by its arguments."""

    @wraps(function)
    def remembering(*arguments: *_Arguments) -> _Result:
        if (result := CACHE[function, arguments]) is None:
            CACHE.keep((function, arguments), result := function(*arguments))
        return result  # type: ignore[no-any-return]

    return remembering


if hasattr(os, "register_at_fork"):  # a child cannot use its parent's GPU context, so it must plan again
    os.register_at_fork(after_in_child=CACHE.forget)
    os.register_at_fork(after_in_child=device.forget)
