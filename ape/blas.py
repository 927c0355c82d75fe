"""Level-3 BLAS with the arguments of `scipy.linalg.blas`, for float32, float64, complex64 and complex128.

The matrices are NumPy, CuPy, PyTorch or DLPack arrays of one dtype on one device, with any strides. Each function
returns a new array, unless its `overwrite` flag lets it write to `c` or `b`, and that is not read-only. `algo` and
`engine` are as for `matmul`. If `alpha` is 0 the operands are not read, and if `beta` is 0 the values of `c` do not
reach the entries that are written. On real matrices, each Hermitian routine is the symmetric one. The
diagonal of a Hermitian matrix counts as real, and is made real in a result.

side    0 if `a` stands on the left, and 1 if on the right.
lower   1 for the lower triangle, and 0 for the upper one. The other triangle is never used. It is a triangle of `a`,
        or in an update, of the result.
trans   0 for the matrix, 1 for its transpose, and 2 for its conjugate transpose. A complex `syrk` or `syr2k` takes 0
        and 1, and a complex `herk` or `her2k` takes 0 and 2.
diag    1 if the diagonal counts as ones.
"""

from typing import Any

from ape.algos import Algo
from ape.dispatch import fast_path, level3
from ape.dispatch.checks import flag
from ape.dispatch.checks.level3 import Form, operation

__all__ = ["gemm", "hemm", "her2k", "herk", "symm", "syr2k", "syrk", "trmm", "trsm"]


def gemm(
    alpha: complex,
    a: Any,
    b: Any,
    beta: complex = 0.0,
    c: Any = None,
    trans_a: int = 0,
    trans_b: int = 0,
    overwrite_c: int = 0,
    *,
    algo: Algo | str = "auto",
    engine: str | None = None,
) -> Any:
    """Return alpha * op(a) @ op(b) + beta * c."""
    options = operation(trans_a, "trans_a"), operation(trans_b, "trans_b"), alpha, beta, algo, engine
    return fast_path.run(level3.planned_gemm, (a, b, c, c if flag(overwrite_c, "overwrite_c") else None), options)


def symm(
    alpha: complex,
    a: Any,
    b: Any,
    beta: complex = 0.0,
    c: Any = None,
    side: int = 0,
    lower: int = 0,
    overwrite_c: int = 0,
    *,
    algo: Algo | str = "auto",
    engine: str | None = None,
) -> Any:
    """Return alpha * a @ b + beta * c, or alpha * b @ a + beta * c, for a symmetric `a`."""
    return _symmetric("symm", a, b, c, side, lower, overwrite_c, alpha, beta, algo, engine)


def hemm(
    alpha: complex,
    a: Any,
    b: Any,
    beta: complex = 0.0,
    c: Any = None,
    side: int = 0,
    lower: int = 0,
    overwrite_c: int = 0,
    *,
    algo: Algo | str = "auto",
    engine: str | None = None,
) -> Any:
    """The same as `symm` for a Hermitian `a`, whose diagonal counts as real."""
    return _symmetric("hemm", a, b, c, side, lower, overwrite_c, alpha, beta, algo, engine)


def syrk(
    alpha: complex,
    a: Any,
    beta: complex = 0.0,
    c: Any = None,
    trans: int = 0,
    lower: int = 0,
    overwrite_c: int = 0,
    *,
    algo: Algo | str = "auto",
    engine: str | None = None,
) -> Any:
    """Return one triangle of alpha * op(a) @ op(a).T + beta * c. The other is that of `c`, or zeros.

    For a whole symmetric result, use `ape.syrk`.
    """
    return _update("syrk", a, a, c, trans, lower, overwrite_c, alpha, beta, algo, engine)


def herk(
    alpha: float,
    a: Any,
    beta: float = 0.0,
    c: Any = None,
    trans: int = 0,
    lower: int = 0,
    overwrite_c: int = 0,
    *,
    algo: Algo | str = "auto",
    engine: str | None = None,
) -> Any:
    """The same as `syrk` with the conjugate transpose. The scalars are real, and so is the diagonal."""
    return _update("herk", a, a, c, trans, lower, overwrite_c, alpha, beta, algo, engine)


def syr2k(
    alpha: complex,
    a: Any,
    b: Any,
    beta: complex = 0.0,
    c: Any = None,
    trans: int = 0,
    lower: int = 0,
    overwrite_c: int = 0,
    *,
    algo: Algo | str = "auto",
    engine: str | None = None,
) -> Any:
    """Return one triangle of x + x.T + beta * c, where x = alpha * op(a) @ op(b).T."""
    return _update("syr2k", a, b, c, trans, lower, overwrite_c, alpha, beta, algo, engine)


def her2k(
    alpha: complex,
    a: Any,
    b: Any,
    beta: float = 0.0,
    c: Any = None,
    trans: int = 0,
    lower: int = 0,
    overwrite_c: int = 0,
    *,
    algo: Algo | str = "auto",
    engine: str | None = None,
) -> Any:
    """The same as `syr2k` with conjugate transposes. `beta` is real, and so is the diagonal."""
    return _update("her2k", a, b, c, trans, lower, overwrite_c, alpha, beta, algo, engine)


def trmm(
    alpha: complex,
    a: Any,
    b: Any,
    side: int = 0,
    lower: int = 0,
    trans_a: int = 0,
    diag: int = 0,
    overwrite_b: int = 0,
    *,
    algo: Algo | str = "auto",
    engine: str | None = None,
) -> Any:
    """Return alpha * op(a) @ b, or alpha * b @ op(a), for a triangular `a`."""
    return _triangular("trmm", a, b, side, lower, trans_a, diag, overwrite_b, alpha, 0, algo, engine)


def trsm(
    alpha: complex,
    a: Any,
    b: Any,
    side: int = 0,
    lower: int = 0,
    trans_a: int = 0,
    diag: int = 0,
    overwrite_b: int = 0,
    *,
    algo: Algo | str = "auto",
    engine: str | None = None,
) -> Any:
    """Return the x with op(a) @ x = alpha * b, or x @ op(a) = alpha * b. As in BLAS, no pivot is tested for zero."""
    return _triangular("trsm", a, b, side, lower, trans_a, diag, overwrite_b, alpha, 0, algo, engine)


def _symmetric(name: str, a: Any, b: Any, c: Any, side: int, lower: int, overwrites: int, *options: Any) -> Any:
    form = Form(name, flag(side, "side"), flag(lower, "lower"))
    return fast_path.run(level3.planned, (a, b, c, c if flag(overwrites, "overwrite_c") else None), (form, *options))


def _update(name: str, a: Any, b: Any, c: Any, trans: int, lower: int, overwrites: int, *options: Any) -> Any:
    form = Form(name, False, flag(lower, "lower"), operation(trans, "trans"))
    return fast_path.run(level3.planned, (a, b, c, c if flag(overwrites, "overwrite_c") else None), (form, *options))


def _triangular(
    name: str, a: Any, b: Any, side: int, lower: int, trans: int, diag: int, overwrites: int, *options: Any
) -> Any:
    form = Form(name, flag(side, "side"), flag(lower, "lower"), operation(trans, "trans_a"), flag(diag, "diag"))
    return fast_path.run(level3.planned, (a, b, None, b if flag(overwrites, "overwrite_b") else None), (form, *options))
