"""A complex product as a real one of m by 2n by 2k.

With real and imaginary parts side by side, A and the result already are real matrices. B is expanded, each value to a
block of four, as in the 1m method of BLIS. Conjugating either operand only changes signs in those blocks.
"""

from dataclasses import replace

from ape.algos import Recipe
from ape.arrays import Geometry, ceil_div
from ape.costs import Card
from ape.costs import device as costs
from ape.cuda.lower import passes
from ape.cuda.lower.arguments import ExpandArgs
from ape.cuda.lower.main_loops import Draft, MainLoops
from ape.cuda.lower.product import floats
from ape.cuda.runtime import Arena, Kernel, Launch, Program, Ref, in_workspace, rebound
from ape.formats import COMPLEX64, FLOAT32
from ape.problem import Problem, Product

_EXPAND = Kernel.of("expand", ExpandArgs)
_THREADS = 256

KERNELS = (_EXPAND, passes.copy_kernel(COMPLEX64))


def _has_parts_in_rows(x: Geometry) -> bool:
    return x.dtype == COMPLEX64 and x.strides[-1] == COMPLEX64.itemsize


def adds_by_itself(problem: Problem) -> bool:
    """Whether the real product can add beta * c, so that no pass has to."""
    has_real_scalars = problem.has_real_beta and not problem.rotates
    return has_real_scalars and all(x and _has_parts_in_rows(x) for x in (problem.c, problem.out))


def _row_major(x: Geometry, rows: int = 1) -> Geometry:
    """A complex copy, with `rows` rows for each of x's. A broadcast batch stays one."""
    *batch, m, n = x.shape
    whole = x._replace(shape=(*batch, rows * m, n), strides=(*x.strides[:-2], 1, 1))
    return whole.compact(tuple(range(len(x.shape))), COMPLEX64, x.device)


def _real(x: Geometry) -> Geometry:
    return Geometry((*x.shape[:-1], 2 * x.shape[-1]), (*x.strides[:-1], FLOAT32.itemsize), FLOAT32, x.device)


def _real_problem(problem: Product) -> Product:
    a, out = (_real(x if _has_parts_in_rows(x) else _row_major(x)) for x in (problem.a, problem.out))
    b = problem.b
    b = _real(_row_major(b.transposed(), 2)).transposed() if b.is_column_major else _real(_row_major(b, 2))
    real = replace(problem, a=a, b=b, c=problem.c and _real(problem.c), out=out, whole_n=2 * problem.whole_n)
    return replace(real, prepared=None, symmetric=False, is_triangle=False, conjugates=(False, False))


def _once(x: Geometry, like: Geometry) -> Geometry:
    """`x` with one matrix along each batch axis that `like` broadcasts."""
    return x._replace(shape=(*like.distinct().shape[:-2], *x.shape[-2:]))


def _expand(card: Card, b: Geometry, conjugates: tuple[bool, bool]) -> tuple[Launch, int]:
    """Return the launch, and the bytes that it fills."""
    source = _once(b.transposed() if b.is_column_major else b, b)
    rows = _row_major(source, 2)
    pairs = rows._replace(shape=source.shape, strides=(*rows.strides[:-2], 2 * rows.strides[-2], rows.strides[-1]))
    args = ExpandArgs.of_result(source, pairs, is_transposed=b.is_column_major, conjugates=conjugates)
    return args.launch(_EXPAND, (min(ceil_div(source.size, 4 * _THREADS), 64 * card.sms), 1), _THREADS), rows.nbytes


def draft(problem: Product, recipe: Recipe, card: Card, loops: MainLoops) -> Draft:
    real = floats.draft(_real_problem(problem), recipe, card, loops)
    expanding = costs.expand(card.rates, problem.b.distinct().nbytes)
    return Draft(real.estimate.after(expanding), lambda: _around(real.program(), problem, card))


def _around(real: Program, problem: Product, card: Card) -> Program:
    """The real product's workspace comes first, and then the copies."""
    (expand, n_bytes), arena = _expand(card, problem.b, problem.conjugates), Arena(real.workspace)
    places = {"b": in_workspace(arena.take(n_bytes))}
    before, after = [rebound(expand, c=Ref("b"), out=places["b"])], []
    if not _has_parts_in_rows(problem.a):
        source = _once(problem.a, problem.a)
        places["a"] = in_workspace(arena.take(_row_major(source).nbytes))
        before.append(passes.copy(card, source, Ref("a"), _row_major(source), places["a"]))
    if not _has_parts_in_rows(problem.out):
        places["out"] = in_workspace(arena.take(problem.out.nbytes))
        after.append(passes.copy(card, _row_major(problem.out), places["out"], problem.out, Ref("out")))
    return Program((*before, rebound(*real.steps, **places), *after), arena.size, real.reader)
