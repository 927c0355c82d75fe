"""Matrices that are hard to decompose, and LAPACK's two measures of a decomposition."""

from functools import reduce

import numpy as np

_SPECTRA = {
    "geometric": lambda k: np.logspace(0, -6, k),
    "beyond rounding": lambda k: np.logspace(0, -20, k),
    "clustered": lambda k: 1 + 1e-7 * np.arange(k),
    "one large": lambda k: np.r_[1, np.full(k - 1, 1e-7)],
    "one small": lambda k: np.r_[np.ones(k - 1), 1e-7],
    "low rank": lambda k: 1.0 * (np.arange(k) < k // 3),
}
KINDS = (
    "normal",
    *_SPECTRA,
    "zero",
    "ones",
    "identity",
    "repeated columns",
    "zero columns",
    "graded columns",
    "graded rows",
    "kahan",
)


def matrix(kind, m, n, dtype, seed=0):
    """`kind` may also be the singular values."""
    generator, k = np.random.default_rng(seed), min(m, n)

    def normal(*shape):
        return generator.standard_normal(shape) + (1j * generator.standard_normal(shape) if dtype in "FD" else 0)

    if not isinstance(kind, str) or kind in _SPECTRA:
        values = _SPECTRA[kind](k) if isinstance(kind, str) else kind
        return (np.linalg.qr(normal(m, k))[0] * values @ np.linalg.qr(normal(n, k))[0].T).astype(dtype)
    return {
        "normal": lambda: normal(m, n),
        "zero": lambda: np.zeros((m, n)),
        "ones": lambda: np.ones((m, n)),
        "identity": lambda: np.eye(m, n),
        "repeated columns": lambda: normal(m, n)[:, np.arange(n) // 3],
        "zero columns": lambda: normal(m, n) * (np.arange(n) % 4 > 0),
        "graded columns": lambda: normal(m, n) * np.logspace(0, -12, n),
        "graded rows": lambda: normal(m, n) * np.logspace(-12, 0, m)[:, None],
        "kahan": lambda: (
            np.sin(1.2) ** np.arange(m)[:, None] * (np.eye(m, n) - np.cos(1.2) * np.triu(np.ones((m, n)), 1))
        ),
    }[kind]().astype(dtype)


def tolerance(x):
    return 84 * float(np.finfo(x.dtype).eps)  # 1e-5 in single precision


def assert_orthonormal(q):
    wide = q.astype(np.promote_types(q.dtype, "d"))
    assert np.linalg.norm(wide.conj().T @ wide - np.eye(q.shape[1])) <= tolerance(q) * np.sqrt(q.shape[1])


def assert_reproduces(a, *factors):
    """Results that are subnormal may each be off by their spacing."""
    scale = 2.0 ** -max(int(np.frexp(max(abs(a.real).max(), abs(a.imag).max()))[1]), -1000)
    kind, at = np.promote_types(a.dtype, "d"), max(range(len(factors)), key=lambda i: _remoteness(factors[i]))
    product = reduce(np.matmul, (x.astype(kind) * (scale if i == at else 1) for i, x in enumerate(factors)))
    underflow, wide = float(np.finfo(a.dtype).smallest_subnormal) * scale * max(a.shape), a.astype(kind) * scale
    assert np.linalg.norm(product - wide) <= tolerance(a) * np.linalg.norm(wide) + underflow


def _remoteness(x):
    """It is largest for the factor that carries an extreme scale."""
    return abs(np.frexp(abs(x.real).max())[1])
