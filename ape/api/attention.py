"""`attention`: a softmax between two products."""

from typing import Any

from ape.algos import Algo
from ape.dispatch import fast_path
from ape.dispatch.attention import options_of, planned_attention
from ape.dispatch.uncompiled import uncompiled


@uncompiled
def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    mask: Any = None,
    causal: bool = False,
    scale: float | None = None,
    algo: Algo | str = "auto",
    engine: str | None = None,
    out: Any = None,
) -> Any:
    """Return softmax(scale * q @ k.T + mask) @ v for float32 arrays, in memory that is linear in their lengths.

    Args:
        q, k, v: Of shape (..., heads, length, width), with any strides. The batch axes broadcast, and so does a single
            head. `k` and `v` have one length, and `q` and `k` one width. If `k` and `v` have fewer heads, their number
            must divide that of `q`, and each serves consecutive ones.
        mask: It broadcasts to (..., heads, queries, keys). A boolean one is true where a query may see a key, and a
            float32 one is added to the scores, always in FP32. A query that sees no key gets zeros.
        causal: Whether query i sees only the keys up to i, counted from the start of both. It combines with `mask`.
        scale: By default, one over the square root of the width of `q`.
        algo, engine, out: As for `gemm_fp32`.

    Returns:
        `out`, or a new array of `q`'s kind on its device, with `q`'s heads and length and `v`'s width.
    """
    return fast_path.run_uncompiled(planned_attention, (q, k, v, mask, out), (options_of(scale, causal, algo, engine),))
