"""A long-running program may see any number of shapes."""

import gc
import itertools

import numpy as np

import ape
from ape.dispatch.cache import GENERATION
from ape.planner.plan import Plan


def test_caches_stay_bounded_over_100000_shapes():
    """The results are empty, so that the time goes into planning."""
    lefts, rights = [np.empty((0, k), np.float32) for k in range(1, 251)], np.empty((250, 400), np.float32)

    def visit(columns):
        for a, n in itertools.product(lefts, columns):
            ape.matmul(a, rights[: a.shape[1], :n])
        gc.collect()
        return len(gc.get_objects())

    when_full = max(visit(range(n, n + 3)) for n in range(1, 41, 3))
    assert visit(range(43, 401)) < when_full + 20_000  # one object kept for each shape would add 90000
    assert sum(issubclass(type(x), Plan) for x in gc.get_objects()) <= 2 * GENERATION
