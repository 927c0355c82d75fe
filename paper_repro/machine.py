"""Where a run takes place, and how it measures."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ape.measure.timing import BUDGET, Step, sustained_seconds
from benchmarks.saved import folder_name


@dataclass(frozen=True)
class Machine:
    on_gpu: bool
    is_small: bool

    @classmethod
    def present(cls, small: bool) -> "Machine":
        """The first GPU with TF32 off, or else the CPU, where every size is small."""
        torch.backends.cuda.matmul.fp32_precision = torch.backends.cudnn.conv.fp32_precision = "ieee"
        return cls(torch.cuda.is_available(), small or not torch.cuda.is_available())

    @property
    def name(self) -> str:
        return torch.cuda.get_device_name() if self.on_gpu else "CPU"

    @property
    def folder_name(self) -> str:
        return folder_name(self.name) + "-small" * (self.on_gpu and self.is_small)

    @property
    def engine(self) -> str | None:
        """On a CPU `auto` emulates only under a named engine."""
        return None if self.on_gpu else "numpy"

    def sizes(self, first: int, last: int) -> list[int]:
        """Powers of two: all of them, or in a small run the first two."""
        return [first << i for i in range(2 if self.is_small else (last // first).bit_length())]

    def random(self, distribution: str, *shape: int) -> Tensor:
        draw = {"U(0,1)": torch.rand, "N(0,1)": torch.randn}[distribution]
        return draw(shape, device="cuda" if self.on_gpu else "cpu")

    def seconds(self, step: Step, budget: float = BUDGET) -> float | None:
        """The mean of back-to-back calls by the wall clock, over about `budget` seconds. None without a GPU."""
        if not self.on_gpu:
            return None
        result: Any = None

        def call() -> None:
            nonlocal result
            result = step()

        def wait() -> None:
            if hasattr(result, "block_until_ready"):  # JAX launches from a thread of its own
                result.block_until_ready()
            torch.cuda.synchronize()

        return sustained_seconds(call, wait, budget, fewest=2)
