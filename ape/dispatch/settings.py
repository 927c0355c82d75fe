"""The workspace limit, which is ape's one setting, and the override for measurements."""

from ape.dispatch import checks
from ape.dispatch.cache import CACHE
from ape.errors import ApeValueError
from ape.native import library
from ape.problem import Override


class _Default(int):
    """A limit that nobody has set. It stays so if a caller saves and restores it."""


_DEFAULT_LIMIT: int = _Default(4 << 30)
_ROUTED_LIMIT = 960 << 20  # for a program's own calls, so that each adds less than 1 GiB to its peak memory

workspace_limit = _DEFAULT_LIMIT
override: Override | None = None  # private, for tests and measurements


def routed_limit(memory: int = 0) -> int:
    """Return the limit for a program's own calls: the user's, if one is set.

    A double-precision call passes its card's `memory`, and may take a share of that. Residues are over four times as
    large as pieces, and in small panels they would gain nothing.
    """
    return max(_ROUTED_LIMIT, memory // 16) if workspace_limit is _DEFAULT_LIMIT else workspace_limit


def set_workspace_limit(n_bytes: int | None) -> int:
    """Limit the scratch memory of each call, in every thread, and return the previous limit.

    A product that would need more runs in panels. None restores the default: 4 GiB, and for routed
    calls a limit of their own.
    """
    global workspace_limit
    limit = _DEFAULT_LIMIT if n_bytes is None or n_bytes is _DEFAULT_LIMIT else checks.integer(n_bytes, "n_bytes")
    if limit <= 0:
        raise ApeValueError(f"`n_bytes` must be positive, not {limit}. None restores the default.")
    previous, workspace_limit = workspace_limit, limit
    if previous == limit and type(previous) is not type(limit):  # the cache tells limits apart by their values
        CACHE.forget()
    library.forget_programs()
    return previous
