"""ape's FP32 products, convolutions and attention as differentiable PyTorch operations.

The names in `__all__` are the public interface. Every submodule is private, and so are the operators behind them.
"""

from ape.torch.attention import scaled_dot_product_attention
from ape.torch.functions import conv2d, linear, matmul
from ape.torch.routing import precision

__all__ = ["conv2d", "linear", "matmul", "precision", "scaled_dot_product_attention"]
