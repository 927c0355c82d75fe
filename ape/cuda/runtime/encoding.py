"""A program as the words that libape decodes. They are disposable: only the release that wrote them reads them.

They are the workspace's size, a list of the kernels' descriptions, and a list of blocks. A block is a list of steps,
and a step is its kind and then its fields, as in native/src/program.h. A step that holds others enters an earlier
block, so panels that share a program share its words. The last block is the whole program.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from ape.cuda.runtime import cublas, structs
from ape.cuda.runtime.compiler import Kernel
from ape.cuda.runtime.cublas import OP_C, OP_N, OP_T
from ape.cuda.runtime.program import (
    BlasCall,
    CheckOverflow,
    Fill,
    GemmCall,
    Gemms,
    Launch,
    Program,
    Rebound,
    Ref,
    Repeat,
    Skippable,
    Step,
)
from ape.epilogue import overflow_error
from ape.native.words import bits, text, words
from ape.problem import CODES, SLOTS

_LAUNCH, _GEMMS, _BLAS_CALL, _FILL, _CHECK_OVERFLOW, _SKIPPABLE, _ENTER = range(7)
_NO_SLOT = -1


def encode(program: Program) -> bytes:
    encoder = _Encoder()
    encoder.block(program.steps)
    kernels = [text(kernel.description) for kernel in encoder.kernels]
    return b"".join([words(program.workspace, len(kernels)), *kernels, words(len(encoder.blocks)), *encoder.blocks])


class _Encoder:
    def __init__(self) -> None:
        self.kernels: dict[Kernel, int] = {}
        self.blocks: list[bytes] = []
        self._indices: dict[int, int] = {}  # of the blocks, by the identity of their steps

    def block(self, steps: Sequence[Step]) -> int:
        if id(steps) not in self._indices:
            self.blocks.append(b"".join([words(len(steps)), *map(self._step, steps)]))
            self._indices[id(steps)] = len(self.blocks) - 1
        return self._indices[id(steps)]

    def _step(self, step: Step) -> bytes:
        match step:
            case Launch():
                kernel, args = self.kernels.setdefault(step.kernel, len(self.kernels)), structs.encoded(step.args)
                config = *step.grid, step.threads, step.shared_bytes, step.cluster_size
                return words(_LAUNCH, kernel, *config, *_slots(step.operands), len(args), *args)
            case Gemms():
                counts = -1 if step.piece_counts is None else step.piece_counts
                head = words(_GEMMS, step.scratch, step.scratch_bytes, counts, len(step.calls))
                return b"".join([head, *map(_gemm_call, step.calls)])
            case BlasCall():
                head = words(_BLAS_CALL, step.is_double, step.is_pedantic, step.scratch_bytes, len(step.arguments))
                return b"".join([head, *map(_ref, step.arguments), text(step.function.encode())])
            case Fill():
                return words(_FILL, step.offset, step.words) + _ref(step.source or Ref(None))
            case CheckOverflow():
                return words(_CHECK_OVERFLOW, step.offset) + text(str(overflow_error(np.dtype(step.dtype))).encode())
            case Skippable():
                return words(_SKIPPABLE, step.offset, round(1e9 * step.patience), self.block(step.steps))
            case Rebound():
                return words(_ENTER, self.block(step.steps), 1, step.unless_in_place, *_bindings(step.bindings), 0)
            case Repeat():
                advances = {name: Ref(name, offset) for name, offset in step.advances.items()}
                return words(_ENTER, self.block(step.steps), step.count, False, 0, *_bindings(advances))
            case Program():
                return words(_ENTER, self.block(step.steps), 1, False, 0, 0)
        raise TypeError("A step on host arrays has no encoding.")


def _ref(x: Ref) -> bytes:
    return words(SLOTS[x.operand] if x.operand else _NO_SLOT, x.offset)


@cache
def _slots(operands: tuple[str, ...]) -> tuple[int, ...]:
    return len(operands), *(SLOTS[name] for name in operands)


def _bindings(bindings: Mapping[str, Ref]) -> list[int]:
    found = [len(bindings)]
    for name, (operand, offset) in bindings.items():
        constant = bits(offset) if CODES[name] == "d" else offset
        found += (SLOTS[name], SLOTS[operand], offset) if operand else (SLOTS[name], _NO_SLOT, constant)
    return found


def _gemm_call(call: GemmCall) -> bytes:
    """cuBLAS is column-major, so a row-major result is computed as its transpose, with the operands swapped."""
    gemm, is_swapped = call.gemm, not call.gemm.out.transposed
    left, right, rows, columns = (gemm.b, gemm.a, gemm.n, gemm.m) if is_swapped else (gemm.a, gemm.b, gemm.m, gemm.n)

    def operation(x: cublas.Matrix) -> int:
        assert not x.conjugated or x.transposed != gemm.out.transposed
        return OP_C if x.conjugated else OP_T if x.transposed != gemm.out.transposed else OP_N

    matrices = left, right, gemm.out
    fields: list[Any] = [gemm.input_type, gemm.result_type, gemm.compute, operation(left), operation(right)]
    fields += rows, columns, gemm.k, *(x.leading for x in matrices), *(x.batch_stride for x in matrices), gemm.matrices
    fields += is_swapped, call.a, call.b, call.out, call.repeats, call.operand_step, call.out_step, *call.pieces
    return words(*fields, bits(call.weight))
