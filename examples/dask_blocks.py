"""Multiply Dask arrays block by block through ape, on a local cluster. Needs dask[array,distributed].

Each worker uses its GPU if it has one. To use more machines, give `Client` the address of their scheduler instead.
"""

import math

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster
from numpy.typing import NDArray

import ape
from ape.measure.accuracy import Reference


def block_product(a: NDArray[np.float32], b: NDArray[np.float32], algo: str) -> NDArray[np.float32]:
    return np.expand_dims(ape.matmul(a, b, algo=algo), 1)


def matmul(a: da.Array, b: da.Array, algo: str = "auto") -> da.Array:
    """Return a lazy a @ b. Each pair of blocks is one task, and Dask adds their results along k in FP32."""
    meta = np.empty((0, 0, 0), np.float32)
    terms = da.blockwise(block_product, "mkn", a, "mk", b, "kn", algo=algo, adjust_chunks={"k": 1}, meta=meta)
    return terms.sum(axis=1)


def local_cluster() -> LocalCluster:
    return LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},  # its status pages take any port
    )


def main() -> None:
    rng = da.random.default_rng(0)
    a = rng.standard_normal((600, 1000), dtype=np.float32, chunks=256)
    b = rng.standard_normal((1000, 400), dtype=np.float32, chunks=256)
    with local_cluster() as cluster, Client(cluster) as client:
        product, a_values, b_values = da.compute(matmul(a, b, "fp32f"), a, b)
        print(f"{math.prod(a.numblocks) * b.numblocks[1]} products of blocks on {len(client.nthreads())} workers")
    error = Reference(a_values, b_values).error(product).frobenius
    print(f"Relative error {error:.1e}")
    print("Agrees with FP64:", error < 3e-6)


if __name__ == "__main__":  # the workers import this file
    main()
