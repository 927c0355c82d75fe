"""A call that comes from C, with BLAS's arguments, and the problem that it stands for."""

import struct
from typing import NamedTuple

import numpy as np

from ape.algos import Algo
from ape.arrays import Geometry
from ape.cuda.runtime.cublas import OP_C, OP_N
from ape.dispatch import settings
from ape.dispatch.checks import level3
from ape.dispatch.checks.products import Request, problem_for
from ape.dispatch.checks.signatures import GEMM_INT16, MATMUL
from ape.dispatch.plans import for_calls
from ape.epilogue import Epilogue
from ape.errors import ApeValueError
from ape.formats import COMPLEX64, COMPLEX128, FLOAT32, FLOAT64, INT16, INT32
from ape.problem import Product, Routine

DTYPES = {0: FLOAT32, 1: FLOAT64, 4: COMPLEX64, 5: COMPLEX128, 20: INT16}  # by cudaDataType
_NAMES = "auto", "auto_strict", "native", "fp32f", "fp32b", "fp32t", "int16", "fp64r", "fp16x2", "tf32"
ALGOS = dict(enumerate(map(Algo, _NAMES), 1))
_BIAS, _ACTIVATIONS = 4, {0: None, 2: "relu", 32: "gelu_tanh"}  # in a cublasLtEpilogue_t

_ANY_GPU = 0  # the card's description says all that matters


class Key(NamedTuple):
    """A call with BLAS's arguments. A scalar stands for all that would be planned alike."""

    type: int
    transa: int
    transb: int
    m: int
    n: int
    k: int
    lda: int
    ldb: int
    ldc: int
    stride_a: int
    stride_b: int
    stride_c: int
    batch: int
    algo: int
    is_captured: int
    limit: int
    alpha: float
    alpha_imaginary: float
    beta: float
    addend_leading: int
    addend_stride: int
    epilogue: int
    bias_stride: int
    is_offered: int  # by the interposer
    is_by_pointers: int
    is_3m: int
    routine: int = 0
    side: int = 0
    uplo: int = 0
    diag: int = 0


KEY = struct.Struct("=" + "".join("d" if hint is float else "q" for hint in Key.__annotations__.values()))


def problem_of(key: Key) -> Product | Routine:
    problem = _routine_of(key) if key.routine else _product_of(key)
    return problem if key.is_captured else for_calls(problem)


def _routine_of(key: Key) -> Routine:
    dtype, name = DTYPES[key.type], level3.ROUTINES[key.routine]
    form = level3.Form(name, bool(key.side), not key.uplo, key.transa, bool(key.diag))

    def matrix(shape: tuple[int, int], leading: int) -> Geometry:
        """The stride of an axis that holds at most one element may be any number."""
        return Geometry(
            shape, (dtype.itemsize, dtype.itemsize * (leading if shape[1] > 1 else max(shape))), dtype, _ANY_GPU
        )

    of_a, of_b = (key.k, key.k), (key.m, key.n)
    if form.is_an_update:
        of_a = of_b = (key.k, key.n) if key.transa else (key.n, key.k)
    a, b, out = matrix(of_a, key.lda), matrix(of_b, key.ldb), matrix((key.m, key.n), key.ldc)
    c, scalars = None if form.is_triangular else out, (key.alpha, bool(key.beta), bool(key.alpha_imaginary))
    request = level3.RoutineRequest(form, a, b, c, out, *scalars, ALGOS[key.algo], None, settings.override)
    return level3.routine_for(request)[0]


def _product_of(key: Key) -> Product:
    """Return the row-major product that a column-major one is: C.T = op(B).T @ op(A).T."""
    dtype = DTYPES[key.type]
    result = INT32 if dtype == INT16 else dtype

    def matrices(rows: int, columns: int, leading: int, stride: int, operation: int, dtype: np.dtype) -> Geometry:
        steps = (stride, leading, 1) if operation == OP_N else (stride, 1, leading)
        lengths, first = (key.batch, rows, columns), key.batch == 1
        # The stride of an axis that holds at most one element may be any number.
        strides = (
            dtype.itemsize * (x if x == 1 or n > 1 else max(lengths[1:])) for x, n in zip(steps, lengths, strict=True)
        )
        return Geometry(lengths[first:], tuple(strides)[first:], dtype, _ANY_GPU)

    k = key.k if key.alpha else 0
    a = matrices(key.n, k, key.ldb, key.stride_b, key.transb, dtype)
    b = matrices(k, key.m, key.lda, key.stride_a, key.transa, dtype)
    out = matrices(key.n, key.m, key.ldc, key.stride_c, OP_N, result)
    if out.repeats_elements():
        raise ApeValueError(f"`strideC` is {key.stride_c}, so the matrices of `C` overlap.")
    bias = matrices(key.n, key.m, 0, key.bias_stride, OP_N, result) if key.epilogue & _BIAS else None
    request = Request(
        GEMM_INT16 if dtype == INT16 else MATMUL,
        a,
        b,
        matrices(key.n, key.m, key.addend_leading, key.addend_stride, OP_N, result) if key.beta else None,
        out,
        trans_a=False,
        trans_b=False,
        alpha_bound=key.alpha,
        beta_bound=key.beta,
        rotates=bool(key.alpha_imaginary),
        algo=ALGOS[key.algo],
        engine=None,
        out_dtype=None,
        batch_invariant=False,
        epilogue=Epilogue(bias, None, _ACTIVATIONS[key.epilogue & ~_BIAS], False) if key.epilogue else None,
        prepared=None,
        override=settings.override,
        conjugates=(key.transb == OP_C, key.transa == OP_C),
    )
    return problem_for(request)[0]
