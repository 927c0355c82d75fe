"""What the programs share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

Step = Callable[[], Tensor]  # which returns a result to compare


@dataclass(frozen=True)
class Setting:
    is_tiny: bool  # and on the CPU

    @property
    def device(self) -> Any:
        return torch.device("cpu" if self.is_tiny else "cuda")

    def size(self, full: int, tiny: int) -> int:
        return tiny if self.is_tiny else full

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, device=self.device)

    def labels(self, *shape: int) -> Tensor:
        return torch.randint(1, 500, shape, device=self.device)


def training(model: Any, loss: Callable[[], Tensor]) -> Step:
    """The step returns the gradient of the first matrix of weights, which depends on all the others."""

    def step() -> Tensor:
        model.zero_grad()
        loss().backward()
        return next(x.grad for x in model.parameters() if x.grad is not None and x.ndim > 1)

    model.train()
    return step
