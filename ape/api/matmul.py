"""`matmul`: the product under NumPy's name."""

from typing import Any

from ape.algos import Algo
from ape.api.execute import execute
from ape.api.request import planned, views_of
from ape.api.signatures import MATMUL


def matmul(
    a: Any, b: Any, *, algo: Algo | str = "auto", engine: str | None = None, out: Any = None, out_dtype: Any = None
) -> Any:
    """Return a @ b, for float32, float64 or integer matrices. The arguments are those of `gemm_fp32`.

    An integer result has NumPy's dtype and bits, so it wraps. `out_dtype` asks for a wider one, and under
    "auto_strict" an entry that does not fit raises OverflowError.
    """
    return execute(planned(MATMUL, views_of(a, b, None, out), algo=algo, engine=engine, out_dtype=out_dtype))
