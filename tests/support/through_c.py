"""A target that makes each product a call of ape.h, on CuPy's arrays."""

import contextlib
import ctypes
from dataclasses import dataclass

import numpy as np

import ape
from ape.dispatch.blas_keys import ALGOS
from ape.native import library
from tests.support.targets import Target

_FUNCTIONS = {"f": "apeSgemm", "d": "apeDgemm", "F": "apeCgemm", "D": "apeZgemm", "h": "apeGemmInt16"}
_ALGO_CODES = {algo.value: code for code, algo in ALGOS.items()}


@contextlib.contextmanager
def new_handle(algo="auto", stream=0):
    c, handle = library.loaded(), ctypes.c_void_p()
    library.check(c.apeCreate(ctypes.byref(handle)))
    try:
        library.check(c.apeSetStream(handle, ctypes.c_void_p(stream)))
        library.check(c.apeSetAlgo(handle, _ALGO_CODES[algo]))
        yield handle
    finally:
        library.check(c.apeDestroy(handle))


def _leading(x):
    """The leading dimension of row-major matrices, or None if they are not that."""
    (rows, columns), (row, column) = x.shape[-2:], (stride // x.itemsize for stride in x.strides[-2:])
    leading = row if rows > 1 and columns else max(columns, 1)
    return leading if (column == 1 or columns < 2 or not rows) and leading >= columns else None


def gemm(handle, a, b, c, alpha=1, beta=0, operations=(0, 0)):
    """Set c = alpha * op(a) @ op(b) + beta * c for row-major matrices, which to BLAS are their transposes."""
    scalars, is_batch = np.array([alpha, beta], c.dtype), c.ndim == 3

    def matrices(x):
        numbers = _leading(x), *([x.strides[0] // x.itemsize] if is_batch else ())
        return ctypes.c_void_p(x.data.ptr), *map(ctypes.c_int64, numbers)

    function = getattr(library.loaded(), _FUNCTIONS[a.dtype.char] + "StridedBatched" * is_batch)
    sizes = map(ctypes.c_int64, (c.shape[-1], c.shape[-2], a.shape[-2 if operations[0] else -1]))
    alpha, beta = (ctypes.c_void_p(scalars.ctypes.data + i * c.itemsize) for i in (0, 1))
    last = [ctypes.c_int64(len(c))] * is_batch
    library.check(
        function(handle, *operations[::-1], *sizes, alpha, *matrices(b), *matrices(a), beta, *matrices(c), *last)
    )


@dataclass(frozen=True)
class ThroughC(Target):
    def call(self, function, a, b, c=None, *, alpha=1, beta=1, trans_a=False, trans_b=False, algo="auto", out=None):
        """A matrix that BLAS can address stays where it is, and any other is copied."""
        if function is ape.explain:
            return super().call(function, a, b, algo=algo)
        xp, operands = self.xp, (a.T if trans_a else a, b.T if trans_b else b)
        stored = [(x, 0) if _leading(x) else (x.T, 1) if _leading(x.T) else (x.copy(), 0) for x in operands]
        if (result := out) is None or not _leading(out):
            result = xp.full((len(operands[0]), operands[1].shape[1]), np.nan, a.dtype)
        if c is not None:
            result[...] = c
        (left, right), operations = zip(*stored, strict=True)
        with self.forced(), new_handle(algo, xp.cuda.get_current_stream().ptr) as handle:
            gemm(handle, left, right, result, alpha, 0 if c is None else beta, operations)
        if out is not None and result is not out:
            out[...] = result
        return result if out is None else out


THROUGH_C = ThroughC("c", None)
