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
        q, k, v: Of shape (..., heads, length, width), with any strides. The batch axes broadcast. `k` and `v` have one
            length, and `q` and `k` one width. If `k` and `v` have fewer heads, each serves consecutive ones of `q`.
        mask: It broadcasts to (..., heads, queries, keys). A boolean one is true where a query may see a key, and a
            float32 one is added to the scores. A query that sees no key gets zeros.
        causal: Whether query i sees only the keys up to i.
        scale: By default, one over the square root of the width of `q`.
        algo, engine, out: As for `gemm_fp32`.

    Returns:
        `out`, or a new array of `q`'s kind on its device, with `q`'s heads and length and `v`'s width.
    """
    return fast_path.run_uncompiled(planned_attention, (q, k, v, mask, out), (options_of(scale, causal, algo, engine),))
