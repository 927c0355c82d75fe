"""`matmul`: the product under NumPy's name."""

from typing import Any

from ape.algos import Algo
from ape.dispatch import checks, fast_path
from ape.dispatch.products import planned_matmul


def matmul(
    a: Any,
    b: Any,
    *,
    algo: Algo | str = "auto",
    engine: str | None = None,
    out: Any = None,
    out_dtype: Any = None,
    alpha: complex = 1,
    bias: Any = None,
    activation: str | None = None,
    grad_at: Any = None,
    residual: Any = None,
    batch_invariant: bool = False,
) -> Any:
    """Return a @ b by the rules of `numpy.matmul`, vectors and broadcast batches included.

    With z = alpha * a @ b + bias, the result is activation(z) + residual or, given `grad_at`,
    z * activation'(grad_at) + residual. Floats of up to 32 bits accumulate in FP32, and round once. A whole batch
    runs in one set of kernel launches, unless more than four of its axes have strides that cannot be merged.

    Args:
        a, b: Floats and complex numbers of any width, in any mixture; or integers, in any mixture.
        algo, engine, out: As for `gemm_fp32`. `out` has the result's dtype.
        out_dtype: float32 for 16-bit floats; "tf32" for float32 rounded to that; or a wider integer type. An integer
            result otherwise has NumPy's dtype and bits, and so wraps, or under "auto_strict" raises OverflowError.
            With an epilogue or a fractional `alpha`, it rounds to nearest and saturates instead.
        bias, grad_at, residual: Arrays that broadcast to the result's shape.
        activation: "relu", "gelu" or "gelu_tanh".
        batch_invariant: Give each row of the result the same bits, whatever other rows come with it. Integer products
            always do, and "native", float64 and complex128 cannot. On "hopper" the slices of k then depend on n and k
            alone, which costs nothing for a few rows and much for many. "cublas" runs ape's own FP64 kernel, since
            cuBLAS promises no order of summation: that is no faster than SGEMM on an H200, and very slow on a card with
            slow FP64. "numpy" runs NumPy's own loops in place of the BLAS, which is many times slower.
    """
    is_invariant = batch_invariant is not False and checks.flag(batch_invariant, "batch_invariant")
    options = algo, engine, alpha, 1, False, False, out_dtype, is_invariant, activation
    return fast_path.run(planned_matmul, (a, b, residual, out, bias, grad_at), options)
