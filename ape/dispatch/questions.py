"""The answers to libape's questions about the calls that come from C. native/src/planner.h describes them."""

import ctypes
import os
import signal
import struct
import traceback
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ape.algos import AUTOMATIC, Algo
from ape.algos.recipes import float_algos
from ape.arrays import Geometry
from ape.costs import Card
from ape.cuda.runtime import Kernel, Program, cublas, device, in_workspace, rebound
from ape.cuda.runtime.cublas import OP_C, OP_N
from ape.cuda.runtime.device import RawCard
from ape.cuda.runtime.encoding import encode
from ape.cuda.runtime.program import ONE, ZERO, Gemms
from ape.dispatch import gain, settings
from ape.dispatch.checks import level3
from ape.dispatch.checks.products import Request, problem_for
from ape.dispatch.checks.signatures import GEMM_INT16, MATMUL
from ape.dispatch.gain import Gain
from ape.dispatch.plans import for_calls
from ape.dispatch.uncompiled import uncompiled
from ape.epilogue import Epilogue
from ape.errors import ApeMemoryError, ApeTypeError, ApeValueError, UnavailableError
from ape.formats import COMPLEX64, COMPLEX128, DOUBLES, FLOAT32, FLOAT64, INT16, INT32
from ape.native import library
from ape.native.words import text, texts, words
from ape.planner.by_pointers import plan_by_pointers
from ape.planner.level3 import is_too_small
from ape.planner.plan import plan
from ape.problem import Operation, Problem, Product, Routine

FOR_A_PROGRAM, FOR_KERNELS, FOR_CUBLAS = range(3)

DTYPES = {0: FLOAT32, 1: FLOAT64, 4: COMPLEX64, 5: COMPLEX128, 20: INT16}  # by cudaDataType
_NAMES = "auto", "auto_strict", "native", "fp32f", "fp32b", "fp32t", "int16", "fp64r", "fp16x2", "tf32"
ALGOS = dict(enumerate(map(Algo, _NAMES), 1))

_TAKEN, _NO_GAIN, _WRONG_ALGO, _ODD_ARGUMENTS, _NO_MEMORY = range(5)  # the first values of `Reason`
_BIAS, _ACTIVATIONS = 4, {0: None, 2: "relu", 32: "gelu_tanh"}  # in a cublasLtEpilogue_t

_ANY_GPU = 0  # the card's description says all that matters


class Key(NamedTuple):
    """A call with BLAS's arguments. A scalar stands for all that would be planned alike."""

    type: int
    transa: int
    transb: int
    m: int
    n: int
    k: int
    lda: int
    ldb: int
    ldc: int
    stride_a: int
    stride_b: int
    stride_c: int
    batch: int
    algo: int
    is_captured: int
    limit: int
    alpha: float
    alpha_imaginary: float
    beta: float
    addend_leading: int
    addend_stride: int
    epilogue: int
    bias_stride: int
    is_offered: int  # by the interposer
    is_by_pointers: int
    is_3m: int
    routine: int = 0
    side: int = 0
    uplo: int = 0
    diag: int = 0


KEY = struct.Struct("=" + "".join("d" if hint is float else "q" for hint in Key.__annotations__.values()))


def answer(question: bytes) -> bytes:
    """Return a status, and then what was asked for or else a message."""
    try:
        return words(0) + _answered(question)
    except Exception as error:
        if _is_a_signals(error):
            raise
        return failure(error)


def _is_a_signals(error: Exception) -> bool:
    """Return whether one of the program's signal handlers raised this error, as one for a time limit does."""
    handlers = [getattr(signal.getsignal(x), "__code__", None) for x in signal.valid_signals()]
    return any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))


def failure(error: Exception) -> bytes:
    error = ApeValueError(error) if isinstance(error, ApeTypeError) else error
    status = next((status for status, kind in library.ERRORS.items() if isinstance(error, kind)), None)
    message = str(error) if status else f"The planner failed with {error!r}."
    return words(status or library.PLANNER_FAILED) + text(os.fsencode(message))


def _answered(question: bytes) -> bytes:
    (kind,) = struct.unpack_from("q", question)
    if kind == FOR_CUBLAS:
        return text(os.fsencode(cublas.path()))
    card, rest = RawCard.from_buffer_copy(question, 8).card(), question[8 + ctypes.sizeof(RawCard) :]
    try:
        device.require_supported(card)
    except UnavailableError as error:
        raise UnavailableError(f"No engine can run this product: {error}.") from None
    if kind == FOR_KERNELS:
        return device.images([*map(Kernel.described, texts(rest))], card)
    key = Key._make(KEY.unpack(rest))
    return _on_an_offer(key, card) if key.is_offered else encode(program_for(key, card))


def _on_an_offer(key: Key, card: Card) -> bytes:
    """Return the verdict on a call of cuBLAS, and its program, which is empty if the call is left."""

    def verdict(reason: int, found: Gain = Gain(), entries: int = 0, program: Program | None = None) -> bytes:  # noqa: B008
        nanoseconds = (round(1e9 * x) for x in (found.ours, found.theirs, max(found.saves, 0)))
        return words(reason, *nanoseconds, entries) + encode(program or Program(()))

    if ALGOS[key.algo] not in float_algos(DTYPES[key.type] in DOUBLES):
        return verdict(_WRONG_ALGO)
    needs_room = DTYPES[key.type] in DOUBLES and not key.is_captured  # a graph would keep its workspace
    limit = settings.routed_limit(card.memory if needs_room else 0)
    try:
        problem = problem_of(key._replace(batch=1) if key.is_by_pointers else key)
        if isinstance(problem, Routine) and problem.algo in AUTOMATIC and is_too_small(problem, card):
            return verdict(_NO_GAIN)
        if isinstance(problem, Product) and key.is_by_pointers:
            chosen = plan_by_pointers(problem, key.batch, limit, card)
        else:
            chosen = plan(problem, limit, card)
    except (ApeTypeError, ApeValueError):
        return verdict(_ODD_ARGUMENTS)
    except ApeMemoryError:
        return verdict(_NO_MEMORY)
    found = gain.of_planned_product(chosen, card, "interposed", [], 3 / 4 if key.is_3m else 1)
    if problem.algo in AUTOMATIC and found.saves <= 0:
        return verdict(_NO_GAIN, found)
    return verdict(_TAKEN, found, chosen.entries, chosen.program)


