"""Work on other threads, where Python still allows any."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

_R = TypeVar("_R")


@cache
def pool(threads: int | None) -> Any:
    from concurrent.futures import ThreadPoolExecutor  # which cannot be imported once the main thread has ended

    return ThreadPoolExecutor(threads, "ape")


def start(function: Callable[..., _R], *arguments: Any, threads: int | None = None) -> Callable[[], _R]:
    """Return a function that waits for the call's result. After the main thread's end, the call is made at once."""
    try:
        return pool(threads).submit(function, *arguments).result  # type: ignore[no-any-return]
    except RuntimeError:
        result = function(*arguments)
        return lambda: result
