"""The accuracy contract, by entry and in norm. References are computed on the host: CuPy flushes subnormals."""

import numpy as np

U = 2.0**-24

_NEAR_OVERFLOW = float(np.finfo(np.float32).max) * (1 - 2.0**-12)

# On N(0,1), in units of u, the schemes' errors are 5 to 9, SGEMM's is 0.3 sqrt(k), and that of fp16x2 is 89.
_NOISE = 40
# Truncation takes up to 50u from a sum of U(0,1) products, and more from one whose first terms dwarf the rest.
_BIAS = 100
_LUCK = 4  # how many usual errors one entry may have on top, which matters when there are few
_MOST_ENTRIES = 1 << 17  # of a larger result, the norm takes evenly spaced rows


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


def usual_error(a, b, algo="auto"):
    """For each entry of a @ b, a size that an FP32 sum's error keeps under in the mean square.

    The contract's bound allows for k errors of one sign, which at a long k is more than TF32 loses. Errors of random
    sign follow the terms' root sum of squares, or the partial sums where those are larger. Truncation adds a bias, as
    far as the terms share their sign. Where `auto` may choose SGEMM and k is over 16384, pass `native`.
    """
    k = a.shape[-1]
    a, b = (np.where(np.isfinite(x), x, 0).astype(np.float64) for x in (a, b))
    partial = peak = 0.0
    for quarter in range(4):
        terms = slice(quarter * k // 4, (quarter + 1) * k // 4)
        partial = partial + a[..., terms] @ b[..., terms, :]
        peak = np.maximum(peak, np.abs(partial))
    spread = np.maximum(np.sqrt(a**2 @ b**2), peak)
    same_signed = np.divide(peak**2, np.abs(a) @ np.abs(b), out=np.zeros_like(peak), where=peak > 0)
    if algo == "native":  # k roundings, which repeated or very small terms make alike
        return U * (max(_NOISE, k**0.5) * spread + max(_BIAS, k / 4) * same_signed)
    return U * (max(_NOISE, k**0.5 / 8) * spread + _BIAS * same_signed)


def share_of_usual(error, usual):
    """The Frobenius norm of the errors, as a share of what is allowed.

    Each is measured against its own usual error, so that large entries cannot hide the others.
    """
    counted = np.isfinite(error) & (usual > 0)
    return np.linalg.norm(error[counted] / usual[counted]) / (np.count_nonzero(counted) ** 0.5 + _LUCK)


def norm_share(result, expected, a, b, c=None, *, alpha=1.0, beta=1.0, algo="auto"):
    """`share_of_usual` for alpha * a @ b + beta * c, less what underflow and adding c may cost."""
    rows = np.s_[..., :: result.size // _MOST_ENTRIES | 1, :]
    k, alpha, beta = a.shape[-1], abs(float(np.float32(alpha))), abs(float(np.float32(beta)))
    with np.errstate(all="ignore"):
        usual = alpha * usual_error(a[rows], b, algo)
        excused = (k + 2) * (max(alpha, 1) * 2.0**-126 if algo == "native" else 2.0**-149)
        if c is not None and beta != 0:
            added = beta * _finite_part(np.broadcast_to(c, result.shape)[rows]).astype(np.float64)
            excused = excused + (k + 4 if algo == "native" else 2) * U * added
        error = np.maximum(np.abs(result[rows] - expected[rows]) - excused, 0)
        return share_of_usual(error, np.broadcast_to(usual, error.shape))


def assert_usual(share):
    if not share <= 1:
        raise AssertionError(f"precision was lost: the error's norm is {share:.3g} times the most that is usual")


def assert_contract(result, a, b, c=None, **options):
    """Check a host copy of alpha * a @ b + beta * c. The options are `alpha`, `beta` and `algo`."""
    assert result.dtype == np.float32
    wrong, expected = violations(result, a, b, c, **options)
    assert result.shape == expected.shape
    if wrong.any():
        raise AssertionError(_report("break the contract", wrong, result, expected))
    assert_usual(norm_share(result, expected, a, b, c, **options))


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
