"""The SOAP optimiser: Adam in the eigenvectors of Shampoo's preconditioner.

It follows Vyas et al., "SOAP: Improving and Stabilizing Shampoo using Adam" (2024), with no weight decay.
"""

import torch
from torch import Tensor, nn

PERIOD = 10  # steps between refreshes of the eigenvectors
_RATE, _BETA, _EPSILON = 3e-3, 0.95, 1e-8  # one beta serves all the running means


class Soap(nn.Module):  # type: ignore[misc]
    """The state for one matrix of weights. It is a module so that it can be copied and cast with the model."""

    def __init__(self, gradient: Tensor) -> None:
        """Start from the eigenvectors of a first gradient, the largest first."""
        super().__init__()
        self.steps = 0
        self.momentum, self.variance = (nn.Buffer(torch.zeros_like(gradient)) for _ in range(2))
        self.left, self.right = (nn.Buffer((1 - _BETA) * x @ x.T) for x in (gradient, gradient.T))
        self.q_left, self.q_right = (nn.Buffer(torch.linalg.eigh(x)[1].flip(1)) for x in (self.left, self.right))

    def update(self, weight: Tensor, gradient: Tensor) -> None:
        """Take one step in place. After each period, a step of power iteration refreshes the eigenvectors."""
        if self.steps and self.steps % PERIOD == 0:
            self.q_left = torch.linalg.qr(self.left @ self.q_left).Q
            self.q_right = torch.linalg.qr(self.right @ self.q_right).Q
        self.steps += 1
        correction = 1 - _BETA**self.steps
        self.momentum.lerp_(gradient, 1 - _BETA)
        self.variance.lerp_((self.q_left.T @ gradient @ self.q_right).square(), 1 - _BETA)
        rotated = self.q_left.T @ self.momentum @ self.q_right / ((self.variance / correction).sqrt() + _EPSILON)
        weight.sub_(self.q_left @ rotated @ self.q_right.T, alpha=_RATE / correction)
        self.left.lerp_(gradient @ gradient.T, 1 - _BETA)
        self.right.lerp_(gradient.T @ gradient, 1 - _BETA)
