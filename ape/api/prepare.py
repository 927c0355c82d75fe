"""`prepare`: split an operand once, for many products."""

from typing import Any

from ape.algos import Algo
from ape.arrays import HOST, Geometry, View, view_of
from ape.cuda.runtime import device
from ape.dispatch import checks, settings
from ape.dispatch.checks.signatures import is_integer
from ape.dispatch.execute import PlannedCall, on_device, out_of_memory
from ape.dispatch.plans import plan_for
from ape.dispatch.prepared import Prepared
from ape.dispatch.uncompiled import uncompiled
from ape.errors import ApeTypeError, ApeValueError
from ape.formats import COMPLEX64, DOUBLES, PRECISIONS
from ape.planner.plan import splitter_for
from ape.problem import Operands, Product

_TYPICAL_ROWS = 4096  # of the products that the split is made for


@uncompiled
def prepare(b: Any, *, algo: Algo | str = "auto", engine: str | None = None) -> Prepared:
    """Split `b`, a matrix of k by n, so that later products need not. For weights, pass `w.T`.

    Pass the result as `b` to `matmul`, the `gemm` functions or `explain`, which then use this `algo` and
    `engine`. It keeps a copy of the values too, so changing the array afterwards changes nothing.
    """
    source, algo, engine = view_of(b, "b"), checks.algo_option(algo), checks.engine_option(engine)
    x, framework = source.geometry, source.framework
    if x.dtype not in (*PRECISIONS, COMPLEX64, *DOUBLES) and not is_integer(x.dtype):
        raise ApeTypeError(
            f"prepare takes floats of 16 to 64 bits, complex numbers and integers, but `b` is {x.dtype}."
        )
    if len(x.shape) != 2:
        raise ApeValueError(f"prepare takes a matrix, but `b` has shape {x.shape}.")
    k, n = x.shape
    shapes = (_TYPICAL_ROWS, k), (_TYPICAL_ROWS, n), (n, k)
    a, out, stored = (Geometry.dense(shape, x.dtype, x.device) for shape in shapes)
    splitter = splitter_for(Product(a, stored.transposed(), None, out, algo, engine))
    prepared = object.__new__(Prepared)
    prepared._algo, prepared._engine, prepared._pieces, prepared._contents = algo, engine, None, 0
    with on_device(framework, x.device) as (gpu, stream):
        copy = plan_for(Product.copying(x.transposed(), stored), settings.workspace_limit)
        array = PlannedCall(copy, {"c": source}, {"out": stored}, Operands.of_scalars(alpha=0, beta=1)).execute()
        address, owner = view_of(array, "b").address, None
        if splitter:
            try:
                owner, pieces = (None, 0) if x.device == HOST else framework.scratch(splitter.size, x.device)()
                prepared._contents = splitter.run(address, pieces, stream)
            except framework.memory_errors as error:
                raise out_of_memory(x.device, x.nbytes, splitter.size) from error
            prepared._pieces = splitter.pieces
        made = device.Event(stream) if gpu and not gpu.is_capturing(stream) else None
    prepared._view = View((array, owner), framework, address, stored.transposed(), made=made)
    return prepared
