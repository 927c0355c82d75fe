"""An operand that is split once, for many products."""

from typing import Any, NamedTuple

import numpy as np

from ape.algos import Algo, NativeRecipe
from ape.arrays import HOST, Geometry, View, view_of
from ape.cuda.lower.product import presplit
from ape.cuda.runtime import device, executor
from ape.dispatch import settings
from ape.dispatch.execute import COPYING, PlannedCall, on_device, out_of_memory
from ape.dispatch.plans import plan_for
from ape.formats import COMPLEX64
from ape.planner.choice import Choice, OnAGpu, choices
from ape.planner.plan import card_of
from ape.problem import Operands, Pieces, Product
from ape.reference import engine as reference

_TYPICAL_ROWS = 4096  # of the products that the split is made for


class Prepared:
    """A right-hand operand, split once by `ape.prepare`. Pass it as `b`. It owns its memory, and never changes."""

    __slots__ = ("_algo", "_contents", "_engine", "_pieces", "_view")

    _view: View  # of a copy of the values, for repairs and for kernels that take them as they are; it owns the pieces
    _algo: Algo
    _engine: str | None
    _pieces: Pieces | None
    _contents: Any  # what the engine made: an address on a GPU

    def __init__(self) -> None:
        raise TypeError("Call ape.prepare to make a Prepared.")

    def __reduce__(self) -> Any:
        raise TypeError("A Prepared holds raw addresses, so it cannot be copied or pickled. Prepare the array again.")

    @property
    def shape(self) -> tuple[int, ...]:
        return self._view.geometry.shape

    @property
    def dtype(self) -> np.dtype:
        return self._view.geometry.dtype

    @property
    def algo(self) -> Algo:
        return self._algo

    def __repr__(self) -> str:
        return f"<ape.Prepared: {self.dtype} {self.shape} for '{self.algo}'>"


def prepared(source: View, algo: Algo, engine: str | None) -> Prepared:
    """Copy a matrix, and split it too if the way that its products would run has a use for that."""
    x, framework, (k, n) = source.geometry, source.framework, source.geometry.shape
    a, out, stored = (
        Geometry.dense(shape, x.dtype, x.device) for shape in ((_TYPICAL_ROWS, k), (_TYPICAL_ROWS, n), (n, k))
    )
    problem = Product(a, stored.transposed(), None, out, algo, engine)
    choice, result = next(choices(problem, card_of(problem))), object.__new__(Prepared)
    result._algo, result._engine = algo, engine
    with on_device(framework, x.device) as (gpu, stream):
        copy = plan_for(Product.copying(x.transposed(), stored), settings.workspace_limit)
        array = PlannedCall(copy, {"c": source}, {"out": stored}, COPYING).execute()
        view = View(array, framework, view_of(array, "b").address, problem.b)
        result._pieces, result._contents, owner = _split(view, problem, choice, stream)
        made = device.Event(stream) if gpu and not gpu.is_capturing(stream) else None
    result._view = view._replace(array=(array, owner), made=made)
    return result


class _Split(NamedTuple):
    pieces: Pieces | None = None
    contents: Any = 0
    owner: object = None  # of the contents' memory on a GPU


def _split(b: View, problem: Product, choice: Choice, stream: int) -> _Split:
    x, recipe, n_bytes = b.geometry, choice.recipe, 0
    is_staged = isinstance(choice, OnAGpu) and x.device == HOST
    if isinstance(recipe, NativeRecipe) or x.dtype == COMPLEX64 or not x.size or is_staged:
        return _Split()
    try:
        if not isinstance(choice, OnAGpu):
            return _Split(Pieces(choice.engine, recipe.split), reference.presplit(x.at(b.address), recipe))
        program, pieces = presplit.program(problem, recipe, choice.card, choice.loops)
        owner, contents = b.framework.scratch(n_bytes := program.workspace, x.device)()
        executor.Executable(program, x.device)(Operands(b=b.address, workspace=contents), stream, None)
    except b.framework.memory_errors as error:
        raise out_of_memory(x.device, x.nbytes, n_bytes) from error
    return _Split(pieces, contents, owner)
