"""`matmul`: the product under NumPy's name."""

from typing import Any

from ape.algos import Algo
from ape.api.execute import execute
from ape.api.gemm import FLOAT32, gemm_call


def matmul(a: Any, b: Any, *, algo: Algo | str = "auto", engine: str | None = None, out: Any = None) -> Any:
    """Return a @ b, for float32 matrices. The arguments are those of `gemm_fp32`."""
    return execute(gemm_call("matmul", FLOAT32, a, b, None, out, 1.0, 0.0, False, False, algo, engine))
