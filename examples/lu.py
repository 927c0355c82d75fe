"""Solve 32768 equations to FP64 accuracy: a blocked LU factorisation in FP32, and iterative refinement.

Rows are exchanged only within a diagonal block, so the matrix is given a heavy diagonal.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ape.measure.accuracy import relative_error
from examples.comparison import Agreement, Application, main

BLOCKS = 32
TOLERANCE = 1e-14  # of the residual, relative to b
MOST_STEPS = 10


class Step(NamedTuple):
    """The elimination of one block of unknowns."""

    inverse: Tensor  # of the diagonal block
    lower: Tensor  # the multipliers below it
    upper: Tensor  # the block row beside it


def inputs(small: bool) -> tuple[Tensor, Tensor]:
    n = 512 if small else 32768
    a = torch.randn(n, n, dtype=torch.float64)
    a.diagonal().add_(2 * n**0.5)
    return a, torch.randn(n, dtype=torch.float64)


def factorise(a: Tensor) -> list[Step]:
    steps, size = [], len(a) // BLOCKS
    while len(a):
        inverse, upper = torch.linalg.inv(a[:size, :size]), a[:size, size:].clone()
        steps.append(Step(inverse, a[size:, :size] @ inverse, upper))
        a = torch.addmm(a[size:, size:], steps[-1].lower, -upper)
    return steps


def substitute(steps: list[Step], b: Tensor) -> Tensor:
    heads, size = [], len(steps[0].inverse)
    for step in steps:
        heads.append(b[:size])
        b = b[size:] - step.lower.mv(b[:size])
    x = b  # which is empty by now
    for step, head in zip(steps[::-1], heads[::-1], strict=True):
        x = torch.cat([step.inverse.mv(head - step.upper.mv(x)), x])
    return x


def solve(a: Tensor, b: Tensor) -> tuple[Tensor, int]:
    """Return the solution, and how many corrections it took."""
    steps, x, residual, count = factorise(a.float()), torch.zeros_like(b), b, 0
    while residual.norm() > TOLERANCE * b.norm() and count < MOST_STEPS:
        x += substitute(steps, residual.float())
        residual, count = b - a.mv(x), count + 1
    return x, count


def agreement(ours: tuple[Tensor, int], native: tuple[Tensor, int], a: Tensor, b: Tensor) -> Agreement:
    gap, residual = relative_error(ours[0], native[0]), relative_error(a.mv(ours[0]), b)
    evidence = f"solutions within {gap:.1e}; residual {residual:.1e} after {ours[1]} corrections, against {native[1]}"
    return gap < 1e-13 and residual <= TOLERANCE and ours[1] <= native[1], evidence


APPLICATION = Application("LU solve", inputs, solve, agreement)

if __name__ == "__main__":
    main(APPLICATION, __doc__)
