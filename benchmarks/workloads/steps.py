"""The step of a program, which is what gets timed."""

from collections.abc import Callable

from torch import Tensor, nn

Step = Callable[[], Tensor]  # which returns a result to compare


def training(model: nn.Module, loss: Callable[[], Tensor]) -> Step:
    """The step returns the gradient of the first matrix of weights, which depends on all the others."""

    def step() -> Tensor:
        model.zero_grad()
        loss().backward()
        return next(x.grad for x in model.parameters() if x.grad is not None and x.ndim > 1)

    model.train()
    return step
