"""Seeded float32 operands, from the easy to the hostile."""

import numpy as np


def floats(values):
    return np.array(values, np.float32)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def spread(rng, shape, low, high):
    """Either sign, full significands, and exponents drawn evenly from low to high."""
    significands = rng.uniform(1, 2 - 2.0**-23, shape) * rng.choice([-1, 1], shape)
    return floats(np.ldexp(significands, rng.integers(low, high, shape, endpoint=True)))


def sprinkle(rng, x, values, count):
    x.flat[rng.integers(x.size, size=count)] = rng.choice(values, count)
    return x


def _both(draw):
    return lambda rng, m, n, k: (draw(rng, (m, k)), draw(rng, (k, n)))


_normal = _both(lambda rng, shape: rng.standard_normal(shape))


def _softmax(rng, m, n, k):
    a, b = _normal(rng, m, n, k)
    weights = np.exp(10 * (a - a.max(axis=1, keepdims=True)))
    return weights / weights.sum(axis=1, keepdims=True), b


def _outlier_columns(rng, m, n, k):
    a, b = _normal(rng, m, n, k)
    a[:, ::37] *= 1000
    return a, b


def _scaled_rows(rng, m, n, k):
    a, b = _normal(rng, m, n, k)
    return a * np.logspace(-15, 15, m)[:, None], b * np.logspace(15, -15, n)


def _opposite_scales(rng, m, n, k):
    """Every product is near 1, so a value that is small in its row matters as much as the largest."""
    a, b = _normal(rng, m, n, k)
    scales = np.ldexp(1.0, rng.integers(-90, 90, k))
    return a * scales, b / scales[:, None]


def _hidden_failures(rng, m, n, k):
    """Many entries consist of lost values alone, though no term about the peak of a row or a column shows it."""
    a, b = _normal(rng, m, n, k)
    a[:, k // 2 :] *= 2.0**-40
    b[: k // 2, n // 4 :: 3] = 0
    a[:, -8:], b[-1] = 0, 8
    return a, b


KINDS = {
    "normal": _normal,
    "uniform": _both(lambda rng, shape: rng.random(shape)),
    "relu": _both(lambda rng, shape: np.maximum(rng.standard_normal(shape), 0)),
    "small": _both(lambda rng, shape: 1e-4 * rng.standard_normal(shape)),
    "lognormal2": _both(lambda rng, shape: rng.lognormal(0, 2, shape)),
    "lognormal4": _both(lambda rng, shape: rng.lognormal(0, 4, shape)),
    "lognormal8": _both(lambda rng, shape: rng.lognormal(0, 8, shape)),
    "triangular": _both(lambda rng, shape: np.triu(rng.lognormal(0, 3, shape))),
    "softmax": _softmax,
    "outlier_columns": _outlier_columns,
    "scaled_rows": _scaled_rows,
    "opposite_scales": _opposite_scales,
    "hidden_failures": _hidden_failures,
    "sparse_and_wide": _both(lambda rng, shape: spread(rng, shape, -149, 60) * (rng.random(shape) < 0.15)),
    "subnormal_inputs": lambda rng, m, n, k: (spread(rng, (m, k), -149, -127), spread(rng, (k, n), 90, 127)),
    "subnormal_results": _both(lambda rng, shape: spread(rng, shape, -80, -68)),
    "special": _both(lambda rng, shape: sprinkle(rng, rng.standard_normal(shape), [np.inf, -np.inf, np.nan, 0], 24)),
    "all_nan": _both(lambda rng, shape: np.full(shape, np.nan)),
}


def operands(kind, m, n, k, seed=0):
    a, b = KINDS[kind](np.random.default_rng(seed), m, n, k)
    return floats(a), floats(b)


def needles(m, n, k, rows, columns):
    """Operands on which every scheme fails its certificate just where `rows` cross `columns`. k is at least 2."""
    a, b = (1 + x for x in operands("uniform", m, n, k))
    a[rows] = 0
    a[rows, 0], a[rows, -1] = 2.0**60, 1.2345 * 2.0**-100
    b[0, columns] = 0
    return a, b


def embedded(a, b, m, n, k):
    """Put a small product in the last rows, columns and terms of a large one. Return that, and where to look."""
    large_a, large_b = operands("normal", m, n, k)
    (rows, terms), columns = a.shape, b.shape[1]
    large_a[-rows:], large_b[:, -columns:] = 0, 0
    large_a[-rows:, -terms:], large_b[-terms:, -columns:] = a, b
    return large_a, large_b, np.s_[-rows:, -columns:]
