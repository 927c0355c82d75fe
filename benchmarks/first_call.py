"""Print the seconds that this process's first product takes: `python -m benchmarks.first_call {cupy,numpy} N`."""

import importlib
import sys

import numpy as np

import ape
from ape.measure.timing import wall_seconds


def first_call(framework: str, n: int) -> float:
    """The arrays and the CUDA context are made beforehand. The clock stops once the result is there."""
    xp = importlib.import_module(framework)
    a = xp.asarray(np.random.default_rng(0).random((n, n), dtype=np.float32))
    b, out = a.copy(), xp.empty_like(a)
    wait = xp.cuda.Device().synchronize if xp is not np else lambda: None
    return wall_seconds(lambda: ape.gemm_fp32(a, b, out=out), wait)


if __name__ == "__main__":
    print(first_call(sys.argv[1], int(sys.argv[2])))
