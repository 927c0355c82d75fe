"""One `dot_general` as a batch of matrix products, which XLA calls ape back for with its own buffers and stream."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np

from ape.algos import Algo
from ape.api.matmul import matmul
from ape.arrays import HOST, Geometry, View
from ape.arrays.of_numpy import FRAMEWORK
from ape.cuda.runtime import device
from ape.cuda.runtime.executor import Executable
from ape.dispatch.checks.signatures import MATMUL
from ape.dispatch.gain import limit_for
from ape.dispatch.plans import CachedPlan
from ape.dispatch.products import planned
from ape.problem import Operands
from ape.routing import verdict


class _Operand(NamedTuple):
    order: tuple[int, ...]  # of the axes, as ape reads them
    matrices: Geometry  # with k last, over a row-major buffer in that order

    @classmethod
    def of(cls, shape: Sequence[int], batch: Sequence[int], summed: Sequence[int], like: Geometry) -> "_Operand":
        """Describe an operand. XLA must transpose it, unless its rows or its columns come last already."""
        free = [axis for axis in range(len(shape)) if axis not in (*batch, *summed)]
        is_transposed = [*batch, *summed, *free] == list(range(len(shape)))
        groups = (batch, summed, free) if is_transposed else (batch, free, summed)
        stored = Geometry.dense(tuple(math.prod(shape[i] for i in axes) for axes in groups), like.dtype, like.device)
        return cls(tuple(axis for axes in groups for axis in axes), stored.transposed() if is_transposed else stored)


class Dot(NamedTuple):
    left: _Operand
    right: _Operand
    out: Geometry

    @classmethod
    def of(cls, operands: Sequence[Any], out: Any, dimension_numbers: Any, platform: str) -> "Dot":
        ordinal = HOST if platform == "cpu" else _first_gpu()
        result, (summed, batch) = Geometry.dense(out.shape, np.dtype(out.dtype), ordinal), dimension_numbers
        left, right = (_Operand.of(x.shape, batch[at], summed[at], result) for at, x in enumerate(operands))
        return cls(left, right, result)

    @property
    def a(self) -> Geometry:
        return self.left.matrices

    @property
    def b(self) -> Geometry:
        return self.right.matrices.transposed()

    @property
    def is_on_a_gpu(self) -> bool:
        return self.out.device != HOST

    @property
    def flops(self) -> int:
        return verdict.flops_per_term(self.out.dtype.kind == "c") * self.out.size * self.a.shape[-1]

    @property
    def copied(self) -> list[int]:
        """The bytes of each operand that XLA must transpose."""
        return [x.matrices.nbytes for x in (self.left, self.right) if list(x.order) != sorted(x.order)]

    def through_ape(self, algo: Algo) -> Callable[[Any, Any], Any]:
        """Return a function for JAX to trace. The workspace is a second result, so that XLA's allocator provides it."""
        from jax.experimental.buffer_callback import buffer_callback

        plan = self._plan(algo, self.out.device, limit_for(self.out)) if self.is_on_a_gpu else None
        workspace = plan.workspace if plan else 0
        results = jax.ShapeDtypeStruct(self.out.shape, self.out.dtype), jax.ShapeDtypeStruct((workspace + 1,), np.uint8)
        run = self._on_a_gpu(algo, plan) if plan else partial(self._on_the_host, algo)

        def product(a: Any, b: Any) -> Any:
            stored = (x.astype(self.out.dtype).transpose(own.order) for x, own in ((a, self.left), (b, self.right)))
            return buffer_callback(run, results)(*stored)[0]

        return product

    def _plan(self, algo: Algo, ordinal: int, limit: int) -> CachedPlan:
        result = Geometry.dense((*self.a.shape[:-1], self.b.shape[-1]), self.out.dtype, ordinal)  # which XLA provides
        a, b, out = (View(None, FRAMEWORK, 0, x._replace(device=ordinal)) for x in (self.a, self.b, result))
        return planned(MATMUL, (a, b, None, out), algo=algo, limit=limit).plan

    def _on_the_host(self, algo: Algo, _: Any, results: Any, *operands: Any) -> None:
        a, b = (x.at(np.asarray(buffer).ctypes.data) for x, buffer in zip((self.a, self.b), operands, strict=True))
        matmul(a, b, out=np.asarray(results[0]).reshape(*a.shape[:-1], -1), algo=algo, engine="numpy")

    def _on_a_gpu(self, algo: Algo, first: CachedPlan) -> Callable[..., None]:
        """Return the callback. XLA may run it on another GPU than the first, whose plan must fit the same workspace."""

        @cache
        def executable_on(ordinal: int) -> Executable:
            plan = first if ordinal == self.out.device else self._plan(algo, ordinal, first.workspace + 1)
            return plan.executable()

        executable_on(self.out.device)  # so that its kernels are compiled with the program

        def run(context: Any, results: Any, *operands: Any) -> None:
            ordinal = results[0].__dlpack_device__()[1]
            a, b, out, scratch = (x.__cuda_array_interface__["data"][0] for x in (*operands, *results))
            with device.gpu(ordinal).current():
                executable_on(ordinal)(Operands(a=a, b=b, out=out, workspace=scratch), context.stream, None)

        return run


def _first_gpu() -> int:
    """Return this process's first GPU. A program may be compiled for a GPU where there is none, as for export."""
    try:
        return int(jax.local_devices(backend="cuda")[0].local_hardware_id)
    except RuntimeError:
        return 0
