"""Running attention, or its backward pass, on the caller's arrays."""

import contextlib
import math
import sys
from functools import partial
from typing import Any, NamedTuple

from ape.algos import Algo
from ape.api.matmul import matmul
from ape.arrays import HOST, Framework, Geometry, View, of_numpy
from ape.cuda.runtime import Gpu
from ape.cuda.runtime.executor import Executable
from ape.dispatch import composed, settings, streams
from ape.dispatch.checks.heads import attention_for
from ape.dispatch.execute import on_device, out_of_memory, scratch
from ape.errors import ApeMemoryError, ApeValueError
from ape.planner import plan_cache
from ape.planner.attention import fused
from ape.problem import Attention, AttentionOperands

_checked = plan_cache(attention_for)


class Arrays(NamedTuple):
    """In the order of `AttentionOperands`. With `grad` the pass is backward, and reads `out` and `statistics`."""

    q: View
    k: View
    v: View
    mask: View | None
    out: View
    grad: View | None = None
    dq: View | None = None
    dk: View | None = None
    dv: View | None = None
    statistics: View | None = None
    seed: View | None = None


class Options(NamedTuple):
    scale: float | None
    is_causal: bool
    dropout: float
    algo: Algo
    engine: str | None = None
    limit: int = sys.maxsize  # which may lower the workspace limit
    has_log_sums: bool = False  # as for `Attention`

    def scale_for(self, width: int) -> float:
        return 1 / math.sqrt(width or 1) if self.scale is None else self.scale


def new_array(framework: Framework, geometry: Geometry) -> View:
    try:
        with on_device(framework, geometry.device):
            return framework.empty(geometry)
    except framework.memory_errors as error:
        raise out_of_memory(geometry.device, geometry.nbytes, 0) from error


def run(arrays: Arrays, options: Options) -> Executable | None:
    """Return the program, if the fused kernels ran on these very arrays. Short of memory, fewer heads run at a time."""
    geometries, has_dropout = tuple(x and x.geometry for x in arrays[:-2]), arrays.seed is not None
    problem = _checked(geometries, options.is_causal, has_dropout, options.algo, options.engine, options.has_log_sums)
    limit = min(settings.workspace_limit, options.limit)
    program = fused(problem, limit)
    try:
        return _run(arrays, options, problem, program, limit)
    except ApeMemoryError:
        if not program:
            raise
    run(arrays, options._replace(limit=program.workspace // 2))
    return None


def _run(
    arrays: Arrays, options: Options, problem: Attention, program: Executable | None, limit: int
) -> Executable | None:
    out, is_forward = arrays.out, arrays.grad is None
    overlaps_input = is_forward and any(x and _overlap(out, x) for x in arrays[:4])
    framework = arrays.q.framework if program and not overlaps_input else _common_framework(arrays)
    with on_device(framework, problem.device) as (gpu, stream):
        capturing = gpu if gpu and gpu.is_capturing(stream) else None
        if overlaps_input or not program:
            _refuse_temporaries(capturing, framework, stream)
        with streams.joined(gpu, stream, arrays, out) if gpu else contextlib.nullcontext():
            if overlaps_input:
                result = new_array(framework, Geometry.dense(out.geometry.shape, out.geometry.dtype, problem.device))
                run(arrays._replace(out=result), options)
                framework.window(out, out.geometry)[...] = result.array
            elif program:
                with scratch(framework, problem.out, program.workspace, capturing, stream) as workspace:
                    addresses: Any = (x.address if x else 0 for x in arrays)
                    scale = options.scale_for(problem.q.shape[-1])
                    program(AttentionOperands._make((*addresses, workspace, scale, options.dropout, stream, None)))
            else:
                _compose(problem, arrays, options, framework, limit)
        if is_forward:
            out.framework.mark_written(out.array)
    return None if overlaps_input else program


def _overlap(x: View, y: View) -> bool:
    (low, high), (start, end) = x.geometry.extent(), y.geometry.extent()
    is_near = y.address + start < x.address + high and x.address + low < y.address + end
    return is_near and x.geometry.overlaps(x.address, y.geometry, y.address)


def _common_framework(arrays: Arrays) -> Framework:
    """A framework that can see all the arrays. NumPy and CuPy can see any memory, but PyTorch only its own."""
    if arrays.q.geometry.device == HOST:
        return of_numpy.FRAMEWORK
    return next((x.framework for x in arrays if x and x.framework.library.__name__ == "cupy"), arrays.q.framework)


def _refuse_temporaries(capturing: Gpu | None, framework: Framework, stream: int) -> None:
    if capturing and not streams.is_reserved(capturing, framework, stream):
        raise ApeValueError(
            "This attention needs temporary arrays, because the fused kernels cannot run it or `out` overlaps an "
            "input, and this graph cannot own them. Capture tensors with torch.cuda.graph."
        )


def _compose(problem: Attention, arrays: Arrays, options: Options, framework: Framework, limit: int) -> None:
    windows = {
        name: framework.window(x, getattr(problem, name, x.geometry)) for name, x in arrays._asdict().items() if x
    }
    multiply, scale = partial(matmul, algo=options.algo, engine=options.engine), options.scale_for(problem.q.shape[-1])
    try:
        composed.Pass(problem, windows, scale, options.dropout, framework, multiply).run(limit)
    except ApeMemoryError:
        raise
    except framework.memory_errors as error:
        raise out_of_memory(problem.device, problem.out.nbytes, composed.most_bytes(problem, limit)) from error
