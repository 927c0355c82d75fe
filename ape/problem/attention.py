"""Attention, or its gradients."""

import math
from dataclasses import dataclass, replace
from typing import Any

from ape.algos import Algo
from ape.arrays import Geometry
from ape.problem.base import Operation, Shape


@dataclass(frozen=True)
class Attention(Operation):
    """out = softmax(scale * q @ k.T + mask) @ v.

    All the arrays have the same batch axes, followed by heads, rows and columns. Consecutive heads of `q` share one of
    `k` and `v`. Given `grad`, the output's gradient, it makes `dq`, `dk` and `dv`, and only reads `out`.

    A backward pass that `has_log_sums` takes each query's softmax from the logarithm of its sum and from `out`, both of
    which may cover more keys than it has.
    """

    q: Geometry
    k: Geometry
    v: Geometry
    mask: Geometry | None
    out: Geometry
    grad: Geometry | None = None
    dq: Geometry | None = None
    dk: Geometry | None = None
    dv: Geometry | None = None
    is_causal: bool = False
    has_dropout: bool = False
    algo: Algo = Algo.AUTO
    engine: str | None = None
    has_log_sums: bool = False

    @property
    def batch(self) -> Shape:
        """The batch's shape, with the heads of keys as its last axis."""
        return self.k.shape[:-2]

    @property
    def heads(self) -> int:
        """The number of heads of keys in the whole batch."""
        return math.prod(self.batch)

    @property
    def group(self) -> int:
        return self.q.shape[-3] // max(self.k.shape[-3], 1)

    @property
    def queries(self) -> int:
        return self.q.shape[-2]

    @property
    def keys(self) -> int:
        return self.k.shape[-2]

    @property
    def width(self) -> int:
        return max(self.k.shape[-1], self.v.shape[-1])

    @property
    def inputs_by_name(self) -> dict[str, Geometry]:
        return {name: x for name in ("q", "k", "v", "mask", "grad") if (x := getattr(self, name))}

    @property
    def writes_out(self) -> bool:
        return self.grad is None

    def with_groups_as_queries(self) -> "Attention":
        """Return the problem with the heads that share keys as rows of one head, if each has one query."""
        if self.queries != 1 or self.group < 2 or self.is_causal or self.has_dropout:
            return self

        def regrouped(x: Geometry) -> Geometry:
            *batch, head, _, column = x.strides
            shape = *self.batch, self.group, x.shape[-1]
            return x._replace(shape=shape, strides=(*batch, self.group * head, head, column))

        arrays = {name: getattr(self, name) for name in ("q", "mask", "out", "grad", "dq")}
        changes: dict[str, Any] = {name: regrouped(x) for name, x in arrays.items() if x}
        return replace(self, **changes)
