"""Python functions with the arguments of the original APE library, which are BLAS's: in place, column-major."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ape.algos import Algo
from ape.arrays import View, view_of
from ape.dispatch import checks, fast_path
from ape.dispatch.checks.signatures import GEMM_FP32, GEMM_FP64, GEMM_INT16, Signature, require
from ape.dispatch.execute import PlannedCall
from ape.dispatch.products import planned
from ape.dispatch.uncompiled import uncompiled
from ape.errors import ApeTypeError, ApeValueError
from ape.formats import FLOAT32, FLOAT64, INT16, INT32

APE_TRANS_N = "N"
APE_TRANS_T = "T"

APE_ALGO_AUTO = Algo.AUTO
APE_ALGO_AUTO_STRICT = Algo.AUTO_STRICT
APE_ALGO_CUBLAS = Algo.NATIVE
APE_ALGO_FP32F = Algo.FP32F
APE_ALGO_FP32B = Algo.FP32B
APE_ALGO_FP32T = Algo.FP32T
APE_ALGO_INT16 = Algo.INT16

# Each function's rules, and the dtypes of its A, B and C.
_FUNCTIONS: dict[str, tuple[Signature, tuple[np.dtype, ...]]] = {
    "apeGemmFP32": (GEMM_FP32, (FLOAT32, FLOAT32, FLOAT32)),
    "apeGemmFP64": (GEMM_FP64, (FLOAT64, FLOAT64, FLOAT64)),
    "apeGemmINT16": (GEMM_INT16, (INT16, INT16, INT32)),
}


@dataclass(frozen=True, kw_only=True)
class APEHandler:
    """The first argument of the `apeGemm` functions. It owns no resources, so threads may share one.

    Args:
        engine: The engine that its calls run on. None takes the best one present.
    """

    engine: str | None = None

    def __post_init__(self) -> None:
        checks.engine_option(self.engine)


def apeGemmFP32(
    handle: APEHandler,
    transa: str,
    transb: str,
    m: int,
    n: int,
    k: int,
    alpha: float,
    A: Any,
    lda: int,
    B: Any,
    ldb: int,
    beta: float,
    C: Any,
    ldc: int,
    algo: Algo | str = APE_ALGO_AUTO,
) -> None:
    """Set C = alpha * op(A) @ op(B) + beta * C, where op(A) is m by k and op(B) is k by n, as SGEMM does.

    The rules for the arguments, and the quick returns, are BLAS's. On a GPU the work goes on the current stream.

    Args:
        transa, transb: APE_TRANS_N or APE_TRANS_T, or BLAS's "N", "T" and "C" in either case.
        A, B, C: Float32 arrays of NumPy, CuPy or PyTorch, whose columns start lda, ldb and ldc elements apart. Each is
            flat and contiguous, a column-major matrix, or a block of one. For other layouts, use `gemm_fp32`.
        algo: APE_ALGO_AUTO, APE_ALGO_AUTO_STRICT, APE_ALGO_FP32F, APE_ALGO_FP32B, APE_ALGO_FP32T, or APE_ALGO_CUBLAS,
            which is "native".
    """
    _gemm("apeGemmFP32", handle, (transa, transb), (m, n, k), alpha, (A, B, C), (lda, ldb, ldc), beta, algo)


def apeGemmFP64(
    handle: APEHandler,
    transa: str,
    transb: str,
    m: int,
    n: int,
    k: int,
    alpha: float,
    A: Any,
    lda: int,
    B: Any,
    ldb: int,
    beta: float,
    C: Any,
    ldc: int,
    algo: Algo | str = APE_ALGO_AUTO,
) -> None:
    """Set C as `apeGemmFP32` does, on float64 buffers, by the rules of `gemm_fp64`."""
    _gemm("apeGemmFP64", handle, (transa, transb), (m, n, k), alpha, (A, B, C), (lda, ldb, ldc), beta, algo)


def apeGemmINT16(
    handle: APEHandler,
    transa: str,
    transb: str,
    m: int,
    n: int,
    k: int,
    alpha: int,
    A: Any,
    lda: int,
    B: Any,
    ldb: int,
    beta: int,
    C: Any,
    ldc: int,
    algo: Algo | str = APE_ALGO_AUTO,
) -> None:
    """Set C as `apeGemmFP32` does, but exactly, with int16 A and B and an int32 C.

    APE_ALGO_AUTO and APE_ALGO_AUTO_STRICT wait for the GPU, and raise OverflowError with C unchanged if an entry does
    not fit. APE_ALGO_INT16 wraps, and does not wait.
    """
    _gemm("apeGemmINT16", handle, (transa, transb), (m, n, k), alpha, (A, B, C), (lda, ldb, ldc), beta, algo)


@uncompiled
def _gemm(
    function: str,
    handle: APEHandler,
    operations: tuple[str, str],
    sizes: tuple[int, int, int],
    alpha: float,
    buffers: tuple[Any, Any, Any],
    leading: tuple[int, int, int],
    beta: float,
    algo: Algo | str,
) -> None:
    """Check in the reference BLAS's order, which puts every check before any quick return."""
    if not isinstance(handle, APEHandler):
        raise ApeTypeError(f"`handle` must be an ape.APEHandler, not {type(handle).__name__}.")
    trans_a, trans_b = map(_transposes, operations, ("transa", "transb"))
    m, n, k = map(_at_least, sizes, "mnk", (0, 0, 0))
    shapes = (k, m) if trans_a else (m, k), (n, k) if trans_b else (k, n), (m, n)
    distances = tuple(map(_at_least, leading, ("lda", "ldb", "ldc"), [max(1, rows) for rows, _ in shapes]))
    options = function, shapes, distances, handle.engine, algo, alpha, beta, trans_a, trans_b
    fast_path.run_uncompiled(_planned, (*buffers, buffers[-1]), options)


