"""The polar decomposition by the Newton-Schulz iteration, and the SVD from that and the framework's `eigh`.

The functions take one finite matrix of moderate scale. They check their results, and return None for a poor one.
"""

import math
from collections.abc import Iterator
from typing import Any

from ape import blas
from ape.api.matmul import matmul
from ape.costs import decompositions as costs
from ape.linalg import by_cholesky
from ape.linalg.products import Products

_LARGEST_GAIN = 1.65  # of a step. Nearer to sqrt(3), large singular values would pass close to zero.
_DAMPING = 0.01  # refinement leaves alone the directions whose sums or gaps are under this share of the largest value

SVD = tuple[Any, Any, Any]


def polar(by: Products, a: Any) -> Any:
    """Return the factor with orthonormal columns or rows."""
    if len(a) < a.shape[1]:
        return None if (x := polar(by, a.T)) is None else x.T
    if costs.is_tall(*a.shape):
        q, r = _any_qr(by, a)
        return None if (x := polar(by, r)) is None else by.times(q, x)
    x, h = _nearly_polar(by, a)
    if by.is_orthonormal(x) and by.reproduces(a, x, h):
        return x
    return (found := _from_polar(by, a, x, h)) and by.times(found[0], found[2])


def singular_values(by: Products, a: Any) -> Any:
    a = a.T if len(a) < a.shape[1] else a
    a = _any_qr(by, a)[1] if costs.is_tall(*a.shape) else a
    x, h = _nearly_polar(by, a)
    if not by.reproduces(a, x, h):
        return (found := _from_polar(by, a, x, h)) and found[1]
    try:
        values = abs(by.routines.eigvalsh(h))
    except by.routines.failure:
        return None
    return values[(-values).argsort()]


def svd(by: Products, a: Any, is_full: bool) -> SVD | None:
    m, n = a.shape
    if m < n:
        return (found := svd(by, a.T, is_full)) and (found[2].T, found[1], found[0].T)
    if not (costs.is_tall(m, n) or (is_full and m > n)):
        return _from_polar(by, a, *_nearly_polar(by, a))
    q, r = by_cholesky.householder(by, a, "complete") if is_full else _any_qr(by, a)
    if not (found := svd(by, r[:n], is_full=False)):
        return None
    u = by.times(q[:, :n], found[0])
    if is_full:
        q[:, :n] = u
    return q if is_full else u, *found[1:]


def inverse(by: Products, factors: SVD, shares: Any) -> Any:
    """Return the pseudo-inverse, of a batch too, without the singular values of at most these shares of the largest."""
    (u, s, vh), routines, library = factors, by.routines, by.routines.library
    is_kept = s > routines.like(shares, s)[..., None] * s[..., :1]
    reciprocals = is_kept / library.where(is_kept, s, library.ones_like(s))
    return matmul(routines.adjoint(vh) * reciprocals[..., None, :], routines.adjoint(u), **by.options)


def _any_qr(by: Products, a: Any) -> Any:
    pays = not by.is_free or costs.is_large_enough("qr", a.dtype, *a.shape)
    return (pays and by_cholesky.qr(by, a)) or by_cholesky.householder(by, a)


def _gains(least: float, eps: float) -> Iterator[float]:
    """Yield the scale of each step that brings all singular values from `least` up to 1."""
    least = 2.0 ** math.floor(math.log2(least))  # so that few scalars ever occur, since each is planned for
    while 1 - least > eps / 2:
        yield (gain := min(_LARGEST_GAIN, math.sqrt(3 / (1 + least + least**2))))
        least = gain * least * (3 - (gain * least) ** 2) / 2


def _step(by: Products, x: Any, gain: float = 1, gram: Any = None) -> Any:
    gram = by.gram(x) if gram is None else gram
    return blas.hemm(-(gain**3) / 2, gram, x, 1.5 * gain, x, side=True, lower=True, **by.options)


def _nearly_polar(by: Products, a: Any) -> tuple[Any, Any]:
    """Return x and a Hermitian h with a = x @ h. Each singular value of x is 1, unless that of `a` is mere rounding."""
    gram, eps, x = by.gram(a), by.eps(a), a
    if bound := math.sqrt(math.sqrt(2) * by.norm(gram)):  # no singular value is larger
        typical = by.norm(a) / math.sqrt(a.shape[1])
        x, gram = a / bound, gram / bound**2
        for gain in _gains(2 * eps * typical / bound, eps):
            x, gram = _step(by, x, gain, gram), None
    h = by.adjoint_times(x, a)
    return x, (h + by.routines.adjoint(h)) / 2


def _ordered(u: Any, values: Any, v: Any) -> SVD:
    """Only rounding makes a value negative, and so only rounding is lost with its sign."""
    order = (-abs(values)).argsort()
    return u[:, order], abs(values)[order], v[:, order]


def _from_polar(by: Products, a: Any, x: Any, h: Any) -> SVD | None:
    try:
        values, v = by.routines.eigh(h)
    except by.routines.failure:
        return None
    u, s, v = _ordered(by.times(x, v), values, v)
    if not by.is_orthonormal(u):  # the last columns belong to no singular value, and Householder completes them
        q, r = by_cholesky.householder(by, u)
        u = by.routines.library.where(r.diagonal().real < 0, -q, q)
    if by.is_orthonormal(v) and by.reproduces(a, u * s, vh := by.routines.adjoint(v)):
        return u, s, vh
    u, s, v = _ordered(*_refined(by, a, _step(by, u), s, _step(by, v)))
    is_right = by.is_orthonormal(u) and by.is_orthonormal(v) and by.reproduces(a, u * s, vh := by.routines.adjoint(v))
    return (u, s, vh) if is_right else None


def _refined(by: Products, a: Any, u: Any, s: Any, v: Any) -> SVD:
    """Take a step of Newton's method. The iteration's roundings can add up, if a few singular values dominate."""
    adjoint, floor = by.routines.adjoint, (_DAMPING * s[0]) ** 2

    def reciprocal(x: Any) -> Any:
        return x / (x * x + floor)

    residual = by.times(by.times(u * s, adjoint(v), a, -1), v)
    inner = by.adjoint_times(u, residual)
    opposed = (inner - adjoint(inner)) / 2 * reciprocal(s + s[:, None])  # these two turn u and v, against each other
    alike = (inner + adjoint(inner)) / 2 * reciprocal(s - s[:, None])  # and with each other
    u = by.times(u, alike + opposed - inner * reciprocal(s), u + residual * reciprocal(s))
    return u, s + inner.diagonal().real, by.times(v, alike - opposed, v)
