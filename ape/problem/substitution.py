"""Substitution with a small triangle, which is a solver's diagonal block."""

from dataclasses import dataclass

from ape.algos import Algo
from ape.arrays import Geometry
from ape.problem.base import Operation


@dataclass(frozen=True)
class Substitution(Operation):
    """Replace `out` with the solution x of a @ x = out, in plain FP32."""

    a: Geometry
    out: Geometry
    is_lower: bool
    has_unit_diagonal: bool
    algo: Algo = Algo.NATIVE
    engine: str | None = None

    @property
    def inputs_by_name(self) -> dict[str, Geometry]:
        return {"a": self.a}
