"""The vendor's own GEMM on operands of any stride, or plain sums where that is slower or breaks the contract."""

from functools import partial
from itertools import compress

from ape.algos import AUTOMATIC, AnyRecipe
from ape.costs import Card, Estimate
from ape.costs import device as costs
from ape.cuda.lower import passes
from ape.cuda.lower.main_loops import Draft, MainLoops
from ape.cuda.lower.places import ORDERS, Place, as_blas_matrix
from ape.cuda.lower.product import dots
from ape.cuda.runtime import Arena, Program, Ref, Step, cublas, rebound
from ape.cuda.runtime.program import ONE, ZERO, GemmCall, Gemms
from ape.formats import BFLOAT16, DOUBLES, FLOAT16, FLOAT32, FLOAT64
from ape.problem import Product

_FORMATS = {FLOAT16: "fp16", BFLOAT16: "bf16"}


def _conjugated_copies(problem: Product, of_result: bool) -> list[int]:
    """Return the bytes of each operand that cuBLAS cannot conjugate, for a result in this order."""
    conjugated = compress((problem.a, problem.b), problem.conjugates)
    return [x.nbytes for x in conjugated if not as_blas_matrix(x, problem.dtype, not of_result)]


def _order_of_result(problem: Product) -> bool:
    """Whether cuBLAS takes `out` as column-major. Where it has the choice, that spares the most copying."""
    orders = [order for order in ORDERS if as_blas_matrix(problem.out, problem.dtype, order)]
    return min(orders, key=lambda order: sum(_conjugated_copies(problem, order)), default=False)


def _finishes_apart(problem: Product) -> bool:
    """Whether a pass of ours follows cuBLAS's plain sums, for an epilogue or for `alpha`.

    Some of cuBLAS's kernels multiply an operand by `alpha` first, and a small one then underflows.
    """
    guards_alpha = problem.attenuates and problem.algo in AUTOMATIC and problem.dtype not in DOUBLES
    return guards_alpha or problem.epilogue is not None


def draft(problem: Product, recipe: AnyRecipe, card: Card, loops: MainLoops) -> Draft:
    if dots.takes(problem, card):
        return dots.draft(problem, card)
    return dots.if_quicker(problem, card) or Draft(_estimate(problem, card), partial(_program, problem, card))


def _program(problem: Product, card: Card) -> Program:
    """Return the GEMM, on two operands of one type, to that type or FP32. Any epilogue follows, on FP32 sums."""
    inputs = problem.a.dtype if problem.a.dtype == problem.b.dtype and problem.dtype != FLOAT64 else problem.dtype
    is_apart = _finishes_apart(problem)
    sums = FLOAT32 if is_apart and not problem.is_complex else problem.dtype
    arena = Arena(scratch_bytes := cublas.scratch_bytes(problem.low_workspace))
    order, conjugates = _order_of_result(problem), dict(zip("ab", problem.conjugates, strict=True))
    a, b = (
        Place.of_conjugate(x, name, inputs, arena, order)
        if conjugates[name]
        else Place.of(x, name, inputs, arena, ORDERS)
        for name, x in (("a", problem.a), ("b", problem.b))
    )
    out = Place.of(problem.out, "out", sums, arena, [] if is_apart else [order], order and any(problem.conjugates))
    name = _FORMATS.get(inputs, inputs.name)
    types = cublas.types_for(f"{name} to {name}" if sums.itemsize == 2 else name)
    gemm = cublas.Gemm(*types, problem.m, problem.n, problem.k, a.matrix, b.matrix, out.matrix, problem.matrices)
    multiply = Gemms((GemmCall(gemm),), 0, scratch_bytes)

    moved = {name: x for name, x in (("a", a), ("b", b), ("out", out)) if x.address != Ref(name)}
    copied = {name: x for name, x in moved.items() if name != "out"}
    if problem.c and not is_apart:
        copied["c"] = out
    steps: list[Step] = [
        passes.copy(card, getattr(problem, name), Ref(name), x.geometry, x.address, ONE, conjugates.get(name, False))
        for name, x in copied.items()
    ]
    bindings = {name: x.address for name, x in moved.items()} | ({"alpha": ONE, "beta": ZERO} if is_apart else {})
    steps.append(rebound(multiply, **bindings) if bindings else multiply)
    if is_apart and not problem.is_complex:
        steps.append(passes.apply_epilogue(card, problem, out.address.offset))
    elif "out" in moved:
        scale = Ref("alpha") if is_apart else ONE
        steps.append(passes.copy(card, out.geometry, out.address, problem.out, Ref("out"), scale))
    return Program(tuple(steps), arena.size)


def _estimate(problem: Product, card: Card) -> Estimate:
    """Return the time with the passes over memory: casts and conjugates before cuBLAS, and the epilogue after it."""
    a, b = problem.a, problem.b
    is_narrow = a.dtype == b.dtype and a.dtype.itemsize == 2
    casts = [x.size for x in (a, b) if x.dtype.itemsize == 2 and not is_narrow]
    finished = [problem.out.size] if _finishes_apart(problem) else []
    gemm = costs.dgemm if problem.dtype in DOUBLES else costs.hgemm if is_narrow else costs.sgemm
    conjugated = _conjugated_copies(problem, _order_of_result(problem)) if any(problem.conjugates) else []
    copied = [n_bytes // FLOAT32.itemsize for n_bytes in conjugated]
    seconds = gemm(card.rates, problem) + costs.passes(card.rates, casts, copied + finished)
    return Estimate(seconds, len(casts + copied + finished), gemms=1)
