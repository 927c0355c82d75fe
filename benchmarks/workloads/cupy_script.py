"""A plain CuPy script: the orthogonal factor of a matrix, by Newton and Schulz's iteration.

It prints the seconds of its loop, and how far the result is from orthogonal.
"""

import time

N, STEPS = 8192, 30


def main() -> None:
    import cupy

    x = cupy.random.default_rng(0).standard_normal((N, N), dtype=cupy.float32) / (2.1 * N**0.5)
    for step in range(STEPS + 1):
        if step == 1:  # the first compiles kernels
            cupy.cuda.Device().synchronize()
            began = time.perf_counter()
        x = 1.5 * x - 0.5 * (x @ (x.T @ x))
    cupy.cuda.Device().synchronize()
    seconds, columns = time.perf_counter() - began, x[:, :64].astype(cupy.float64)
    print(seconds, cupy.linalg.norm(columns.T @ columns - cupy.eye(64)) / 8)


if __name__ == "__main__":
    main()
