"""What `ape.linalg` needs of a framework, beyond the indexing and arithmetic that all of them share."""

import contextlib
import importlib
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ape.errors import ApeLinAlgError


class Routines(ABC):
    """A framework's solvers. None changes its arguments, all but `lu` take equal batches, and errors are as below."""

    library: Any
    failure: type[Exception] = np.linalg.LinAlgError  # of an eigensolver that has not converged

    def empty(self, like: Any, dtype: Any = None, by_columns: bool = False) -> Any:
        return self.library.empty(like.shape, dtype or like.dtype, "F" if by_columns else "C")

    def indices(self, values: Sequence[int], like: Any) -> Any:
        return self.library.asarray(values)

    def like(self, values: Any, like: Any) -> Any:
        """Return host values with the dtype and the device of an array."""
        return self.library.asarray(values, like.dtype)

    def eye(self, like: Any) -> Any:
        return self.library.eye(like.shape[-1], dtype=like.dtype)

    def adjoint(self, x: Any) -> Any:
        return x.swapaxes(-1, -2).conj()

    def qr(self, a: Any, mode: str) -> Any:
        """Householder's, with NumPy's modes."""
        return self.library.linalg.qr(a, mode)

    def svd(self, a: Any, is_full: bool) -> Any:
        """It runs in double precision, as NumPy's does. In single, cuSOLVER's Jacobi method leaves errors of 1e-4."""
        u, s, vh = self.library.linalg.svd(self.widened(a), is_full)
        # The copies are row-major in every type. PyTorch's own Vh may also be conjugated lazily.
        return self.copy(u, a.dtype), self.cast(s, a.real.dtype), self.copy(vh, a.dtype)

    def singular_values(self, a: Any) -> Any:
        return self.cast(self.library.linalg.svd(self.widened(a), compute_uv=False), a.real.dtype)

    def eigh(self, a: Any) -> Any:
        return self.library.linalg.eigh(a)

    def eigvalsh(self, a: Any) -> Any:
        return self.library.linalg.eigvalsh(a)

    @abstractmethod
    def cholesky(self, a: Any) -> Any:
        """Return the lower factor, from the lower triangle."""

    @abstractmethod
    def solve_triangular(self, a: Any, b: Any, lower: bool, unit: bool) -> Any:
        """Return the x with a @ x = b. It need not check the diagonal for zeros."""

    @abstractmethod
    def lu(self, a: Any) -> tuple[Any, list[int]]:
        """Return both factors in one matrix, and the row that each row was exchanged with, counted from 0."""

    @abstractmethod
    def solve(self, a: Any, b: Any) -> Any: ...

    def allows_tf32(self) -> bool:
        """Whether the framework's own flag lets its solvers use TF32 on a GPU. CuPy's reaches only its products."""
        return False

    def solve_positive(self, a: Any, b: Any) -> Any:
        factor = self.cholesky(a)
        y = self.solve_triangular(factor, b, lower=True, unit=False)
        return self.solve_triangular(self.adjoint(factor), y, lower=False, unit=False)

    def widened(self, x: Any) -> Any:
        """Return `x` in double precision."""
        return self.cast(x, self.library.promote_types(x.dtype, self.library.float64))

    def cast(self, x: Any, dtype: Any) -> Any:
        return x if x.dtype == dtype else self.copy(x, dtype)

    def copy(self, x: Any, dtype: Any = None, by_columns: bool = False) -> Any:
        result = self.empty(x, dtype, by_columns)
        result[...] = x
        return result


def routines_of(library: str) -> Routines:
    return importlib.import_module(f"ape.linalg.of_{library}").ROUTINES  # type: ignore[no-any-return]


def singular() -> ApeLinAlgError:
    return ApeLinAlgError("`a` is singular: a pivot is exactly zero.")


def indefinite() -> ApeLinAlgError:
    return ApeLinAlgError("`a` is not positive definite, to the precision of its dtype.")


def not_finite() -> ApeLinAlgError:
    return ApeLinAlgError("`a` holds a NaN or an infinity.")


class _Thread(threading.local):
    is_solving = False


THREAD = _Thread()


@contextlib.contextmanager
def unrouted() -> Iterator[None]:
    """In this block, routing leaves this thread's solvers to their framework."""
    before, THREAD.is_solving = THREAD.is_solving, True
    try:
        yield
    finally:
        THREAD.is_solving = before
