"""The answers to libape's questions about the calls that come from C. native/src/planner.h describes them."""

import ctypes
import os
import signal
import struct
import traceback
from dataclasses import replace

from ape.algos import AUTOMATIC
from ape.algos.recipes import float_algos
from ape.arrays import Geometry
from ape.costs import Card
from ape.cuda.runtime import Kernel, Program, cublas, device, in_workspace, rebound
from ape.cuda.runtime.device import RawCard
from ape.cuda.runtime.encoding import encode
from ape.cuda.runtime.program import ONE, ZERO, Gemms
from ape.dispatch import gain, settings
from ape.dispatch.blas_keys import ALGOS, DTYPES, KEY, Key, problem_of
from ape.dispatch.gain import Gain
from ape.dispatch.uncompiled import uncompiled
from ape.errors import ApeMemoryError, ApeTypeError, ApeValueError, UnavailableError
from ape.formats import DOUBLES
from ape.native import library
from ape.native.words import text, texts, words
from ape.planner.by_pointers import plan_by_pointers
from ape.planner.level3 import is_too_small
from ape.planner.plan import plan
from ape.problem import Operation, Problem, Product, Routine

FOR_A_PROGRAM, FOR_KERNELS, FOR_CUBLAS = range(3)

_TAKEN, _NO_GAIN, _WRONG_ALGO, _ODD_ARGUMENTS, _NO_MEMORY = range(5)  # the first values of `Reason`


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
