"""What PyTorch's flags, and NVIDIA's override of them, allow in place of FP32."""

from ape.arrays.of_torch import private
from ape.cuda import FORCED_TF32


def allows_tf32(operation: str, is_cuda: bool) -> bool:
    """Whether PyTorch's own "matmul", "conv" or "rnn" may be less accurate than FP32."""
    if is_cuda and FORCED_TF32 is not None:
        return FORCED_TF32
    return private.fp32_precision("cuda" if is_cuda else "mkldnn", operation) in ("tf32", "bf16")
