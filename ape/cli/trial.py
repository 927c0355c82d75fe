"""One pair of operands, and the measurement of whole public calls on it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

import ape
from ape.cli import data, timing
from ape.cli.accuracy import Error, Reference
from ape.cli.data import Size
from ape.cli.machine import Place

_POISON = -3e38  # an entry left unwritten is wrong on any data, which a NaN would not be


@dataclass(frozen=True)
class Measurement:
    seconds: float
    tflops: float
    error: Error


class Trial:
    def __init__(self, place: Place, size: Size, kind: str = "normal", layout: str = "NN") -> None:
        self.place, self.size = place, size
        a, b = data.operands(kind, size, place.xp)
        self._reference = Reference(a, b, place.xp)
        self._operands = data.laid_out(a, b, layout)
        self._out = place.xp.empty((size.m, size.n), np.float32)

    def peer(self, budget: float = timing.BUDGET) -> Measurement:
        """Measure SGEMM on a GPU, or NumPy on a CPU."""
        with np.errstate(all="ignore"):
            return self._measure(partial(self.place.xp.matmul, *self._operands, out=self._out), budget)

    def measure(self, algo: str, engine: str | None = None, budget: float = timing.BUDGET) -> Measurement:
        return self._measure(partial(ape.gemm_fp32, *self._operands, algo=algo, engine=engine, out=self._out), budget)

    def error(self, algo: str, engine: str | None = None) -> Error:
        return self._reference.error(ape.gemm_fp32(*self._operands, algo=algo, engine=engine))

    def explain(self, algo: str, engine: str | None = None) -> ape.Explanation:
        return ape.explain(*self._operands, algo=algo, engine=engine)

    def _measure(self, step: Callable[[], object], budget: float) -> Measurement:
        self._out.fill(_POISON)
        seconds = timing.seconds(step, self.place, budget)
        return Measurement(seconds, self.size.flops / seconds / 1e12, self._reference.error(self._out))


def summary(explanation: ape.Explanation) -> str:
    """What ran, in a few words."""
    repairs = f", {explanation.repaired} repaired" if explanation.repaired else ""
    return f"{explanation.algo} on {explanation.engine}{repairs}"
