"""FP64 products from residues, in NumPy. It widens by every entry, where the kernels go by a sample."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ape.algos import ResidueRecipe, ResidueScheme
from ape.algos.residues import WIDENING_MARGIN, tolerance
from ape.epilogue import Finish, larger_part
from ape.formats import Doubles
from ape.problem import Outcome
from ape.reference.views import once


@dataclass(frozen=True)
class Split:
    """An operand's rows as integers, with real and imaginary parts first. The last three are in their units."""

    exponent: NDArray[np.intc]  # a row is scaled by two to this, and then rounded. Its parts share it.
    integers: NDArray[np.int64]
    magnitudes: Doubles  # rounded down to four bits, but at least 1 unless the value is zero
    loss: Doubles  # the most that rounding moves a value. It is infinite in a row that must fail.
    size: Doubles  # at least the sum of the magnitudes, rounded or not


def _exponent(x: Doubles) -> NDArray[np.intc]:
    return np.frexp(x)[1] - 1


def split(rows: NDArray[Any], scheme: ResidueScheme) -> Split:
    k, values = rows.shape[-1], np.stack((rows.real, rows.imag) if scheme.parts == 2 else (rows,), dtype=np.float64)
    is_finite = np.expand_dims(np.isfinite(values).all((0, -1)), -1)
    values = np.where(is_finite, values, 0)
    top = _exponent(abs(values).max((0, -1)))[..., None]
    norm = np.sqrt(np.square(np.ldexp(values, -top)).sum((0, -1)))[..., None]
    exponent = _exponent(scheme.root / norm.clip(1)) - top
    integers = np.rint(np.ldexp(values, exponent))
    fractions, exponents = np.frexp(np.maximum(abs(np.ldexp(values, exponent)), values != 0))
    magnitudes = np.ldexp(np.floor(fractions * 16), exponents - 4)
    is_lossy = (np.ldexp(integers, -exponent) != values).any(-1, keepdims=True)

    # With steps this short, whole numbers could be certified and yet be inexact.
    must_be_exact = (exponent < 0) & (np.ldexp(0.5, -exponent) <= tolerance(scheme.parts * k))
    loss = np.where(~is_finite | is_lossy & must_be_exact, np.inf, is_lossy / 2)
    size = abs(integers).sum(-1, keepdims=True) + k * is_lossy / 2
    return Split(exponent, integers.astype(np.int64), magnitudes, loss, size)


def _failed(a: Split, b: Split, margin: float = 1) -> NDArray[np.bool_]:
    """Return where some part fails the certificate. One whose bound is zero has no terms, and so is exactly zero."""
    failed, parts = [], range(len(a.integers))
    for part in parts:
        loss = sum(a.loss[i] * b.size[i ^ part].mT + a.size[i] * b.loss[i ^ part].mT for i in parts)
        bound = sum(a.magnitudes[i] @ b.magnitudes[i ^ part].mT for i in parts)
        allowed = 0.99 * tolerance(len(parts) * a.integers.shape[-1]) * 2.0**-53 * bound
        failed.append(~(np.isfinite(loss) & ((margin * loss <= allowed) | (bound == 0))))
    return np.asarray(np.logical_or.reduce(failed))


def _nearest(x: NDArray[np.int64], p: int) -> Doubles:
    return ((x + p // 2) % p - p // 2).astype(np.float64)


def _integer_products(a: Split, b: Split, scheme: ResidueScheme) -> Doubles:
    """Return each part of the product of the integers, rounded once."""
    limbs: Any = 0
    for p, root, *weights in zip(scheme.moduli, scheme.roots, *scheme.weights, strict=True):
        (left, right), planes = (a.integers % p, b.integers % p), []
        for factor in (root, -root)[: scheme.parts]:
            x, y = (_nearest(z[0] + factor * z[-1], p) for z in (left, right))
            planes.append(_nearest((x @ y.mT).astype(np.int64), p))
        sums = (planes[0] + planes[1], planes[0] - planes[1]) if scheme.parts == 2 else planes
        limbs = limbs + np.stack(list(map(np.multiply.outer, weights, sums)), 1)
    high, middle, low = limbs - np.multiply.outer(scheme.product_limbs, np.rint(limbs[0] / scheme.product_limbs[0]))
    head = high + middle
    return head + (high - head + middle + low)  # type: ignore[no-any-return]


def multiply(
    recipe: ResidueRecipe, a: NDArray[Any], b: NDArray[Any], prepared: Split | None, finish: Finish
) -> Outcome:
    """Multiply by residues. Only `alpha`'s exponent joins the scales, so nothing overflows or underflows early."""
    a, b, shape, scheme = once(a), once(b), finish.out.shape, recipe.scheme
    left, right = split(a, scheme), prepared or split(b.mT, scheme)
    if (failed := _failed(left, right, WIDENING_MARGIN)).any():
        if not (prepared or recipe.starts_wide):
            scheme = recipe.wide
            left, right = split(a, scheme), split(b.mT, scheme)
        failed = _failed(left, right)
    of_alpha = int(np.frexp(larger_part(finish.alpha))[1]) - 1
    parts = np.ldexp(_integer_products(left, right, scheme), of_alpha - left.exponent - right.exponent.mT)
    if failed.any():
        parts = np.where(failed, np.ldexp(_plain(a, b, scheme.parts), of_alpha), parts)
    total = np.ascontiguousarray(np.moveaxis(parts, 0, -1)).view(finish.out.dtype)[..., 0]
    rest = np.ldexp((finish.alpha.real, finish.alpha.imag), -of_alpha).tolist()
    Finish(finish.out, complex(*rest) if rest[1] else rest[0], finish.beta, finish.c).store(total)
    return Outcome.of_residues(scheme, int(np.broadcast_to(failed, shape).sum()))


def _plain(a: NDArray[Any], b: NDArray[Any], parts: int) -> Doubles:
    """Return each part of a @ b by real products, since a complex BLAS may misplace infinities and NaNs."""
    x, y, u, v = (np.ascontiguousarray(part, np.float64) for z in (a, b) for part in (z.real, z.imag))
    return np.stack((x @ u - y @ v, x @ v + y @ u) if parts == 2 else (x @ u,))
