"""The object that `prepare` returns."""

from typing import Any

import numpy as np

from ape.algos import Algo
from ape.arrays import View
from ape.problem import Pieces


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
