"""Keeping TF32 out of a framework's float32 solvers, by running the exposed ones in float64.

The settings that allow TF32 belong to the whole process, so they cannot be turned off for one call. PyTorch's flag
reaches what it solves with cuBLAS: batches, and several right-hand sides. NVIDIA_TF32_OVERRIDE=1 reaches cuSOLVER too.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from ape.arrays import HOST
from ape.cuda import FORCED_TF32
from ape.linalg.routines import Routines

_UNAFFECTED = "library", "failure", "empty", "indices", "like", "eye", "adjoint", "svd", "singular_values"


class Widening(Routines):
    """A framework's routines while TF32 is allowed."""

    def __init__(self, own: Routines) -> None:
        self.own = own
        for name in _UNAFFECTED:
            setattr(self, name, getattr(own, name))

    def qr(self, a: Any, mode: str) -> Any:
        return self._factors(partial(self.own.qr, mode=mode), a, bool(FORCED_TF32) or a.ndim > 2)

    def eigh(self, a: Any) -> Any:
        return self._factors(self.own.eigh, a, bool(FORCED_TF32))

    def eigvalsh(self, a: Any) -> Any:
        return self._factors(self.own.eigvalsh, a, bool(FORCED_TF32))

    def _factors(self, routine: Callable[[Any], Any], a: Any, is_exposed: bool) -> Any:
        """Call a routine that returns one array or several, of which some may be real."""
        if not is_exposed:
            return routine(a)
        found = routine(wide := self.widened(a))

        def narrowed(x: Any) -> Any:
            return self.cast(x, a.dtype if x.dtype == wide.dtype else a.real.dtype)

        return tuple(map(narrowed, found)) if isinstance(found, tuple) else narrowed(found)

    def cholesky(self, a: Any) -> Any:
        return self._factors(self.own.cholesky, a, bool(FORCED_TF32))

    def lu(self, a: Any) -> tuple[Any, list[int]]:
        factors, pivots = self.own.lu(self.widened(a) if FORCED_TF32 else a)
        return self.cast(factors, a.dtype), pivots

    def solve_triangular(self, a: Any, b: Any, lower: bool, unit: bool) -> Any:
        return self._solution(partial(self.own.solve_triangular, lower=lower, unit=unit), a, b)

    def solve(self, a: Any, b: Any) -> Any:
        return self._solution(self.own.solve, a, b)

    def _solution(self, solve: Callable[..., Any], a: Any, b: Any) -> Any:
        is_exposed = FORCED_TF32 or b.ndim > 2 or b.shape[-1] > 1
        return self.cast(solve(self.widened(a), self.widened(b)), a.dtype) if is_exposed else solve(a, b)


def without_tf32(routines: Routines, device: int) -> Routines:
    """Return routines that keep FP32's accuracy on this device, under the settings of the moment."""
    may_round = device != HOST and (routines.allows_tf32() if FORCED_TF32 is None else FORCED_TF32)
    return Widening(routines) if may_round else routines
