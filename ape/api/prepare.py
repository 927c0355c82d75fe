"""`prepare`: split an operand once, for many products."""

from typing import Any

from ape.algos import Algo
from ape.arrays import view_of
from ape.dispatch import checks
from ape.dispatch.checks.signatures import is_integer
from ape.dispatch.prepared import Prepared, prepared
from ape.dispatch.uncompiled import uncompiled
from ape.errors import ApeTypeError, ApeValueError
from ape.formats import COMPLEX64, DOUBLES, PRECISIONS


@uncompiled
def prepare(b: Any, *, algo: Algo | str = "auto", engine: str | None = None) -> Prepared:
    """Split `b`, a matrix of k by n, so that later products need not. For weights, pass `w.T`.

    Pass the result as `b` to `matmul`, the `gemm` functions or `explain`, which then use this `algo` and
    `engine`. Naming others is an error, and `gemm_int16` wraps only if the call itself passes algo="int16".

    The result has a `shape`, a `dtype` and an `algo`, and cannot be pickled. If `b` is on the host, it stays there. It
    keeps a copy of the values too, so changing the array afterwards changes nothing. The copy serves repairs, and
    products that are faster without the pieces, such as those with few rows.

    It takes about twice the array's memory, or 2.5 times for float32 under "fp32b". It takes 3 times for float32 under
    "fp32t", 16-bit floats under "fp32t" or "tf32", float16 under "fp32b", float64 and complex128. Complex64 keeps only
    the copy. Each column adds up to 80 bytes, and on a GPU the pieces are padded to whole tiles.
    """
    source, algo, engine = view_of(b, "b"), checks.algo_option(algo), checks.engine_option(engine)
    x = source.geometry
    if x.dtype not in (*PRECISIONS, COMPLEX64, *DOUBLES) and not is_integer(x.dtype):
        raise ApeTypeError(
            f"prepare takes floats of 16 to 64 bits, complex numbers and integers, but `b` is {x.dtype}."
        )
    if len(x.shape) != 2:
        raise ApeValueError(f"prepare takes a matrix, but `b` has shape {x.shape}.")
    return prepared(source, algo, engine)
