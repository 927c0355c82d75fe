"""Where a measurement's arrays live, and which engines run here."""

import platform
from dataclasses import dataclass
from typing import Any

import numpy as np

from ape.algos import Algo, recipe_for
from ape.arrays import HOST, Geometry
from ape.cuda import INSTALL_HINT, device
from ape.errors import UnavailableError
from ape.planner import ENGINES
from ape.problem import Problem

_ORDINAL = 0


@dataclass(frozen=True)
class Place:
    name: str
    xp: Any  # numpy or cupy
    peer: str  # what `xp.matmul` is

    @property
    def is_gpu(self) -> bool:
        return self.xp is not np


CPU = Place(f"{platform.machine()} CPU", np, "NumPy")


def gpu() -> Place:
    """The first GPU, or an `UnavailableError` that says why it cannot be measured."""
    if reason := device.refusal(_ORDINAL):
        raise UnavailableError(reason)
    try:
        import cupy
    except ImportError as error:
        raise UnavailableError(f"measuring a GPU needs CuPy, which cannot be imported: {INSTALL_HINT}") from error
    return Place(device.card(_ORDINAL).name, cupy, "SGEMM")


def best_place() -> tuple[Place, str | None]:
    """The GPU, or else the CPU and the reason."""
    try:
        return gpu(), None
    except UnavailableError as error:
        return CPU, str(error)


def engine_refusal(engine: str) -> str | None:
    """Return why this engine cannot run an ordinary product here, or None."""
    matrix = Geometry.dense((1024, 1024), np.dtype(np.float32), HOST if engine == "numpy" else _ORDINAL)
    problem = Problem(matrix, matrix, None, matrix, Algo.AUTO, engine)
    return ENGINES[engine].refusal(problem, recipe_for(problem.algo, problem.dtype))
