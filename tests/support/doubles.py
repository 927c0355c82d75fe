"""Exact products of float64 and complex128 matrices, and the FP64 contract."""

from fractions import Fraction

import numpy as np

U, LEAST = Fraction(1, 2**53), Fraction(1, 2**1074)
_SHIFT = 1074
_SAMPLES = 12  # of a large result's rows, and of its columns


def draw(kind, m, n, k, dtype=np.float64, seed=0):
    generator = np.random.default_rng(seed)

    def real(*shape):
        x = generator.random(shape) if kind == "uniform" else generator.standard_normal(shape)
        if kind == "sparse":
            return x * (generator.random(shape) < 0.02)
        return (
            x * np.exp(float(kind.removeprefix("lognormal")) * generator.standard_normal(shape)) if "log" in kind else x
        )

    is_complex = np.dtype(dtype).kind == "c"
    return [(real(*x) + 1j * real(*x) if is_complex else real(*x)).astype(dtype) for x in ((m, k), (k, n))]


def _whole(x):
    """The values times 2^1074, as Python's integers."""
    ratios = map(float.as_integer_ratio, np.asarray(x, float).ravel().tolist())
    return np.array([(top << _SHIFT) // bottom for top, bottom in ratios], object).reshape(np.shape(x))


def _reduced(x):
    """Whole numbers, and the power of two that they count in. Short ones multiply far sooner."""
    x = _whole(x)
    common = np.bitwise_or.reduce(x.ravel(), initial=0)
    zeros = (common & -common).bit_length() - 1 if common else 0
    return x >> zeros, Fraction(2) ** (zeros - _SHIFT)


def exact(a, b):
    """a @ b and |a| @ |b|, as fractions."""
    (a, of_a), (b, of_b) = _reduced(a), _reduced(b)
    return (a @ b) * (of_a * of_b), (abs(a) @ abs(b)) * (of_a * of_b)


def _some(count, seed):
    return np.unique([0, count - 1, *np.random.default_rng(seed).permutation(count)[:_SAMPLES]])


def assert_contract(result, a, b, alpha=1.0, beta=0.0, c=None, most=None):
    """Each part of each entry, for finite operands and a real `alpha`.

    Every entry is held to long double's product, and a sample to the exact one. `most` replaces k + 22.
    """
    assert (result.shape, result.dtype) == ((len(a), b.shape[1]), np.result_type(a, b))
    assert np.isfinite(result).all()
    c = np.zeros_like(result) if c is None else c
    if result.dtype.kind == "c":
        left = np.hstack([a.real, a.imag])
        assert_contract(result.real, left, np.vstack([b.real, -b.imag]).astype(float), alpha, beta, c.real, most)
        return assert_contract(result.imag, left, np.vstack([b.imag, b.real]).astype(float), alpha, beta, c.imag, most)
    k = a.shape[1]
    most, floor = most or k + 22, (k + 2) * max(abs(alpha), 1)
    wide_a, wide_b, added = a.astype(np.longdouble), np.asfortranarray(b, np.longdouble), beta * c.astype(np.longdouble)
    slack = (most + k * np.finfo(np.longdouble).eps * 2**53) * abs(alpha) * np.dot(abs(wide_a), abs(wide_b)) + 3 * abs(
        added
    )
    error = abs(result - (alpha * np.dot(wide_a, wide_b) + added))
    assert (error <= slack * 2.0**-53 + floor * np.longdouble(2.0**-1074)).all()

    rows, columns = _some(len(a), 0), _some(b.shape[1], 1)
    (product, size), at = exact(a[rows], b[:, columns]), np.ix_(rows, columns)
    added = _whole(c[at]) * (LEAST * Fraction(beta))
    error = abs(_whole(result[at]) * LEAST - product * Fraction(alpha) - added)
    assert (error <= size * (most * U * abs(Fraction(alpha))) + abs(added) * (2 * U) + Fraction(floor) * LEAST).all()
