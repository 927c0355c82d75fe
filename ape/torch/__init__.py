"""ape's FP32 products as differentiable PyTorch operations.

The names in `__all__` are the public interface. Every submodule is private, and so is the operator behind them.
"""

from ape.torch.functions import linear, matmul
from ape.torch.routing import precision

__all__ = ["linear", "matmul", "precision"]
