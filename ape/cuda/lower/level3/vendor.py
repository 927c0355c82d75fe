"""cuBLAS's own routine, on matrices of any strides. For a row-major result, cuBLAS computes the transpose."""

from collections.abc import Sequence
from functools import partial

from ape.costs import Card, Estimate
from ape.costs import level3 as costs
from ape.cuda.lower import passes
from ape.cuda.lower.main_loops import Draft
from ape.cuda.lower.places import ORDERS, Place
from ape.cuda.runtime import Arena, Program, Ref, Step, cublas, rebound
from ape.cuda.runtime.cublas import OP_C, OP_N, OP_T
from ape.cuda.runtime.program import ZERO, BlasCall
from ape.formats import DOUBLES
from ape.problem import RankUpdate, Routine, SymmetricProduct, Triangular

_LETTERS = {"f": "S", "d": "D", "F": "C", "D": "Z"}
_ALPHA, _BETA = Ref("alpha"), Ref("beta")

_Words = tuple[int | Ref, ...]


class _Call:
    """Collects the copies that a call needs. cuBLAS's flags are 0 for the left side and for the lower triangle."""

    def __init__(self, problem: Routine, card: Card, scratch_bytes: int, order: bool) -> None:
        self.problem, self.card, self.arena, self.before = problem, card, Arena(scratch_bytes), list[Step]()
        self.order, self.out = order, Place.of(problem.out, "out", problem.dtype, self.arena, [order], order)
        self.sides = problem.out.shape if self.order else problem.out.shape[::-1]
        self.result = self.out.address, self.out.matrix.leading

    def operand(self, name: str, orders: Sequence[bool]) -> tuple[bool, _Words]:
        """Return whether an input is column-major where cuBLAS finds it, and its address and leading dimension."""
        x = getattr(self.problem, name)
        place = Place.of(x, name, x.dtype, self.arena, orders, orders[0])
        if place.address != Ref(name):
            self.before.append(passes.copy(self.card, x, Ref(name), place.geometry, place.address))
        return place.matrix.transposed, (place.address, place.matrix.leading)

    def start_from(self, name: str) -> None:
        x, out = getattr(self.problem, name), self.out
        clearing = rebound(passes.scaled_copy(self.card, None, out.geometry), c=ZERO, out=out.address)
        self.before.append(passes.copy(self.card, x, Ref(name), out.geometry, out.address) if x else clearing)


def _symmetric(problem: SymmetricProduct, call: _Call) -> tuple[str, _Words]:
    """In the other order a Hermitian matrix is its own conjugate."""
    order, a = call.operand("a", [call.order != problem.is_conjugated] if problem.is_hermitian else ORDERS)
    _, b = call.operand("b", [call.order])
    if problem.c:
        call.start_from("c")
    words = not call.order, not order, *call.sides, _ALPHA, *a, *b, _BETA, *call.result
    return "hemm_v2" if problem.is_hermitian else "symm_v2", words


def _update(problem: RankUpdate, call: _Call) -> tuple[str, _Words]:
    first, second = "ab" if call.order else "ba"
    order, a = call.operand(first, [problem.conjugates[call.order]] if problem.is_hermitian else ORDERS)
    b = () if problem.is_b_a else call.operand(second, [order])[1]
    call.start_from("c")
    operation = OP_N if order else OP_C if problem.is_hermitian else OP_T
    words = problem.is_lower != call.order, operation, *problem.a.shape, _ALPHA, *a, *b, _BETA, *call.result
    ending = "k_v2" if problem.is_b_a else "2k_v2" if problem.is_doubled else "kx"
    return f"{'her' if problem.is_hermitian else 'syr'}{ending}", words


def _triangular(problem: Triangular, call: _Call) -> tuple[str, _Words]:
    order, a = call.operand("a", [not call.order] if problem.is_conjugated else ORDERS)
    operation = OP_N if order == call.order else OP_C if problem.is_conjugated else OP_T
    words = not call.order, problem.is_lower != order, operation, problem.has_unit_diagonal, *call.sides, _ALPHA, *a
    if not problem.solves:
        return "trmm_v2", (*words, *call.operand("b", [call.order])[1], *call.result)
    call.start_from("b")
    return "trsm_v2", (*words, *call.result)


def draft(problem: Routine, card: Card, limit: int) -> Draft:
    return Draft(Estimate(costs.by_cublas(card.rates, problem), gemms=1), partial(_program, problem, card, limit))


def _program(problem: Routine, card: Card, limit: int) -> Program:
    """The result takes the order that needs the least copying, since it decides that of a conjugated matrix."""
    scratch_bytes = cublas.scratch_bytes(limit < cublas.LOW_WORKSPACE)
    if scratch_bytes > limit:
        scratch_bytes = 0  # cuBLAS then uses its own
    orders = ORDERS[::-1] if problem.out.shape[1] == 1 else ORDERS  # in a tie, one column stays one for cuBLAS
    order = Place.of(problem.out, "out", problem.dtype, Arena(), orders, orders[0]).matrix.transposed
    program = _in_order(problem, card, scratch_bytes, order)
    if program.workspace == scratch_bytes:  # nothing is copied
        return program
    return min(program, _in_order(problem, card, scratch_bytes, not order), key=lambda x: x.workspace)


def _in_order(problem: Routine, card: Card, scratch_bytes: int, order: bool) -> Program:
    call = _Call(problem, card, scratch_bytes, order)
    match problem:
        case SymmetricProduct():
            name, words = _symmetric(problem, call)
        case RankUpdate():
            name, words = _update(problem, call)
        case Triangular():
            name, words = _triangular(problem, call)
    is_double, out = problem.dtype in DOUBLES, call.out
    arguments = tuple(x if isinstance(x, Ref) else Ref(None, int(x)) for x in words)
    function = f"cublas{_LETTERS[problem.dtype.char]}{name}_64"
    steps = [*call.before, BlasCall(function, arguments, is_double, cublas.may_round(is_double), scratch_bytes)]
    if out.address != Ref("out"):
        steps.append(passes.copy(card, out.geometry, out.address, problem.out, Ref("out")))
    return Program(tuple(steps), call.arena.size)
