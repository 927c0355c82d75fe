"""`gemm_fp32`, `gemm_fp64`, `gemm_int16` and `syrk`: the BLAS products, on arrays."""

from typing import Any

from ape.algos import Algo
from ape.dispatch import checks, fast_path
from ape.dispatch.checks.signatures import GEMM_FP32, GEMM_FP64, GEMM_INT16, SYRK
from ape.dispatch.products import planned_gemm


def gemm_fp32(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: complex = 1.0,
    beta: complex = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
    algo: Algo | str = "auto",
    engine: str | None = None,
    out: Any = None,
) -> Any:
    """Return alpha * op(a) @ op(b) + beta * c, for float32 or complex64 matrices.

    Args:
        a, b: NumPy, CuPy, PyTorch or DLPack matrices on one device, with any strides. Not read if `alpha` is 0.
        c: A matrix of the result's shape. Not read if `beta` is 0, and not written unless it is `out`. For a bias,
            pass a broadcast view.
        alpha, beta: Rounded to the matrices' type. `beta` has no effect without `c`.
        trans_a, trans_b: Whether op transposes that operand. It never conjugates.
        algo: "auto", "auto_strict", "fp32f", "fp32b", "fp32t" or "native"; or, with fewer bits, "fp16x2" or "tf32".
            Any letter case will do, and so will an `ape.Algo` or an `APE_ALGO_*` constant.
        engine: "hopper", "cublas" or "numpy". None takes the best one present.
        out: Where to write the result. It may be `c`. Any other overlap with an input costs a temporary.

    Returns:
        `out`, or a new array of `a`'s kind on its device. On a GPU the work is queued on the current stream.
    """
    options = GEMM_FP32, algo, engine, alpha, beta, *_flags(trans_a, trans_b), None
    return fast_path.run(planned_gemm, (a, b, c, out), options)


def gemm_fp64(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: complex = 1.0,
    beta: complex = 1.0,
    trans_a: bool = False,
    trans_b: bool = False,
    algo: Algo | str = "auto",
    engine: str | None = None,
    out: Any = None,
) -> Any:
    """Return alpha * op(a) @ op(b) + beta * c, for float64 or complex128 matrices, within DGEMM's own error bound.

    The arguments are those of `gemm_fp32`, except for this one:

    Args:
        algo: "fp64r" multiplies int8 residues, and "native" calls the vendor's BLAS. "auto" and "auto_strict" take
            whichever should be faster.
    """
    options = GEMM_FP64, algo, engine, alpha, beta, *_flags(trans_a, trans_b), None
    return fast_path.run(planned_gemm, (a, b, c, out), options)


def gemm_int16(
    a: Any,
    b: Any,
    c: Any = None,
    *,
    alpha: int = 1,
    beta: int = 1,
    trans_a: bool = False,
    trans_b: bool = False,
    algo: Algo | str = "auto",
    engine: str | None = None,
    out: Any = None,
    out_dtype: Any = None,
) -> Any:
    """Return alpha * op(a) @ op(b) + beta * c, exactly, for int16 matrices. The result is int64 by default.

    Three large products already pass int32's range, so no result wraps unasked. The arguments are those of
    `gemm_fp32`, except for these:

    Args:
        c: Of any integer type.
        alpha, beta: Integers.
        algo: "auto" and "auto_strict" raise OverflowError, and write nothing, if an entry does not fit the result's
            type. Where one might not, they wait for the GPU. "int16" wraps, and does not wait.
        out_dtype: int64 or int32. The default is the dtype of `out`, or else int64.
    """
    options = GEMM_INT16, algo, engine, alpha, beta, *_flags(trans_a, trans_b), out_dtype
    return fast_path.run(planned_gemm, (a, b, c, out), options)


def syrk(
    a: Any,
    c: Any = None,
    *,
    alpha: complex = 1.0,
    beta: complex = 1.0,
    trans: bool = False,
    algo: Algo | str = "auto",
    engine: str | None = None,
    out: Any = None,
) -> Any:
    """Return alpha * a @ a.T + beta * c, or alpha * a.T @ a + beta * c with `trans`.

    `a` is a matrix of float32, float64, complex64 or complex128, and is never conjugated. Emulation packs it once and,
    except in complex64, multiplies only one triangle. Both are returned, and have the same bits wherever those of `c`
    do. The other arguments are those of `gemm_fp32`, but here an `out` that is `c` costs a temporary too.
    """
    trans = checks.flag(trans, "trans")
    return fast_path.run(planned_gemm, (a, a, c, out), (SYRK, algo, engine, alpha, beta, trans, not trans))


def _flags(trans_a: object, trans_b: object) -> tuple[bool, bool]:
    return checks.flag(trans_a, "trans_a"), checks.flag(trans_b, "trans_b")
