"""Run an unchanged Dask program on CuPy blocks through ape. Its workers are routed, and share one report:

    python -m ape run --report -m examples.dask_workers

It needs a GPU, and dask[array,distributed].
"""

import importlib.util
import sys

import dask.array as da
import numpy as np
from distributed import Client

from ape.measure.accuracy import Reference
from examples.dask_blocks import local_cluster


def main() -> None:
    if not importlib.util.find_spec("cupy"):
        sys.exit("This example needs a GPU and CuPy, which the cu13 and cu12 extras install.")
    a = da.random.default_rng(0).standard_normal((4096, 4096), dtype=np.float32, chunks=2048)
    with local_cluster() as cluster, Client(cluster):
        blocks = a.to_backend("cupy")
        product, values = da.compute((blocks @ blocks).to_backend("numpy"), a)
    print("Agrees with FP64:", Reference(values[:64], values).error(product[:64]).frobenius < 1e-6)


if __name__ == "__main__":  # the workers import this file
    main()
