"""From the arguments of attention, or of its backward pass, to its planned call."""

import contextlib
import math
import sys
from dataclasses import replace
from typing import Any, NamedTuple

from ape.algos import Algo
from ape.arrays import HOST, Framework, Geometry, View, of_numpy, view_of
from ape.cuda.runtime import Gpu
from ape.cuda.runtime.executor import Log
from ape.dispatch import checks, fast_path, products, settings, streams
from ape.dispatch.cache import cached
from ape.dispatch.checks import heads
from ape.dispatch.composed import Composed, most_bytes
from ape.dispatch.execute import PlannedCall, on_device, out_of_memory, require_room
from ape.dispatch.plans import plan_for
from ape.errors import ApeMemoryError, ApeValueError
from ape.formats import FLOAT32
from ape.problem import Attention, Operands

_checked = cached(heads.attention_for)


class AttentionOptions(NamedTuple):
    scale: float | None
    is_causal: bool
    dropout: float
    algo: Algo
    engine: str | None = None
    limit: int = sys.maxsize  # which may lower the workspace limit
    has_log_sums: bool = False  # as for `Attention`

    def scale_for(self, width: int) -> float:
        return 1 / math.sqrt(width or 1) if self.scale is None else self.scale


def options_of(scale: Any, causal: Any, algo: Any, engine: Any) -> AttentionOptions:
    """Check the public function's options."""
    scale, causal = None if scale is None else heads.finite_number(scale, "scale"), checks.flag(causal, "causal")
    return AttentionOptions(scale, causal, 0, checks.algo_option(algo), checks.engine_option(engine))


def planned_attention(q: Any, k: Any, v: Any, mask: Any, out: Any, options: AttentionOptions) -> PlannedCall:
    """Check and plan a call of the public function."""
    queries, keys, values = view_of(q, "q"), view_of(k, "k"), view_of(v, "v")
    masks = None if mask is None else view_of(mask, "mask")
    arrays = {"q": queries, "k": keys, "v": values, "mask": masks}
    if out is not None:
        return planned({**arrays, "out": view_of(out, "out", written=True)}, {}, options)
    shape = heads.result_shape(queries.geometry, keys.geometry, values.geometry, masks and masks.geometry)
    checks.fits_in_memory(shape, FLOAT32)
    require_room(queries.framework, result := Geometry.dense(shape, FLOAT32, queries.geometry.device))
    return planned(arrays, {"out": result}, options)


def planned(arrays: dict[str, View | None], results: dict[str, Geometry], options: AttentionOptions) -> PlannedCall:
    """Plan one pass. With `grad` among the arrays it is backward, and reads `out` and `statistics`."""
    known = {name: x.geometry for name, x in arrays.items() if x} | results
    geometries = tuple(map(known.get, ("q", "k", "v", "mask", "out", "grad", "dq", "dk", "dv")))
    problem = _checked(
        geometries, options.is_causal, "seed" in known, options.algo, options.engine, options.has_log_sums
    )
    scalars = Operands(scale=options.scale_for(problem.q.shape[-1]), dropout=options.dropout)
    return _AttentionCall(plan_for(problem, min(settings.workspace_limit, options.limit)), arrays, results, scalars)


class _AttentionCall(PlannedCall):
    def queue(self, arrays: dict[str, View], capturing: Gpu | None, stream: int, log: Log) -> None:
        """Short of memory, fewer heads run at a time, and in the end attention is composed."""
        if not self.plan.program:
            return self._compose(arrays, log)
        self.plan.executable()  # a failure to load is not for want of workspace
        with contextlib.suppress(ApeMemoryError):
            return super().queue(arrays, capturing, stream, log)
        replace(self, plan=plan_for(self.plan.problem, self.plan.workspace // 2)).queue(arrays, capturing, stream, log)

    def _compose(self, arrays: dict[str, View], log: Log) -> None:
        problem, limit, framework = self.plan.problem, self.plan.limit, _common_framework(arrays)
        assert isinstance(problem, Attention)

        def multiply(a: Any, b: Any) -> Any:
            arrays, options = (a, b, None, None, None, None), (problem.algo, problem.engine)
            if log is None:
                return fast_path.run_uncompiled(products.planned_matmul, arrays, options)
            return products.planned_matmul(*arrays, *options).execute(log)

        with on_device(framework, problem.device) as (gpu, stream):
            if gpu and gpu.is_capturing(stream) and not streams.is_reserved(gpu, framework, stream):
                raise ApeValueError(
                    "This attention needs temporary arrays, because the fused kernels cannot run it, and this graph "
                    "cannot own them. Capture tensors with torch.cuda.graph."
                )
            overlaps = bool(self.out) and self.plan.overwrites_an_input(self.table(arrays))
            try:
                with streams.joined(gpu, stream, [*arrays.values()], None) if gpu else contextlib.nullcontext():
                    Composed(problem, self.scalars.scale, self.scalars.dropout, framework, multiply).run(
                        arrays, limit, overlaps
                    )
            except ApeMemoryError:
                raise
            except framework.memory_errors as error:
                raise out_of_memory(problem.device, problem.out.nbytes, most_bytes(problem, limit)) from error


def _common_framework(arrays: dict[str, View]) -> Framework:
    """Return a framework that can see all the arrays. NumPy and CuPy can see any memory, but PyTorch only its own."""
    if arrays["q"].geometry.device == HOST:
        return of_numpy.FRAMEWORK
    return next((x.framework for x in arrays.values() if x.framework.library.__name__ == "cupy"), arrays["q"].framework)
