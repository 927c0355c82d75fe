"""Where a measurement against PyTorch runs, at what size, and with which switches."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

import ape
from ape.measure.machine import CPU, Place, best_place
from ape.measure.timing import sustained_seconds


@dataclass(frozen=True)
class Setting:
    """The place of a run and its size, and random tensors there."""

    place: Place
    is_small_on_gpu: bool = False

    @property
    def is_small(self) -> bool:
        return self.is_small_on_gpu or not self.place.is_gpu

    @property
    def device(self) -> torch.device:
        return torch.device("cuda" if self.place.is_gpu else "cpu")

    @property
    def engine(self) -> str | None:
        """The engine to name, since on a CPU `auto` emulates only under a named one."""
        return None if self.place.is_gpu else "numpy"

    def algo(self, dtype: torch.dtype = torch.float32) -> str:
        """The algo to enable, since on a CPU `auto` takes nothing."""
        return "auto" if self.place.is_gpu else "fp64r" if dtype.to_real() == torch.float64 else "fp32f"

    def wait(self) -> None:
        (torch.cuda if self.place.is_gpu else torch.cpu).synchronize()

    def seconds(self, step: Callable[[], object], budget: float, fewest: int = 2) -> float:
        """Time a step that is called back to back, for `budget` seconds unless the run is small."""
        return sustained_seconds(step, self.wait, 0 if self.is_small else budget, fewest)

    def size(self, full: int, small: int) -> int:
        return small if self.is_small else full

    def normal(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.randn(shape, dtype=dtype, device=self.device)

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, device=self.device)

    def labels(self, *shape: int) -> Tensor:
        return torch.randint(1, 500, shape, device=self.device)


def _allow_tf32(is_allowed: bool) -> None:
    """Set the older flags for TF32, which libraries still read."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = is_allowed


@contextlib.contextmanager
def tf32() -> Iterator[None]:
    in_convolutions = torch.backends.cudnn.allow_tf32
    _allow_tf32(True)
    try:
        yield
    finally:
        _allow_tf32(False)
        torch.backends.cudnn.allow_tf32 = in_convolutions


@contextlib.contextmanager
def enabled(algo: str) -> Iterator[None]:
    ape.enable(algo)
    try:
        yield
    finally:
        ape.disable()


def place_to_measure(tiny: bool) -> Place:
    """Turn TF32 off and cuDNN's autotuner on, and say where the run is. It takes a GPU, unless it is `tiny`."""
    place, reason = (CPU, None) if tiny else best_place()
    if reason or not (tiny or torch.cuda.is_available()):
        sys.exit(f"This benchmark needs a GPU: {reason or 'PyTorch was built without CUDA'}.")
    _allow_tf32(False)
    torch.backends.cudnn.benchmark = True
    print(f"ape {ape.__version__} on the {place.name}, against PyTorch {torch.__version__} with TF32 off")
    return place
