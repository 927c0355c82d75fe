"""Maximum and mean relative error of each algorithm against FP64, by size, on U(0,1) square matrices.

Runs on a GPU where there is one, and on the CPU otherwise.
"""

import argparse
import sys

import numpy as np

import ape

ROW = "{:>6}  {:<12}{:>10}{:>10}  {}"


def best_engine() -> str:
    """Small products of host arrays stay on the CPU unless an engine is named, so find one to name."""
    one = np.ones((1, 1), np.float32)
    for engine in ("hopper", "cublas"):
        try:
            ape.gemm_fp32(one, one, engine=engine)
        except ape.ApeError:
            continue
        return engine
    return "numpy"


def print_errors(n: int, engine: str) -> None:
    a, b = np.random.default_rng(0).random((2, n, n), dtype=np.float32)
    exact = a.astype(np.float64) @ b.astype(np.float64)
    for algo in ("auto", "auto_strict", "fp32f", "fp32b", "fp32t", "native"):
        relative = abs(ape.gemm_fp32(a, b, algo=algo, engine=engine) - exact) / exact
        ran = ape.explain(a, b, algo=algo, engine=engine)
        errors = f"{relative.max():.2e}", f"{relative.mean():.2e}"
        print(ROW.format(n, algo, *errors, f"{ran.algo} on {ran.engine}"), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--size", nargs="+", type=int, default=[128, 256, 512, 1024, 2048], help="default: %(default)s")
    parser.add_argument("--engine", choices=("hopper", "cublas", "numpy"), help="default: the best one present")
    options = parser.parse_args()
    if min(options.size) < 1:
        parser.error("every --size must be at least 1")
    engine = options.engine or best_engine()
    print(ROW.format("size", "algo", "maximum", "mean", "ran"))
    for n in options.size:
        print_errors(n, engine)


if __name__ == "__main__":
    try:
        main()
    except (ape.ApeError, MemoryError) as error:
        sys.exit(f"ape: {error}")
