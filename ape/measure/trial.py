"""One pair of operands, and the measurement of whole public calls on it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

import ape
from ape.arrays import view_of
from ape.cuda.runtime import device
from ape.measure import data, kernels, timing
from ape.measure.accuracy import DoubleReference, Error, IntegerReference, Reference
from ape.measure.data import Size
from ape.measure.dtypes import FP32, Types
from ape.measure.machine import Place
from ape.measure.timing import Step

NAIVE = "naive"

_POISON = 0xF7  # fills the result's bytes, so that an unwritten entry is wrong on any data. A NaN might be right.
_UNCHECKED = Error(math.nan, math.nan)


@dataclass(frozen=True)
class Measurement:
    seconds: float
    tflops: float
    error: Error


class Trial:
    def __init__(
        self,
        place: Place,
        size: Size,
        kind: str = "normal",
        layout: str = "NN",
        types: Types = FP32,
        *,
        checks: bool = True,
        timer: Callable[[Step, Place, float], float] = timing.seconds,
    ) -> None:
        self.place, self.size, self._types, self._timer = place, size, types, timer
        a, b = data.operands(kind, size, place.xp, types)
        reference = IntegerReference if types.is_integer else DoubleReference if types.is_double else Reference
        self._reference = reference(a, b, types.out) if checks else None
        self._operands = data.laid_out(a, b, layout)
        self._out = place.xp.empty((size.m, size.n), types.out)

    @cached_property
    def peer_casts(self) -> bool:
        """Whether the array library has no product of these types, and so must be given wider ones."""
        xp, (_, a, b, out) = self.place.xp, self._types
        if not a == b == out:
            return True
        if out.itemsize != 2 or self._types.is_integer:
            return False
        if not self.place.is_gpu:
            return True
        corner = xp.zeros((16, 16), out)
        try:
            xp.matmul(corner, corner, out=xp.empty_like(corner))
        except (TypeError, ValueError, NotImplementedError):
            return True
        return False

    def peer(self, budget: float = timing.BUDGET, other: Callable[..., Any] | None = None) -> Measurement:
        """Measure CuPy's matmul on a GPU, which for FP32 is SGEMM, or NumPy's on a CPU, or some `other` like them."""
        matmul, out = other or self.place.xp.matmul, self._out
        wide = out.dtype if self._types.is_integer else FP32.out

        def cast_first() -> None:
            a, b = (x.astype(wide, copy=False) for x in self._operands)
            if wide == out.dtype:
                matmul(a, b, out=out)
            else:
                out[...] = matmul(a, b).astype(out.dtype)

        with np.errstate(all="ignore"):
            return self._measure(cast_first if self.peer_casts else partial(matmul, *self._operands, out=out), budget)

    def step(self, algo: str, engine: str | None = None) -> Step:
        """Return a function that makes one whole call."""
        a, b, out = *self._operands, self._out
        if algo == NAIVE:
            gpu, stream = device.gpu(self.place.ordinal), self.place.xp.cuda.get_current_stream().ptr
            return partial(kernels.naive, gpu, view_of(a, "a"), view_of(b, "b"), view_of(out, "out"), stream)
        function = ape.gemm_fp32 if self._types == FP32 else partial(ape.matmul, out_dtype=out.dtype)
        return partial(function, a, b, algo=algo, engine=engine, out=out)

    def measure(self, algo: str, engine: str | None = None, budget: float = timing.BUDGET) -> Measurement:
        return self._measure(self.step(algo, engine), budget)

    def error(self, algo: str, engine: str | None = None) -> Error:
        self._poison()
        self.step(algo, engine)()
        return self._error()

    def explain(self, algo: str, engine: str | None = None) -> ape.Explanation:
        # As a batch of one, int16 operands are explained by matmul's rules and not by gemm_int16's.
        a, b = self._operands
        a = a[None] if self._types.is_integer else a
        return ape.explain(a, b, algo=algo, engine=engine, out_dtype=self._types.out)

    def _measure(self, step: Step, budget: float) -> Measurement:
        self._poison()
        seconds = self._timer(step, self.place, budget)
        flops = self.size.flops * (4 if self._types.out.kind == "c" else 1)
        return Measurement(seconds, flops / seconds / 1e12, self._error())

    def _poison(self) -> None:
        self._out.view(np.uint8).fill(_POISON)

    def _error(self) -> Error:
        return self._reference.error(self._out) if self._reference else _UNCHECKED


def summary(explanation: ape.Explanation) -> str:
    """What ran, in a few words."""
    repairs = f", {explanation.repaired} repaired" if explanation.repaired else ""
    return f"{explanation.algo} on {explanation.engine}{repairs}"
