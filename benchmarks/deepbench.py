"""The shape of a product, and DeepBench's.

deepbench.csv holds the 78 shapes of Baidu's DeepBench, as listed by openai-gemm. They are row-major, and op(A) is
m by k.
"""

import csv
import math
from dataclasses import dataclass, replace
from pathlib import Path

_COLD_BYTES = 150_000_000  # three times the H100's L2 cache


@dataclass(frozen=True)
class Shape:
    m: int
    n: int
    k: int
    op: str = "NN"
    batch: tuple[int, ...] = ()

    def __str__(self) -> str:
        return "x".join(map(str, (*self.batch, self.m, self.n, self.k))) + f" {self.op}"

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.batch) * self.m * self.n * self.k

    def cold_turns(self, itemsize: int) -> int:
        """How many pairs of operands it takes for each to have left the cache before its next turn."""
        return max(2, math.ceil(_COLD_BYTES / (itemsize * math.prod(self.batch) * (self.m + self.n) * self.k)))

    def shrunk(self, factor: int) -> "Shape":
        m, n, k = (math.ceil(side / factor) for side in (self.m, self.n, self.k))
        return replace(self, m=m, n=n, k=k)


def deepbench_shapes() -> list[Shape]:
    with Path(__file__).with_name("deepbench.csv").open(encoding="utf-8") as file:
        return [Shape(int(row["m"]), int(row["n"]), int(row["k"]), row["op"]) for row in csv.DictReader(file)]