def _planned(A: Any, B: Any, C: Any, _: Any, *options: Any) -> PlannedCall:
    """Check the buffers, and plan the product. C arrives twice, as `c` and as `out`."""
    function, shapes, distances, engine, algo, alpha, beta, trans_a, trans_b = options
    views = list(map(_buffer, (A, B, C), "ABC"))
    signature, dtypes = _FUNCTIONS[function]
    for name, view, dtype in zip("ABC", views, dtypes, strict=True):
        require(function, name, view.geometry.dtype, dtype)
    checks.on_one_device(A=views[0].geometry, B=views[1].geometry, C=views[2].geometry)
    a, b, out = map(_matrix, views, "ABC", shapes, distances)
    return planned(
        signature, (a, b, out, out), algo=algo, engine=engine, alpha=alpha, beta=beta, trans_a=trans_a, trans_b=trans_b
    )


def _transposes(operation: object, name: str) -> bool:
    if not isinstance(operation, str) or operation.upper() not in ("N", "T", "C"):
        raise ApeValueError(f"`{name}` must be ape.APE_TRANS_N, ape.APE_TRANS_T, 'N', 'T' or 'C', not {operation!r}.")
    return operation.upper() != "N"


def _at_least(value: object, name: str, least: int) -> int:
    number = checks.integer(value, name)
    if number < least:
        raise ApeValueError(f"`{name}` is {number}, and must be at least {least}.")
    return number


def _buffer(x: Any, name: str) -> View:
    """View a buffer. Leading dimensions describe the caller's own memory, so that must hold the values as they are."""
    view = view_of(x, name)
    if view.is_lazy and view.foreign is None:
        raise ApeValueError(
            f"`{name}` is byte-swapped or lazily negated, or is zeros with no memory. Pass a plain copy."
        )
    return view_of(x, name, written=True) if name == "C" else view


def _matrix(buffer: View, name: str, shape: tuple[int, int], leading: int) -> View:
    """Return the column-major matrix that starts at the first element of the buffer."""
    x, (rows, columns), ld_name = buffer.geometry, shape, f"ld{name.lower()}"
    size = x.dtype.itemsize
    if len(x.shape) not in (1, 2) or (x.size and x.shape[0] > 1 and x.strides[0] != size):
        raise ApeValueError(
            f"`{name}` must be a flat contiguous buffer or a column-major matrix, but it has shape {x.shape} and "
            f"strides {x.strides}. For row-major arrays and other views, call ape.matmul or a gemm function."
        )
    if x.size and len(x.shape) == 2 and x.shape[1] > 1 and x.strides[1] != x.shape[0] * size:
        # A block of a larger matrix: what lies between its columns is not part of it.
        if x.strides[1] != leading * size:
            raise ApeValueError(
                f"`{ld_name}` is {leading}, but the columns of `{name}` are {x.strides[1] // size} apart."
            )
        if rows and columns and (rows > x.shape[0] or columns > x.shape[1]):
            raise ApeValueError(f"`{name}` has shape {x.shape}, too small for a {rows} by {columns} matrix.")
    elif rows and columns and x.size < (needed := leading * (columns - 1) + rows):
        raise ApeValueError(
            f"`{name}` holds {x.size} elements, and a {rows} by {columns} matrix with `{ld_name}` = {leading} "
            f"needs {needed}."
        )
    column_stride = leading * size if rows and columns > 1 else max(rows, 1) * size
    return buffer._replace(geometry=x._replace(shape=shape, strides=(size, column_stride)))
