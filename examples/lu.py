"""Solve 32768 general equations in float64 with `ape.linalg.solve`, and with PyTorch's, which on a GPU is cuSOLVER's.

ape factorises the matrix in FP32, with partial pivoting, and refines the solution until it is as good as FP64's.
"""

import torch
from torch import Tensor

import ape
from ape.measure.accuracy import relative_error
from examples.comparison import Agreement, Application, main


def inputs(small: bool) -> tuple[Tensor, Tensor]:
    n = 512 if small else 32768
    return torch.randn(n, n, dtype=torch.float64), torch.randn(n, dtype=torch.float64)


def agreement(ours: Tensor, native: Tensor, a: Tensor, b: Tensor) -> Agreement:
    residual, peer = (relative_error(a.mv(x), b) for x in (ours, native))
    return residual <= 2 * peer, f"residual {residual:.1e}, against {peer:.1e}"


APPLICATION = Application("LU solve", inputs, torch.linalg.solve, agreement, with_ape=ape.linalg.solve)

if __name__ == "__main__":
    main(APPLICATION, __doc__)
