"""The two arguments that every kernel takes. `kernels/layout.cuh` declares and explains the same fields."""

import math
import struct
from array import array
from collections.abc import Iterator
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from ape.arrays import Geometry
from ape.cuda.lower.gather import Windows
from ape.cuda.runtime.compiler import Kernel
from ape.epilogue import ACTIVATIONS
from ape.problem import Problem

BATCH_AXES = 4
MAX_MATRICES = 2**24
LINE_BYTES = 64  # of one piece of one row: the unit along k
PATCH = (16, 32)  # the part of the result that one warp finishes at a time
BLOCK = (64, 128)  # the part of the result that has one count of failures, and is repaired together
SQUARE = 256  # a symmetric product leaves out the squares of this side that lie above the diagonal

CALL = struct.Struct("=7Q2d2Q")  # the first eleven fields of `Operands`
INTEGER_CALL = struct.Struct("=7Q2q2Q")

_SIGNED, _FLOATING, _VARIANT, _COMPLEX = 16, 32, 64, 128


def type_code(x: Geometry | np.dtype | None) -> int:
    """An element's bytes, and flags for its kind."""
    if x is None:
        return 0
    dtype = x.dtype if isinstance(x, Geometry) else x
    if dtype.kind == "c":
        return dtype.itemsize // 2 | _FLOATING | _COMPLEX
    return dtype.itemsize | {"u": 0, "i": _SIGNED, "f": _FLOATING}.get(dtype.kind, _FLOATING | _VARIANT)  # or bfloat16


def is_triangular(problem: Problem) -> bool:
    """Whether there are squares above the diagonal to leave out."""
    return problem.symmetric and problem.n > SQUARE


def _last_axes(batch: list[int], filler: int) -> tuple[int, ...]:
    """The planner cuts a batch into panels until any axes before these have length 1."""
    return (*[filler] * BATCH_AXES, *batch)[-BATCH_AXES:]


class Role(IntEnum):
    ONLY = 0
    FIRST = 1
    SECOND = 2


class Strides(NamedTuple):
    row: int = 0
    column: int = 0
    batch: tuple[int, ...] = (0,) * BATCH_AXES

    @classmethod
    def of(cls, geometry: Geometry | None) -> "Strides":
        if geometry is None:
            return cls()
        *batch, row, column = geometry.strides
        return cls(row, column, _last_axes(batch, 0))


class Operand(NamedTuple):
    strides: Strides = Strides()
    rows: int = 0
    padded_rows: int = 0
    matrices: int = 0
    strip: int = 0
    cluster_size: int = 0
    scans: int = 0
    pieces: int = 0
    matrix_bytes: int = 0
    piece_bytes: int = 0
    line_bytes: int = 0
    row_bytes: int = 0
    type: int = 0
    is_prepared: int = 0


class Integers(NamedTuple):
    levels: int = 0
    folds: int = 0
    narrows: int = 0
    words: int = 0
    direct: int = 0


class Epilogue(NamedTuple):
    bias: Strides = Strides()
    grad_at: Strides = Strides()
    bias_type: int = 0
    grad_at_type: int = 0
    activation: int = 0
    is_plain: int = 1


class Layout(NamedTuple):
    a: Operand
    b: Operand
    c: Strides
    out: Strides
    batch: tuple[int, ...]
    matrices: int
    c_type: int
    out_type: int
    epilogue: Epilogue = Epilogue()
    integers: Integers = Integers()
    k: int = 0
    lines: int = 0
    swizzle: int = 0
    strict: int = 0
    invariant: int = 0
    swapped: int = 0
    triangular: int = 0
    first_row: int = 0
    role: int = Role.ONLY
    fallback_threshold: int = 0
    failure_counts: int = 0
    failure_words: int = 0
    mask: int = 0
    planes: int = 0
    plane_count: int = 0
    windows: Windows | tuple[()] = ()

    @classmethod
    def of_result(cls, c: Geometry | None, out: Geometry) -> "Layout":
        """All that does not concern A and B."""
        *batch, m, n = out.shape
        axes = _last_axes(batch, 1)
        strides = Strides.of(c), Strides.of(out)
        return cls(Operand(rows=m), Operand(rows=n), *strides, axes, math.prod(batch), type_code(c), type_code(out))

    @classmethod
    def of_problem(cls, problem: Problem, transposed: bool = False) -> "Layout":
        """The same, with the problem's epilogue."""
        c, out, bias, grad_at = (
            x.transposed() if x and transposed else x for x in (problem.c, problem.out, problem.bias, problem.grad_at)
        )
        assert out
        layout, steps = cls.of_result(c, out), problem.epilogue
        if steps is None:
            return layout
        activation = ACTIVATIONS[steps.activation].code if steps.activation else 0
        epilogue = Epilogue(
            Strides.of(bias), Strides.of(grad_at), type_code(bias), type_code(grad_at), activation, False
        )
        return layout._replace(epilogue=epilogue, out_type=layout.out_type | _VARIANT * steps.rounds_to_tf32)

    @classmethod
    def unpacked(cls, problem: Problem) -> "Layout":
        """The same, with A and B as the caller holds them."""
        a, b = (Operand(Strides.of(x), x.shape[-2]) for x in (problem.a, problem.b.transposed()))
        return cls.of_problem(problem)._replace(a=a, b=b, k=problem.k)

    @property
    def plane_bytes(self) -> int:
        return 4 * self.matrices * self.a.padded_rows * self.b.padded_rows

    @property
    def call(self) -> struct.Struct:
        return CALL if self.out_type & _FLOATING or not self.epilogue.is_plain else INTEGER_CALL

    def variant(self, kernel: Kernel) -> Kernel:
        return kernel.variant(has_epilogue=not self.epilogue.is_plain, is_convolution=bool(self.windows))

    def encode(self) -> "array[int]":
        return array("q", _flatten(self))


class FailureCounts(NamedTuple):
    """The 32-bit words that precede the blocks' counts."""

    marked: int
    needy: int
    predicted: int


class PieceCounts(NamedTuple):
    """The 32-bit words that an integer product has in place of a failure_counts."""

    a_pieces: int
    b_pieces: int
    overflowed: int


def _flatten(fields: tuple[Any, ...]) -> Iterator[int]:
    for field in fields:
        if isinstance(field, tuple):
            yield from _flatten(field)
        else:
            yield field


def ceil_div(x: int, unit: int) -> int:
    return -(-x // unit)


def round_up(x: int, unit: int) -> int:
    return ceil_div(x, unit) * unit


class Arena:
    """Hands out offsets into a workspace."""

    def __init__(self) -> None:
        self.size = 0

    def take(self, n_bytes: int) -> int:
        offset = self.size
        self.size += round_up(n_bytes, 256)  # cuBLAS wants this alignment
        return offset
