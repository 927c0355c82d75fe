"""The library's one setting."""

from ape.dispatch import checks
from ape.errors import ApeValueError
from ape.native import library
from ape.problem import Override

_DEFAULT_LIMIT = 4 << 30
ROUTED_LIMIT = 960 << 20  # for a program's own calls, so that each adds less than 1 GiB to its peak memory

workspace_limit = _DEFAULT_LIMIT
override: Override | None = None  # private, for tests and measurements


def routed_limit_for_doubles(memory: int) -> int:
    """They may take a share of the card's memory instead, since residues are four times as large as pieces."""
    return max(ROUTED_LIMIT, memory // 32)


def set_workspace_limit(n_bytes: int | None) -> int:
    """Limit the scratch memory of each call, in every thread, and return the previous limit.

    A product that would need more runs in panels. None restores the default, 4 GiB.
    """
    global workspace_limit
    limit = _DEFAULT_LIMIT if n_bytes is None else checks.integer(n_bytes, "n_bytes")
    if limit <= 0:
        raise ApeValueError(f"`n_bytes` must be positive, not {limit}. None restores the default.")
    previous, workspace_limit = workspace_limit, limit
    library.forget_programs()
    return previous
