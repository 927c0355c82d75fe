import pytest

from ape.costs import level3, solvers
from ape.dispatch.cache import CACHE


@pytest.fixture(autouse=True)
def _small_leaves(monkeypatch):
    """So that a GPU, too, takes every branch on a small matrix."""
    monkeypatch.setattr(solvers, "LEAF_ON_A_GPU", solvers.LEAF_ON_THE_HOST)
    monkeypatch.setattr(level3, "block_side", lambda problem: 64)
    CACHE.forget()
    yield
    CACHE.forget()
