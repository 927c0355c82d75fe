"""Operands to measure on, from easy to hostile, made on the device that will multiply them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ape.measure.dtypes import FP32, Types

LAYOUTS = ("NN", "NT", "TN", "TT")

Pair = tuple[Any, ...]  # the arrays A and B

_MOST_ENTRIES = 2**48  # more than any memory, yet few enough that array libraries still raise MemoryError
_OUTLIERS = 8
_BLOCKS = 16
_DIMENSIONS, _LENGTH_SCALE = 8, np.float32(0.5)  # the points and the width of a Gaussian kernel
_HALF_BAND, _DENSITY = np.float32(0.05), np.float32(0.01)
_SUBNORMAL_BITS = int(np.float32(1e-42).view(np.int32))


class Size(NamedTuple):
    """op(A) is m by k, and op(B) is k by n."""

    m: int
    n: int
    k: int

    def __str__(self) -> str:
        return str(self.n) if self.m == self.n == self.k else f"{self.m}x{self.n}x{self.k}"

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k

    def refusal(self) -> str | None:
        """Return why this size cannot be measured, or None."""
        m, n, k = self
        if 0 in self:
            return "is empty: every side must be at least 1"
        return "is too large for any memory" if max(m * n, m * k, k * n) > _MOST_ENTRIES else None


@dataclass(frozen=True)
class _Source:
    xp: Any
    rng: Any
    size: Size

    @property
    def shapes(self) -> tuple[tuple[int, int], tuple[int, int]]:
        m, n, k = self.size
        return (m, k), (k, n)

    def draw(self, distribution: Callable[..., Any]) -> Pair:
        return tuple(distribution(shape, dtype=np.float32) for shape in self.shapes)


def _normal(source: _Source) -> Pair:
    return source.draw(source.rng.standard_normal)


def _uniform(source: _Source) -> Pair:
    return source.draw(source.rng.random)


def _relu(source: _Source) -> Pair:
    a, b = _normal(source)
    return source.xp.maximum(a, np.float32(0)), b


def _outliers(source: _Source) -> Pair:
    """A few columns of A are 1000 times larger, as in a language model's activations."""
    a, b = _normal(source)
    scales = np.ones(source.size.k, np.float32)
    scales[:: max(source.size.k // _OUTLIERS, _OUTLIERS)] = 1000
    return a * source.xp.asarray(scales), b


def _lognormal(sigma: float, source: _Source) -> Pair:
    """N(0,1) values, each with a log-normal scale of its own. Mixed signs make the sums cancel."""
    values, exponents = _normal(source), _normal(source)
    return tuple(x * source.xp.exp(e * np.float32(sigma)) for x, e in zip(values, exponents, strict=True))


def _softmax(source: _Source) -> Pair:
    """Each row of A is the softmax of logits with a standard deviation of 4."""
    logits, b = _normal(source)
    weights = source.xp.exp(logits * np.float32(4))
    return weights / weights.sum(axis=1, keepdims=True), b


def _triangular(source: _Source) -> Pair:
    """A and B are lower triangular, so half of the result is exactly zero."""
    a, b = _normal(source)
    return source.xp.tril(a), source.xp.tril(b)


def _rbf_pair(source: _Source) -> Pair:
    """Gaussian kernel matrices between three sets of N(0,1) points. A's columns and B's rows have the same points."""

    def kernel(x: Any, y: Any) -> Any:
        left, right = ((points * points).sum(axis=1) * np.float32(0.5) for points in (x, y))
        return source.xp.exp(x @ y.T - left[:, None] - right[None, :])

    rows, columns, shared = (
        source.rng.standard_normal((count, _DIMENSIONS), dtype=np.float32) / _LENGTH_SCALE for count in source.size
    )
    return kernel(rows, shared), kernel(shared, columns)


def _rbf(source: _Source) -> Pair:
    return _rbf_pair(source)[0], _normal(source)[1]


def _below_diagonal(x: Any, xp: Any) -> Any:
    """How far each entry lies below the line from corner to corner, as a share of the matrix's height."""
    rows, columns = (xp.asarray(((np.arange(length) + 0.5) / length).astype(np.float32)) for length in x.shape)
    return rows[:, None] - columns[None, :]


def _banded(source: _Source) -> Pair:
    """A and B are zero outside a band about the diagonal, and so is most of the result."""
    xp = source.xp
    return tuple(xp.where(abs(_below_diagonal(x, xp)) <= _HALF_BAND, x, np.float32(0)) for x in _normal(source))


def _sparse(source: _Source) -> Pair:
    pairs = zip(_normal(source), _uniform(source), strict=True)
    return tuple(source.xp.where(chance < _DENSITY, x, np.float32(0)) for x, chance in pairs)


def _masked(source: _Source) -> Pair:
    """A holds scores under a causal mask: minus infinity above the diagonal."""
    a, b = _normal(source)
    return source.xp.where(_below_diagonal(a, source.xp) < np.float32(0), np.float32(-np.inf), a), b


def _opposed(exponent: int, source: _Source) -> Pair:
    """Along k, A is scaled by 2^exponent or its inverse, and B the other way: every term matters."""
    a, b = _normal(source)
    scales = np.random.default_rng(0).choice(np.array([2.0**-exponent, 2.0**exponent], np.float32), source.size.k)
    return a * source.xp.asarray(scales), b * source.xp.asarray(1 / scales)[:, None]


def _blocks(source: _Source) -> Pair:
    """A and B are block diagonal, so most of the result is zero. Every row and column loses a 1e-42 to underflow."""
    xp = source.xp

    def block_diagonal(x: Any) -> Any:
        row_blocks, column_blocks = (xp.asarray(np.arange(length) * _BLOCKS // length) for length in x.shape)
        x = xp.where(row_blocks[:, None] == column_blocks[None, :], x, np.float32(0))
        steps = max(x.shape)
        rows, columns = (xp.asarray(np.arange(steps) * length // steps) for length in x.shape)
        x.view(np.int32)[rows, columns] = _SUBNORMAL_BITS  # as bits, because CuPy's kernels flush subnormals
        return x

    return tuple(map(block_diagonal, _normal(source)))


def _constant(value: float, source: _Source) -> Pair:
    return tuple(source.xp.full(shape, value, np.float32) for shape in source.shapes)


def _pattern(source: _Source) -> Pair:
    """Whole numbers from -3 to 3, the same on every device."""

    def matrix(shape: tuple[int, int], step: int) -> Any:
        rows, columns = (source.xp.asarray((np.arange(length) % 7).astype(np.int32)) for length in shape)
        return ((rows[:, None] + step * columns[None, :]) % 7 - 3).astype(np.float32)

    return tuple(map(matrix, source.shapes, (2, 3)))


KINDS: dict[str, Callable[[_Source], Pair]] = {
    "normal": _normal,
    "random": _normal,
    "uniform": _uniform,
    "zero": partial(_constant, 0),
    "ones": partial(_constant, 1),
    "pattern": _pattern,
    "relu": _relu,
    "outliers": _outliers,
    "lognormal2": partial(_lognormal, 2),
    "lognormal4": partial(_lognormal, 4),
    "softmax": _softmax,
    "triangular": _triangular,
    "rbf": _rbf,
    "rbf_pair": _rbf_pair,
    "banded": _banded,
    "sparse": _sparse,
    "masked": _masked,
    "opposed": partial(_opposed, 60),
    "extreme": partial(_opposed, 100),
    "blocks": _blocks,
    "nan": partial(_constant, np.nan),
    "inf": partial(_constant, np.inf),
}
RANDOM_KINDS = ("normal", "random", "uniform")  # for integers, each is uniform over the whole type
INTEGER_KINDS = (*RANDOM_KINDS, "zero", "ones", "pattern")


def operands(kind: str, size: Size, xp: Any, types: Types = FP32) -> Pair:
    """Return row-major op(A) and op(B), as arrays of `xp`. The same arguments give the same values."""
    source = _Source(xp, xp.random.default_rng(0), size)
    if types.is_integer and kind in RANDOM_KINDS:
        rng, span = np.random.default_rng(0), np.iinfo(types.a)
        return tuple(xp.asarray(rng.integers(span.min, span.max, x, types.a, endpoint=True)) for x in source.shapes)
    if types.is_double:
        return _in_doubles(KINDS[kind], source, types.out)
    a, b = KINDS[kind](source)
    if types.is_integer:  # from a float, a negative value has no defined unsigned form
        a, b = a.astype(np.int32), b.astype(np.int32)
    with np.errstate(over="ignore"):
        return a.astype(types.a, copy=False), b.astype(types.b, copy=False)


def _in_doubles(kind: Callable[[_Source], Pair], source: _Source, dtype: np.dtype) -> Pair:
    """Draw each part in FP32, and fill in the low bits of each value that is not a whole number."""
    results = [source.xp.empty(shape, dtype) for shape in source.shapes]
    for part in ("real", "imag") if dtype.kind == "c" else ("real",):
        for result, x in zip(results, kind(source), strict=True):
            getattr(result, part)[...] = x * (1 + 2.0**-24 * source.rng.random(x.shape) * (x != source.xp.rint(x)))
    return tuple(results)


def laid_out(a: Any, b: Any, layout: str) -> Pair:
    """Return A and B, with each that `layout` marks T stored as the transpose of a row-major array."""
    return tuple(x.T.copy(order="C").T if letter == "T" else x for x, letter in zip((a, b), layout, strict=True))
