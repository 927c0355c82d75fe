"""A plain Triton product, whose `tl.dot` does the splitting. The fastest of a few tilings is kept."""

import torch
import triton
import triton.language as tl
from torch import Tensor

_TILINGS = [
    triton.Config({"ROWS": rows, "COLUMNS": columns, "DEPTH": depth}, num_warps=warps, num_stages=3)
    for rows, columns, depth, warps in ((128, 128, 32, 8), (128, 128, 64, 8), (128, 64, 32, 4), (64, 128, 32, 4))
]


@triton.autotune(_TILINGS, key=["n", "PRECISION"])  # type: ignore[untyped-decorator]
@triton.jit  # type: ignore[untyped-decorator]
def _kernel(
    a: tl.tensor,
    b: tl.tensor,
    out: tl.tensor,
    n: tl.constexpr,
    PRECISION: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    band, across = 8 * ROWS if n >= 8 * ROWS else n, n // COLUMNS  # tiles go down a band first, to share the cache
    tile, down = tl.program_id(0), band // ROWS
    rows = tile // (down * across) * band + tile % down * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tile // down % across * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, n, DEPTH):
        k = start + tl.arange(0, DEPTH)
        left, right = tl.load(a + rows * n + k[None, :]), tl.load(b + k[:, None] * n + columns)
        total = tl.dot(left, right, total, input_precision=PRECISION)
    tl.store(out + rows * n + columns, total)


def matmul(a: Tensor, b: Tensor, precision: str) -> Tensor:
    """Multiply contiguous square matrices, whose side is a power of two from 128 on."""
    n, out = len(a), torch.empty_like(a)
    _kernel[lambda tiling: (n // tiling["ROWS"] * (n // tiling["COLUMNS"]),)](a, b, out, n, precision)
    return out
