"""QR, the polar decomposition and the SVD of one matrix, with nearly all their work in ape's level 3.

Each takes a finite matrix of moderate scale. It returns None if it has not converged, so that the framework can take
over.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ape import blas
from ape.algos import Algo
from ape.api.matmul import matmul
from ape.costs import decompositions as costs
from ape.dispatch.checks.level3 import ADJOINT
from ape.errors import ApeLinAlgError
from ape.linalg.routines import Routines

_MOST_PASSES, _MOST_SHIFTS = 6, 4  # of Cholesky QR, and of one pass's factorisation
_LARGEST_GAIN = 1.65  # of a Newton-Schulz step. Nearer to sqrt(3), large singular values would pass close to zero.
_TOLERANCE = 80  # in units of eps: 1e-5 in single precision
_LARGEST_GROWTH = (
    16  # of a column's norm in a pass. Beyond it, a pivot was tiny by chance, and would spoil the residual.
)
_NEAR = 0.7  # a Gram matrix this near to the identity needs just one more pass


def _gains(least: float, eps: float) -> Iterator[float]:
    """Yield the scale of each Newton-Schulz step that brings all singular values from `least` up to 1."""
    while 1 - least > eps / 2:
        yield (gain := min(_LARGEST_GAIN, math.sqrt(3 / (1 + least + least**2))))
        least = gain * least * (3 - (gain * least) ** 2) / 2


def inverse_from(routines: Routines, svd: Any, shares: Any, **options: Any) -> Any:
    """Return the pseudo-inverses, without the singular values of at most these shares of the largest."""
    u, s, vh = svd
    is_kept = s > shares[..., None] * s[..., :1]
    reciprocals = is_kept / routines.library.where(is_kept, s, routines.library.ones_like(s))
    return matmul(routines.adjoint(vh) * reciprocals[..., None, :], routines.adjoint(u), **options)


@dataclass(frozen=True)
class Orthogonal:
    routines: Routines
    algo: Algo
    engine: str | None

    @property
    def _options(self) -> dict[str, Any]:
        return {"algo": self.algo, "engine": self.engine}

    def _eps(self, x: Any) -> float:
        return float(self.routines.library.finfo(x.dtype).eps)

    def _norm(self, x: Any) -> float:
        return float(self.routines.library.linalg.norm(x))

    def _gram(self, x: Any) -> Any:
        """Return the lower triangle of x.mH @ x."""
        return blas.herk(1, x, trans=ADJOINT, lower=True, **self._options)

    def _from_identity(self, triangle: Any) -> float:
        """Return a close upper bound on the Frobenius distance of a Hermitian matrix from the identity."""
        return math.sqrt(2) * self._norm(triangle - self.routines.eye(triangle))

    def _is_orthonormal(self, x: Any) -> bool:
        return self._from_identity(self._gram(x)) <= _TOLERANCE * self._eps(x) * math.sqrt(x.shape[1])

    def _is_identity(self, triangle: Any) -> bool:
        """Whether that holds in every direction: the fourth powers of an error's eigenvalues bound the largest."""
        error = (triangle - self.routines.eye(triangle)) / self._eps(triangle)
        error += self.routines.adjoint(self.routines.library.tril(error, -1))
        return math.sqrt(2) * self._norm(self._gram(error)) <= _TOLERANCE**2

    def _shifted_cholesky(self, gram: Any) -> Any:
        """Factorise a Gram matrix with a unit diagonal, plus the least shift with which that succeeds."""
        shift = 0.0
        for _ in range(_MOST_SHIFTS + 1):
            try:
                return self.routines.cholesky(gram + shift * self.routines.eye(gram) if shift else gram)
            except ApeLinAlgError:
                shift = 8 * shift or 3 * self._eps(gram) * self._norm(gram)
        return None

    def qr(self, a: Any) -> tuple[Any, Any] | None:
        """Cholesky QR of a tall matrix, repeated until the columns are orthonormal.

        Each pass is a substitution, so q @ r stays within rounding of each column of `a`, whatever the shifts.
        """
        library, eps, r = self.routines.library, self._eps(a), None
        peaks = library.amax(abs(a), 0)
        if not float(peaks.min()) > library.finfo(a.dtype).tiny / eps:  # as in a column of zeros
            return None
        q = a / peaks
        for _ in range(_MOST_PASSES):
            gram = self._gram(q)
            norms = library.sqrt(gram.diagonal().real)
            unit = gram / norms / norms[:, None]
            if not math.isfinite(distance := self._from_identity(unit)):
                return None
            if r is not None and distance <= _TOLERANCE * eps * math.sqrt(len(r)) and self._is_identity(gram):
                return q, r
            if (r is not None and norms.max() > _LARGEST_GROWTH) or (factor := self._shifted_cholesky(unit)) is None:
                return None
            factor = factor * norms[:, None]
            q = blas.trsm(1, factor, q, side=True, lower=True, trans_a=ADJOINT, overwrite_b=True, **self._options)
            if r is None:
                r = self.routines.adjoint(factor) * peaks
            else:
                r = blas.trmm(1, factor, r, lower=True, trans_a=ADJOINT, **self._options)
            if distance < _NEAR:
                return q, r
        return None

    def least_squares(self, a: Any, b: Any) -> tuple[Any, Any] | None:
        """Return the x that makes a @ x - b least, for a tall `a` of full rank, and that difference."""
        if not (found := self.qr(a)):
            return None
        q, r = found
        along = blas.gemm(1, q, b, trans_a=ADJOINT, **self._options)
        return blas.trsm(1, r, along, **self._options), blas.gemm(1, q, along, -1, b, **self._options)

    def _any_qr(self, a: Any) -> Any:
        return self.qr(a) or self.routines.qr(a, "reduced")

    def _nearly_polar(self, a: Any) -> Any:
        """Return `a` with each singular value moved to 1, but for those that are no larger than its rounding."""
        gram, eps = self._gram(a), self._eps(a)
        top = math.sqrt(math.sqrt(2) * self._norm(gram))  # at most (2n)^(1/4) times the largest singular value
        x = a / (top or 1)
        for gain in _gains(eps / 8 / (2 * a.shape[1]) ** 0.25, eps):
            x = blas.hemm(-(gain**3) / 2, self._gram(x), x, 1.5 * gain, x, side=True, lower=True, **self._options)
        return x

    def _hermitian_part(self, x: Any, a: Any) -> Any:
        """Return that of x.mH @ a."""
        h = blas.gemm(0.5, x, a, trans_a=ADJOINT, **self._options)
        return h + self.routines.adjoint(h)

    def _reproduces(self, a: Any, left: Any, right: Any) -> bool:
        residual = blas.gemm(-1, left, right, 1, a, **self._options)
        return self._norm(residual) <= _TOLERANCE * self._eps(a) * self._norm(a)

    def polar(self, a: Any) -> Any:
        """Return the factor with orthonormal columns or rows."""
        if len(a) < a.shape[1]:
            return None if (x := self.polar(a.T)) is None else x.T
        if costs.is_tall(*a.shape):
            q, r = self._any_qr(a)
            return None if (x := self.polar(r)) is None else blas.gemm(1, q, x, **self._options)
        x = self._nearly_polar(a)
        if self._is_orthonormal(x):
            return x if self._reproduces(a, x, self._hermitian_part(x, a)) else None
        found = self._from_polar(a, x)
        return found and blas.gemm(1, found[0], found[2], **self._options)

    def singular_values(self, a: Any) -> Any:
        a = a.T if len(a) < a.shape[1] else a
        if costs.is_tall(*a.shape):
            return self.singular_values(self._any_qr(a)[1])
        x = self._nearly_polar(a)
        if not self._reproduces(a, x, h := self._hermitian_part(x, a)):
            return None
        try:
            values = abs(self.routines.eigvalsh(h))
        except self.routines.failure:
            return None
        return values[(-values).argsort()]

    def svd(self, a: Any, is_full: bool) -> tuple[Any, Any, Any] | None:
        m, n = a.shape
        if m < n:
            return (found := self.svd(a.T, is_full)) and (found[2].T, found[1], found[0].T)
        if not (costs.is_tall(m, n) or (is_full and m > n)):
            return self._from_polar(a, self._nearly_polar(a))
        q, r = self.routines.qr(a, "complete") if is_full else self._any_qr(a)
        if not (found := self.svd(r[:n], is_full=False)):
            return None
        u = blas.gemm(1, q[:, :n], found[0], **self._options)
        if is_full:
            q[:, :n] = u
        return q if is_full else u, *found[1:]

    def _from_polar(self, a: Any, x: Any) -> tuple[Any, Any, Any] | None:
        """Return the SVD. Only rounding makes an eigenvalue negative, and so only rounding is lost with its sign."""
        try:
            values, v = self.routines.eigh(self._hermitian_part(x, a))
        except self.routines.failure:
            return None
        order = (-abs(values)).argsort()
        s, v = abs(values)[order], v[:, order]
        u, vh = blas.gemm(1, x, v, **self._options), self.routines.adjoint(v)
        if not self._is_orthonormal(u):  # the last columns belong to no singular value, and Householder completes them
            q, r = self.routines.qr(u, "reduced")
            u = self.routines.library.where(r.diagonal().real < 0, -q, q)
        return (u, s, vh) if self._is_orthonormal(v) and self._reproduces(a, u * s, vh) else None
