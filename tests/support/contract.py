"""The accuracy contract, entry by entry. References are computed on the host: CuPy's kernels flush subnormals."""

import numpy as np

U = 2.0**-24

_NEAR_OVERFLOW = float(np.finfo(np.float32).max) * (1 - 2.0**-12)


def exact(a, b):
    with np.errstate(all="ignore"):
        return a.astype(np.float64) @ b.astype(np.float64)


def magnitude(a, b):
    """|A||B|, without the infinities and NaNs."""
    return exact(_finite_part(a), _finite_part(b))


def _finite_part(x):
    return np.where(np.isfinite(x), np.abs(x), 0)


def violations(result, a, b, c=None, *, alpha=1.0, beta=1.0, algo="auto"):
    """Return which entries break the error bound or the rule for infinities and NaNs, and the reference."""
    k, alpha, beta = a.shape[-1], float(np.float32(alpha)), float(np.float32(beta))
    with np.errstate(all="ignore"):
        if alpha == 0:
            a, b = np.zeros_like(a), np.zeros_like(b)
        expected, size, added = alpha * exact(a, b), magnitude(a, b), 0.0
        if c is not None and beta != 0:
            expected += beta * c.astype(np.float64)
            added = abs(beta) * _finite_part(c).astype(np.float64)
        if algo == "native":  # only what any FP32 sum keeps, in any order
            bound = (k + 4) * U * (abs(alpha) * size + added) + (k + 2) * max(abs(alpha), 1) * 2.0**-126
        else:
            bound = (k + 22) * U * abs(alpha) * size + (2 * U * added + (k + 2) * 2.0**-149)
        right = np.abs(result - expected) <= bound
        if not right.all():
            right |= (result == expected) | (np.isnan(result) & np.isnan(expected))
            right |= ~np.isfinite(result) & (max(abs(alpha), 1) * size + added >= _NEAR_OVERFLOW)
    return ~right, expected


def assert_contract(result, a, b, c=None, **options):
    """Check a host copy of alpha * a @ b + beta * c. The options are `alpha`, `beta` and `algo`."""
    assert result.dtype == np.float32
    wrong, expected = violations(result, a, b, c, **options)
    assert result.shape == expected.shape
    if wrong.any():
        raise AssertionError(_report("break the contract", wrong, result, expected))


def assert_same_bits(result, expected):
    """All NaNs count as the same."""
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    bits = f"u{result.itemsize}"
    wrong = (result.view(bits) != expected.view(bits)) & ~(np.isnan(result) & np.isnan(expected))
    if wrong.any():
        raise AssertionError(_report("differ", wrong, result, expected))


def frobenius_error(result, a, b):
    expected = exact(a, b)
    return np.linalg.norm(result - expected) / np.linalg.norm(expected)


def _report(verb, wrong, result, expected):
    places = np.argwhere(wrong)
    span = f"from {places.min(axis=0).tolist()} to {places.max(axis=0).tolist()}"
    lines = [f"  {at}: {result[at]:.9g}, expected {expected[at]:.9g}" for at in map(tuple, places[:6].tolist())]
    return "\n".join([f"{len(places)} of {wrong.size} entries {verb}, {span}:", *lines])
