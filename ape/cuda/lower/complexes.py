"""A complex product as a real one of m by 2n by 2k.

With real and imaginary parts side by side, A and the result already are real matrices. B is expanded, each value to a
block of four, as in the 1m method of BLIS.
"""

from collections.abc import Callable
from dataclasses import replace

from ape.arrays import Geometry
from ape.costs.cards import Card
from ape.cuda.lower import passes
from ape.cuda.lower.layout import Arena, Layout, ceil_div
from ape.cuda.runtime.compiler import Kernel
from ape.cuda.runtime.device import Gpu
from ape.cuda.runtime.program import Launch, Launches, Step, Steps
from ape.formats import COMPLEX64, FLOAT32
from ape.problem import Operands, Problem

_EXPAND = Kernel.of("expand")
_THREADS = 256

KERNELS = (_EXPAND, passes.copy_kernel(COMPLEX64))


def _has_parts_in_rows(x: Geometry) -> bool:
    return x.dtype == COMPLEX64 and x.strides[-1] == COMPLEX64.itemsize


def _row_major(x: Geometry, rows: int = 1) -> Geometry:
    """A complex copy, with `rows` rows for each of x's. A broadcast batch stays one."""
    *batch, m, n = x.shape
    whole = x._replace(shape=(*batch, rows * m, n), strides=(*x.strides[:-2], 1, 1))
    return whole.compact(tuple(range(len(x.shape))), COMPLEX64, x.device)


def _real(x: Geometry) -> Geometry:
    return Geometry((*x.shape[:-1], 2 * x.shape[-1]), (*x.strides[:-1], FLOAT32.itemsize), FLOAT32, x.device)


def real_problem(problem: Problem) -> Problem:
    a, out = (_real(x if _has_parts_in_rows(x) else _row_major(x)) for x in (problem.a, problem.out))
    b = problem.b
    b = _real(_row_major(b.transposed(), 2)).transposed() if b.is_column_major else _real(_row_major(b, 2))
    return replace(problem, a=a, b=b, out=out, whole_n=2 * problem.whole_n, prepared=None)


def seconds(problem: Problem, card: Card) -> float:
    """Of the expansion."""
    return 3e-6 + 3 * problem.b.distinct().nbytes / (2.5e12 * card.rates.memory)


def _once(x: Geometry, like: Geometry) -> Geometry:
    """`x` with one matrix along each batch axis that `like` broadcasts."""
    return x._replace(shape=(*like.distinct().shape[:-2], *x.shape[-2:]))


def _expand(gpu: Gpu, b: Geometry) -> tuple[Launches, int]:
    """Return the launch, and the bytes that it fills."""
    swapped = b.is_column_major
    source = _once(b.transposed() if swapped else b, b)
    rows = _row_major(source, 2)
    pairs = rows._replace(shape=source.shape, strides=(*rows.strides[:-2], 2 * rows.strides[-2], rows.strides[-1]))
    layout = Layout.of_result(source, pairs)._replace(swapped=swapped)
    blocks = min(ceil_div(source.size, 4 * _THREADS), 64 * gpu.card.sms)
    return Launches(gpu, Launch(_EXPAND, layout, (blocks, 1), _THREADS)), rows.nbytes


def program(gpu: Gpu, problem: Problem, multiply: Callable[[Operands], None], workspace: int) -> Steps:
    """Wrap the program of `real_problem`, whose workspace comes first."""
    arena = Arena()
    arena.take(workspace)
    expand, n_bytes = _expand(gpu, problem.b)
    places = {"b": arena.take(n_bytes)}

    def copy_in(name: str, launch: Launches) -> Step:
        return lambda x: launch(x._replace(c=getattr(x, name), out=x.workspace + places[name], beta=1))

    steps = [copy_in("b", expand)]
    if not _has_parts_in_rows(problem.a):
        source = _once(problem.a, problem.a)
        places["a"] = arena.take(_row_major(source).nbytes)
        steps.append(copy_in("a", passes.copy(gpu, source, _row_major(source))))
    steps.append(lambda x: multiply(x._replace(**{name: x.workspace + at for name, at in places.items()})))  # type: ignore[arg-type]
    if not _has_parts_in_rows(problem.out):
        places["out"] = arena.take(problem.out.nbytes)
        copy_out = passes.copy(gpu, _row_major(problem.out), problem.out)
        steps.append(lambda x: copy_out(x._replace(c=x.workspace + places["out"], beta=1)))
    return Steps(steps, arena.size)
