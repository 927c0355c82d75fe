"""A batch whose matrices are given by arrays of addresses on the device, as a product of their dense copies."""

from dataclasses import dataclass, replace

from ape.arrays import Geometry, ceil_div
from ape.costs import Card
from ape.cuda.lower.arguments import ResultArgs
from ape.cuda.runtime import Arena, Kernel, Program, Ref, Step, in_workspace, rebound
from ape.formats import FLOAT32
from ape.problem import Product

ADDRESS_BYTES = 8

_THREADS, _WORDS_OF_A_THREAD, _MOST_ROWS_OF_BLOCKS = 256, 8, 65535


@dataclass(frozen=True, kw_only=True)
class PointerArgs(ResultArgs):
    row_bytes: int  # in the caller's matrices
    scatters: bool


KERNEL = Kernel.of("copy_by_pointers", PointerArgs)


def _is_by_columns(x: Geometry) -> bool:
    return x.strides[-1] != x.dtype.itemsize


def _copies(x: Geometry, count: int) -> Geometry:
    """Return dense copies of a matrix that has a stride of one element. They keep its order."""
    return Geometry.dense((count, *x.shape), x.dtype, x.device).dense_copy(_is_by_columns(x))


def of_copies(one: Product, count: int) -> Product:
    """Return the product of the copies, given that of one matrix of the batch."""
    out = _copies(one.out, count)
    return replace(one, a=_copies(one.a, count), b=_copies(one.b, count), c=one.c and out, out=out)


def _copy(x: Geometry, count: int, addresses: str, place: Ref, card: Card, scatters: bool = False) -> Step:
    (rows, columns), (row_bytes, _), *_ = x.transposed() if _is_by_columns(x) else x
    words = Geometry.dense((count, rows, columns * x.dtype.itemsize // FLOAT32.itemsize), FLOAT32, x.device)
    args = PointerArgs.of_result(None, words, row_bytes=row_bytes, scatters=scatters)
    across = min(ceil_div(words.size // count, _THREADS * _WORDS_OF_A_THREAD), 32 * card.sms)
    return rebound(
        args.launch(KERNEL, (across, min(count, _MOST_ROWS_OF_BLOCKS)), _THREADS), a=Ref(addresses), out=place
    )


def around(multiply: Program, one: Product, count: int, card: Card) -> Program:
    """Return the program that gathers the matrices, runs `multiply` on them, and scatters the results."""
    arena, matrices = Arena(), {"a": one.a, "b": one.b, "out": one.out}
    arena.take(multiply.workspace)
    places = {name: in_workspace(arena.take(count * x.nbytes)) for name, x in matrices.items()}
    before = [_copy(x, count, name, places[name], card) for name, x in matrices.items() if name != "out" or one.c]
    product = rebound(multiply, **places, c=places["out"] if one.c else Ref(None))
    return Program((*before, product, _copy(one.out, count, "out", places["out"], card, scatters=True)), arena.size)
