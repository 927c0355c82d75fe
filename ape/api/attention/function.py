"""`attention`: a softmax between two products."""

from typing import Any

from ape.algos import Algo
from ape.api import checks
from ape.api.attention import passes
from ape.api.checks import heads
from ape.api.uncompiled import uncompiled
from ape.arrays import Geometry, view_of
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
    inputs = view_of(q, "q"), view_of(k, "k"), view_of(v, "v"), None if mask is None else view_of(mask, "mask")
    first, second, third = (x.geometry for x in inputs[:3])
    shape = heads.result_shape(first, second, third, inputs[3] and inputs[3].geometry)
    scale, causal = heads.scale_option(scale, first.shape[-1]), checks.flag(causal, "causal")
    options = passes.Options(scale, causal, 0, checks.algo_option(algo), checks.engine_option(engine))
    if out is not None:
        passes.run(passes.Arrays(*inputs, view_of(out, "out", written=True)), options)
        return out
    checks.fits_in_memory(shape, FLOAT32)
    result = passes.new_array(inputs[0].framework, Geometry.dense(shape, FLOAT32, first.device))
    passes.run(passes.Arrays(*inputs, result), options)
    return result.array
