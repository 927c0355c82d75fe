import pytest

from ape.costs import solvers


@pytest.fixture(autouse=True)
def _small_leaves(monkeypatch):
    """So that a GPU, too, takes every branch on a small matrix."""
    monkeypatch.setattr(solvers, "ON_A_GPU", solvers.ON_THE_HOST)
