"""The argument struct of each family of kernels. `runtime.structs` declares these same classes to the compiler.

A struct that only one lowering uses may lie with it, and those of convolutions are in their folder.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Annotated, Any, NamedTuple, Self

import numpy as np

from ape.arrays import Geometry
from ape.cuda.runtime import Kernel, Launch
from ape.cuda.runtime.structs import Arguments
from ape.epilogue import ACTIVATIONS
from ape.formats import DOUBLES
from ape.problem import Problem

BATCH_AXES = 4
MAX_MATRICES = 2**24
LINE_BYTES = 64  # of one piece of one row: the unit along k
SQUARE = 256  # a symmetric product leaves out the squares of this side that lie above the diagonal

_SIGNED, _FLOATING, _VARIANT, _COMPLEX = 16, 32, 64, 128
_TAKE_AN_EPILOGUE = ("apply_epilogue", "packed", "half_packed", "streamed", "dots", "add_planes", "finish", "repair")

_WITH_INTEGER_SCALARS = tuple(f"integer_{x}" if x in ("alpha", "beta") else x for x in Arguments.OPERANDS)

_Batch = Annotated[tuple[int, ...], BATCH_AXES]
_Conjugates = Annotated[tuple[int, ...], 2]  # whether A, and B, is read as its conjugate


def type_code(x: Geometry | np.dtype | None) -> int:
    """Return an element's bytes, with flags for its kind, as in elements.cuh."""
    if x is None:
        return 0
    dtype = x.dtype if isinstance(x, Geometry) else x
    if dtype.kind == "c":
        return int(dtype.itemsize // 2 | _FLOATING | _COMPLEX)
    return int(dtype.itemsize | {"u": 0, "i": _SIGNED, "f": _FLOATING}.get(dtype.kind, _FLOATING | _VARIANT))


def last_axes(batch: Sequence[int], filler: int) -> tuple[int, ...]:
    """Return the last BATCH_AXES values, padded in front. The planner's panels leave any earlier axes length 1."""
    return (*[filler] * BATCH_AXES, *batch)[-BATCH_AXES:]


def number_defines(dtype: np.dtype) -> dict[str, object]:
    """Return the parameters of a kernel that serves each of BLAS's four types."""
    return {"REAL": "double" if dtype in DOUBLES else "float", "PARTS": 1 + (dtype.kind == "c")}


class Strides(NamedTuple):
    """The strides of a batch of matrices, in bytes."""

    row: int = 0
    column: int = 0
    batch: _Batch = (0,) * BATCH_AXES

    @classmethod
    def of(cls, geometry: Geometry | None) -> "Strides":
        if geometry is None:
            return cls()
        *batch, row, column = geometry.strides
        return cls(row, column, last_axes(batch, 0))


class Epilogue(NamedTuple):
    is_present: bool = False
    bias: Strides = Strides()
    grad_at: Strides = Strides()
    bias_type: int = 0
    grad_at_type: int = 0
    activation: int = 0


@dataclass(frozen=True, kw_only=True)
class ResultArgs(Arguments):
    """A batch of m by n results. That is all that a copy needs, and every other struct starts with it."""

    m: int
    n: int
    matrices: int
    batch: _Batch
    c: Strides
    out: Strides
    c_type: int
    out_type: int
    epilogue: Epilogue = Epilogue()  # noqa: RUF009

    @classmethod
    def of_result(cls, c: Geometry | None, out: Geometry, **others: Any) -> Self:
        *batch, m, n = out.shape
        others |= {"c": Strides.of(c), "out": Strides.of(out), "c_type": type_code(c), "out_type": type_code(out)}
        return cls(m=m, n=n, matrices=math.prod(batch), batch=last_axes(batch, 1), **others)

    @classmethod
    def of(cls, problem: Problem, **others: Any) -> Self:
        args, steps = cls.of_result(problem.c, problem.out, **others), problem.epilogue
        if steps is None:
            return args
        bias, grad_at = steps.bias, steps.grad_at
        code = ACTIVATIONS[steps.activation].code if steps.activation else 0
        epilogue = Epilogue(True, Strides.of(bias), Strides.of(grad_at), type_code(bias), type_code(grad_at), code)
        return replace(args, epilogue=epilogue, out_type=args.out_type | (_VARIANT if steps.rounds_to_tf32 else 0))

    def launch(self, kernel: Kernel, grid: tuple[int, int], threads: int, shared: int = 0, cluster: int = 1) -> Launch:
        kernel, is_exact = self._form_of(kernel), not (self.out_type & _FLOATING or self.epilogue.is_present)
        assert kernel.arguments is type(self), (kernel, type(self))
        operands = _WITH_INTEGER_SCALARS if is_exact else self.OPERANDS
        return Launch(kernel, operands, self, grid, threads, shared, cluster)

    def _form_of(self, kernel: Kernel) -> Kernel:
        """Return the form of the kernel that takes these arguments."""
        return with_epilogue(kernel) if self.epilogue.is_present else kernel


@dataclass(frozen=True, kw_only=True)
class CopyArgs(ResultArgs):
    is_conjugated: bool


@dataclass(frozen=True, kw_only=True)
class ExpandArgs(ResultArgs):
    is_transposed: bool
    conjugates: _Conjugates


@dataclass(frozen=True, kw_only=True)
class EpilogueArgs(ResultArgs):
    has_sums: bool  # without them, they count as zeros
    sums: int  # workspace offset of dense FP32 sums


class Operand(NamedTuple):
    """A, or the transpose of B: rows by k, and where its pieces lie."""

    strides: Strides = Strides()
    rows: int = 0
    padded_rows: int = 0
    matrices: int = 0  # that are packed: 1 if the whole batch shares one
    strip: int = 1  # rows that are packed together
    cluster_size: int = 1  # blocks that pack one strip
    scans: int = 0  # workspace offset of one scan for each padded row
    pieces: int = 0  # workspace offset of the lines, which lie the following distances apart
    matrix_bytes: int = 0
    piece_bytes: int = 0
    line_bytes: int = 0
    row_bytes: int = 0
    type: int = 0  # of the caller's elements
    is_prepared: bool = False  # whether `scans` and `pieces` count from call.prepared instead


@dataclass(frozen=True, kw_only=True)
class PackedArgs(ResultArgs):
    """What the products of packed floats and of packed integers have in common."""

    a: Operand
    b: Operand
    k: int
    lines: int = 0  # in each row of each piece
    swizzle: bool = False  # whether lines are stored in wgmma's 64-byte swizzle
    triangular: bool = False  # whether the squares above the diagonal are left out
    planes: int = 0  # workspace offset of partial sums: [plane][matrix][padded row][padded column]
    plane_count: int = 0  # slices of k, or 0 if the main loop finishes the result itself

    @property
    def plane_bytes(self) -> int:
        return 4 * self.matrices * self.a.padded_rows * self.b.padded_rows


class Role(IntEnum):
    """A product is one pass, or a first pass and a second that runs only where the first could not be certified."""

    ONLY = 0
    FIRST = 1
    SECOND = 2


@dataclass(frozen=True, kw_only=True)
class FloatArgs(PackedArgs):
    strict: bool = False  # whether any lost value fails its row or column
    invariant: bool = False  # whether an entry's treatment must not depend on other rows
    may_abandon: bool = False  # whether a sample may send the whole product to FP64
    is_foreseen: bool = False  # whether one has been taken already, before packing
    role: Role = Role.ONLY
    fallback_threshold: int = 0  # a second pass runs if more blocks than this need it
    failure_counts: int = 0  # workspace offset of the FailureCounts
    failure_words: int = 0  # their length with the arrivals'. With none, the repair kernel computes every entry.
    arrivals: int = 0  # workspace offset of a word for each slot
    failed_blocks: int = 0  # workspace offset of the list of blocks with failures
    slots: int = 0  # workspace offset of the repair's partial sums, which overwrite the pieces
    slot_count: int = 0
    mask: int = 0  # workspace offset of one bit for each entry, set where it failed


@dataclass(frozen=True, kw_only=True)
class IntegerArgs(PackedArgs):
    narrows: bool  # whether to scan for each row's range, rather than take its type's
    piece_counts: int = 0  # workspace offset of the PieceCounts
    levels: int = 0  # weights that reach the result
    folds: bool = False  # whether a slice's levels share one plane, modulo 2^32, rather than have one each
    exact_words: int = 0  # of 64 bits, that hold any exact entry, if one that does not fit must be reported; else 0
    is_direct: bool = False  # whether, for alpha = 1, the one plane is the result, so the main loop stores it there


@dataclass(frozen=True, kw_only=True)
class ResidueArgs(PackedArgs):
    """The arguments of a product by residues. `planes` holds cuBLAS's sums of one product at a time."""

    tolerance: int
    starts_wide: bool  # whether it uses the last modulus whatever the values
    may_widen: bool = False
    first_side: int = 0  # of the operands that are scanned or packed: 0 for A, and 1 for B
    first_column: int = 0  # in the whole result, of which this may be some columns
    squares_across: int = 0  # likewise
    residues: int = 0  # this and the next four are workspace offsets: of their planes,
    survey: int = 0  # of the Survey,
    failures: Annotated[tuple[int, ...], 2] = (0, 0)  # of a word for each square, by level,
    failed_entries: int = 0  # and of the two lists
    failed_squares: int = 0
    sparse_limit: int = 0  # the most failures in a square that are repaired singly
    most_hard_samples: int = 0  # with more than this or the next, the product is abandoned
    most_listed: int = 0
    level: int = 0
    sample_spacing: int = 1  # between the steps of k that a lower bound takes
    is_partial: bool = False  # whether cuBLAS's bound leaves out some of k
    piece: int = 0  # whose product cuBLAS's sums are
    continues: bool = False  # whether they add to those of an earlier slice of k
    conjugates: _Conjugates = (False, False)


@dataclass(frozen=True, kw_only=True)
class PlanesArgs(ResultArgs):
    padded_m: int
    padded_n: int
    planes: int  # workspace offset of partial sums, in FP64
    plane_count: int  # or 0 if the kernel that multiplies finishes the result itself


@dataclass(frozen=True, kw_only=True)
class DotArgs(PlanesArgs):
    a: Strides
    b: Strides  # of its transpose
    k: int
    lanes: int  # threads that share a sum


@dataclass(frozen=True, kw_only=True)
class StreamedArgs(PlanesArgs):
    """The arguments of a streaming kernel. The result is W @ X.T, for the long operand W and the short one X."""

    w: Strides
    x: Strides
    is_swapped: bool  # whether W is B's transpose, so that `c` and `out` are described transposed
    k: int
    strict: bool
    invariant: bool
    may_abandon: bool  # whether a tile may end its loop early, and go to FP64
    cluster_size: int  # blocks that share a tile, each with a slice of k
    first_row: int  # these two bound the rows of W that one launch takes
    end_row: int


@dataclass(frozen=True, kw_only=True)
class HalfPackedArgs(StreamedArgs):
    packed_x: Operand


def with_epilogue(kernel: Kernel) -> Kernel:
    """Return the form of a kernel that a product with an epilogue needs."""
    if kernel.name not in _TAKE_AN_EPILOGUE:
        return kernel
    return replace(kernel, defines=(*kernel.defines, ("HAS_EPILOGUE", 1)))
