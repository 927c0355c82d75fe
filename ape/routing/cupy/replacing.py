"""Replacing attributes of CuPy's modules, and putting them back."""

import functools
from collections.abc import Callable
from typing import Any

import cupy

from ape.errors import UnavailableError
from ape.routing import switch

Attempt = Callable[..., Any]  # takes the original's arguments, and returns the result, or None to leave the call


def _in_front_of(owner: Any, original: Callable[..., Any], attempt: Attempt) -> Callable[..., Any]:
    @functools.wraps(original)
    def function(*arguments: Any, **options: Any) -> Any:
        result = None if switch.algo is None else attempt(*arguments, **options)
        return original(*arguments, **options) if result is None else result

    function.__module__ = owner.__name__  # where pickle will find it
    return function


class Replacements:
    def __init__(self, *places: tuple[Any, str, Attempt]) -> None:
        self._places = places
        self._replaced: list[tuple[Any, str, Any]] = []  # with each original

    def install(self) -> None:
        for owner, name, _ in self._places:
            if not hasattr(owner, name):
                raise UnavailableError(f"ape cannot route CuPy {cupy.__version__}, which has moved its {name}.")
        if self._replaced:
            return
        for owner, name, attempt in self._places:
            self._replaced.append((owner, name, getattr(owner, name)))
            setattr(owner, name, _in_front_of(owner, getattr(owner, name), attempt))

    def remove(self) -> None:
        while self._replaced:
            setattr(*self._replaced.pop())
