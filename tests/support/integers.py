"""Integer operands, and their products in Python's own integers."""

import numpy as np

TYPES = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]


def draw(dtype, *shape, seed=0, low=None, high=None):
    """Uniform values, of which about a quarter are replaced by the ends of the range and their neighbours."""
    rng, limits = np.random.default_rng([seed, *shape]), np.iinfo(dtype)
    low, high = limits.min if low is None else low, limits.max if high is None else high
    values = rng.integers(low, high, shape, dtype, endpoint=True)
    ends = np.array([low, min(low + 1, high), max(high - 1, low), high], dtype)
    return np.where(rng.random(shape) < 0.25, rng.choice(ends, shape), values)


def unbounded(a, b):
    return a.astype(object) @ b.astype(object) if a.shape[1] else np.zeros((len(a), b.shape[1]), object)


def wrapped(exact, dtype):
    return (exact % 2**64).astype(np.uint64).astype(dtype)


def fits(exact, dtype):
    return all(np.iinfo(dtype).min <= x <= np.iinfo(dtype).max for x in exact.flat)


def assert_identical(result, expected):
    np.testing.assert_array_equal(result, expected, strict=True)
