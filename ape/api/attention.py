"""`attention`: a softmax between two products."""

from typing import Any

from ape.algos import Algo
from ape.arrays import Geometry, View, view_of
from ape.dispatch import checks, passes, shortcut2
from ape.dispatch.checks import heads
from ape.dispatch.uncompiled import uncompiled
from ape.formats import FLOAT32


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
    scale, causal = None if scale is None else heads.finite_number(scale, "scale"), checks.flag(causal, "causal")
    options = passes.Options(scale, causal, 0, checks.algo_option(algo), checks.engine_option(engine))
    if out is None:
        return shortcut2.run(_with_a_result, (q, k, v, mask, *(None,) * 7), options)[0]
    passes.run(passes.Arrays(*_views(q, k, v, mask), view_of(out, "out", written=True)), options)
    return out


def _views(q: Any, k: Any, v: Any, mask: Any) -> tuple[View, View, View, View | None]:
    return view_of(q, "q"), view_of(k, "k"), view_of(v, "v"), None if mask is None else view_of(mask, "mask")


def _with_a_result(inputs: tuple[Any, ...]) -> passes.Arrays:
    q, k, v, mask = _views(*inputs[:4])
    shape = heads.result_shape(q.geometry, k.geometry, v.geometry, mask and mask.geometry)
    checks.fits_in_memory(shape, FLOAT32)
    out = passes.new_array(q.framework, Geometry.dense(shape, FLOAT32, q.geometry.device))
    return passes.Arrays(q, k, v, mask, out)
