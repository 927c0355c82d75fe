"""`matmul`: the product under NumPy's name."""

from typing import Any

from ape.algos import Algo
from ape.api.execute import execute
from ape.api.request import planned, views_of
from ape.api.signatures import MATMUL


def matmul(
    a: Any,
    b: Any,
    *,
    algo: Algo | str = "auto",
    engine: str | None = None,
    out: Any = None,
    out_dtype: Any = None,
    batch_invariant: bool = False,
) -> Any:
    """Return a @ b by the rules of `numpy.matmul`, vectors and broadcast batches included.

    The operands are float32, float64 or integers. `algo`, `engine` and `out` are those of `gemm_fp32`.

    Args:
        out_dtype: A wider type for an integer result, which otherwise has NumPy's dtype and bits, and so wraps.
            Under "auto_strict", an entry that does not fit raises OverflowError instead.
        batch_invariant: Give each row of the result the same bits, whatever other rows come with it.
    """
    views = views_of(a, b, None, out)
    return execute(
        planned(MATMUL, views, algo=algo, engine=engine, out_dtype=out_dtype, batch_invariant=batch_invariant)
    )
