"""Matrices that are hard for a solver, and LAPACK's measures of a solution."""

import numpy as np

N = 300


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape)


def conditioned(condition, is_positive=False, n=N):
    left, right = (np.linalg.qr(normal(n, n, seed=seed))[0] for seed in (1, 1 if is_positive else 2))
    a = left * np.geomspace(1, 1 / condition, n) @ right.T
    return (a + a.T) / 2 if is_positive else a


def grades(span, n=N):
    return np.random.default_rng(3).permutation(np.geomspace(1 / span, span, n))


GENERAL = {
    **{f"condition {x:.0e}": lambda x=x: conditioned(x) for x in (1, 1e3, 1e6, 1e9, 1e13, 1e18)},
    "graded rows": lambda: grades(1e12)[:, None] * normal(N, N),
    "graded columns": lambda: grades(1e12) * normal(N, N),
    "zero diagonal blocks": lambda: np.kron([[0, 1], [1, 0]], normal(N // 2, N // 2)),
    "tiny corner": lambda: normal(N, N) * np.kron([[1e-20, 1], [1, 1]], np.ones((N // 2, N // 2))),
    "permutation": lambda: np.eye(N)[::-1],
}


def residual(a, x, b):
    """The normwise backward error."""
    a, x, b = (np.asarray(y, np.result_type(y, np.longdouble)) for y in (a, x, b))
    return float(np.linalg.norm(b - a @ x) / (np.linalg.norm(a) * np.linalg.norm(x) + np.linalg.norm(b)))


def componentwise(a, x, b):
    a, x, b = (np.asarray(y, np.longdouble) for y in (a, x, b))
    return float((abs(b - a @ x) / (abs(a) @ abs(x) + abs(b))).max())
