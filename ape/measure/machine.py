"""Where a measurement's arrays live, and which engines run here."""

import contextlib
import platform
from dataclasses import dataclass
from typing import Any

import numpy as np

from ape.arrays import HOST
from ape.cuda import INSTALL_HINT
from ape.cuda.runtime import cublas, device
from ape.errors import UnavailableError
from ape.measure.dtypes import FP32, Types
from ape.planner.choice import GPU_ENGINES


@dataclass(frozen=True)
class Place:
    name: str
    xp: Any  # numpy or cupy
    peer: str  # what `xp.matmul` is, in FP32
    ordinal: int = HOST

    @property
    def is_gpu(self) -> bool:
        return self.xp is not np

    def peer_for(self, types: Types) -> str:
        return "CuPy" if self.is_gpu and types != FP32 else self.peer

    def current(self) -> contextlib.AbstractContextManager[object]:
        """A context in which new arrays, events and launches belong here."""
        return self.xp.cuda.Device(self.ordinal) if self.is_gpu else contextlib.nullcontext()

    def wait(self) -> None:
        if self.is_gpu:
            self.xp.cuda.get_current_stream().synchronize()


CPU = Place(f"{platform.machine()} CPU", np, "NumPy")


def gpu(ordinal: int = 0) -> Place:
    """Return a GPU, or raise an `UnavailableError` that says why it cannot be measured."""
    if reason := _absence(ordinal) or device.refusal(ordinal):
        raise UnavailableError(reason)
    try:
        import cupy
    except ImportError as error:
        raise UnavailableError(f"measuring a GPU needs CuPy, which cannot be imported: {INSTALL_HINT}") from error
    return Place(device.card(ordinal).name, cupy, "SGEMM", ordinal)


def _absence(ordinal: int) -> str | None:
    if ordinal and not device.refusal(0) and ordinal >= (count := device.gpu_count()):
        return f"there is no GPU {ordinal}: the last is {count - 1}"
    return None


def best_place() -> tuple[Place, str | None]:
    """Return the first GPU, or else the CPU and the reason that no GPU can be measured."""
    try:
        return gpu(), None
    except UnavailableError as error:
        return CPU, str(error)


def engine_refusal(engine: str, ordinal: int = 0) -> str | None:
    """Return why this engine cannot run an ordinary product here, or None."""
    if not (loops := GPU_ENGINES.get(engine)):
        return None
    if reason := _absence(ordinal) or device.refusal(ordinal) or loops.refusal(device.card(ordinal)):
        return reason
    return cublas.refusal() if loops.calls_cublas else None
