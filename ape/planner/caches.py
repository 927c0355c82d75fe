"""The caches of all that is planned for a geometry, so that they can be cleared at once."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar, cast

_F = TypeVar("_F", bound=Callable[..., Any])

PLANS_KEPT = 1024  # in each cache
PLAN_CACHES: list[Any] = []


def plan_cache(function: _F) -> _F:
    PLAN_CACHES.append(cached := lru_cache(maxsize=PLANS_KEPT)(function))
    return cast(_F, cached)