def problem_of(key: Key) -> Product | Routine:
    problem = _routine_of(key) if key.routine else _product_of(key)
    return problem if key.is_captured else for_calls(problem)


def _routine_of(key: Key) -> Routine:
    dtype, name = DTYPES[key.type], level3.ROUTINES[key.routine]
    form = level3.Form(name, bool(key.side), not key.uplo, key.transa, bool(key.diag))

    def matrix(shape: tuple[int, int], leading: int) -> Geometry:
        """The stride of an axis that holds at most one element may be any number."""
        return Geometry(
            shape, (dtype.itemsize, dtype.itemsize * (leading if shape[1] > 1 else max(shape))), dtype, _ANY_GPU
        )

    of_a, of_b = (key.k, key.k), (key.m, key.n)
    if form.is_an_update:
        of_a = of_b = (key.k, key.n) if key.transa else (key.n, key.k)
    a, b, out = matrix(of_a, key.lda), matrix(of_b, key.ldb), matrix((key.m, key.n), key.ldc)
    c, scalars = None if form.is_triangular else out, (key.alpha, bool(key.beta), bool(key.alpha_imaginary))
    return level3.routine_for(level3.Request(form, a, b, c, out, *scalars, ALGOS[key.algo], None, settings.override))[0]


def _product_of(key: Key) -> Product:
    """Return the row-major product that a column-major one is: C.T = op(B).T @ op(A).T."""
    dtype = DTYPES[key.type]
    result = INT32 if dtype == INT16 else dtype

    def matrices(rows: int, columns: int, leading: int, stride: int, operation: int, dtype: np.dtype) -> Geometry:
        steps = (stride, leading, 1) if operation == OP_N else (stride, 1, leading)
        lengths, first = (key.batch, rows, columns), key.batch == 1
        # The stride of an axis that holds at most one element may be any number.
        strides = (
            dtype.itemsize * (x if x == 1 or n > 1 else max(lengths[1:])) for x, n in zip(steps, lengths, strict=True)
        )
        return Geometry(lengths[first:], tuple(strides)[first:], dtype, _ANY_GPU)

    k = key.k if key.alpha else 0
    a = matrices(key.n, k, key.ldb, key.stride_b, key.transb, dtype)
    b = matrices(k, key.m, key.lda, key.stride_a, key.transa, dtype)
    out = matrices(key.n, key.m, key.ldc, key.stride_c, OP_N, result)
    if out.repeats_elements():
        raise ApeValueError(f"`strideC` is {key.stride_c}, so the matrices of `C` overlap.")
    bias = matrices(key.n, key.m, 0, key.bias_stride, OP_N, result) if key.epilogue & _BIAS else None
    request = Request(
        GEMM_INT16 if dtype == INT16 else MATMUL,
        a,
        b,
        matrices(key.n, key.m, key.addend_leading, key.addend_stride, OP_N, result) if key.beta else None,
        out,
        trans_a=False,
        trans_b=False,
        alpha_bound=key.alpha,
        beta_bound=key.beta,
        rotates=bool(key.alpha_imaginary),
        algo=ALGOS[key.algo],
        engine=None,
        out_dtype=None,
        batch_invariant=False,
        epilogue=Epilogue(bias, None, _ACTIVATIONS[key.epilogue & ~_BIAS], False) if key.epilogue else None,
        prepared=None,
        override=settings.override,
        conjugates=(key.transb == OP_C, key.transa == OP_C),
    )
    return problem_for(request)[0]


def program_for(key: Key, card: Card) -> Program:
    problem, limit = problem_of(key), min(settings.workspace_limit, key.limit or settings.workspace_limit)
    if isinstance(problem, Product) and problem.exact_bits:
        return _checked_first(problem, limit, card, bool(key.is_captured))
    program = _planned(problem, limit, card)
    match program.steps:
        case (Gemms() as lone,) if not key.is_captured:  # cuBLAS's own workspace takes no time to allocate
            return Program((replace(lone, scratch_bytes=0),))
    return program


def _planned(problem: Operation, limit: int, card: Card) -> Program:
    program = plan(problem, limit, card).program
    assert program  # the library asks for no empty result
    return program


def _checked_first(problem: Problem, limit: int, card: Card, is_captured: bool) -> Program:
    """Return a program that writes to a temporary, and copies that to `out` only if no entry has overflowed."""
    if is_captured:
        raise ApeValueError(
            "An entry might not fit int32, and this `algo` waits for the GPU to find out, so it cannot be captured in "
            "a CUDA graph. Set APE_ALGO_INT16, which wraps."
        )
    dense = Geometry.dense(problem.out.shape, problem.dtype, problem.device)
    first, copy = (_planned(x, limit, card) for x in (replace(problem, out=dense), Product.copying(dense, problem.out)))
    temporary = in_workspace(max(first.workspace, copy.workspace))
    copying = rebound(copy, c=temporary, alpha=ZERO, beta=ONE, integer_alpha=ZERO, integer_beta=ONE)
    return Program((rebound(first, out=temporary), copying), temporary.offset + dense.nbytes)


library.set_planner(uncompiled(answer))
