"""ape's FP32 products, convolutions and attention as differentiable PyTorch operations.

The names in `__all__` are the public interface. Every submodule is private, and so are the operators behind them.

functions, layers, attention, checks   the public functions, and the checks of their arguments
product, convolution                   the operators
bilinear, sharding                     their derivatives, and their rules for DTensors
blocks, tracing, checkpoints           `precision`, and how it reaches compiled graphs and recomputed checkpoints
"""

import torch

from ape.torch import sharding
from ape.torch.attention import scaled_dot_product_attention
from ape.torch.blocks import precision
from ape.torch.functions import linear, matmul
from ape.torch.layers import conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d

__all__ = [
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "linear",
    "matmul",
    "precision",
    "scaled_dot_product_attention",
]

if torch.distributed.is_available():
    sharding.register()
