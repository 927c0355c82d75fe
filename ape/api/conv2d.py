"""`conv2d`: the product of an image's windows and a bank of filters."""

from typing import Any

from ape.algos import Algo
from ape.api import shortcut
from ape.api.checks.images import options_of
from ape.api.request import planned_convolution


def conv2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: int | tuple[int, int] = 1,
    padding: int | tuple[int, int] | str = 0,
    dilation: int | tuple[int, int] = 1,
    groups: int = 1,
    algo: Algo | str = "auto",
    engine: str | None = None,
    out: Any = None,
) -> Any:
    """Return the convolution of float32 images, by the rules of `torch.nn.functional.conv2d`.

    Args:
        x: Of shape (images, channels, height, width), or one image without the first axis. Any strides will do.
        weight: Of shape (output channels, channels / groups, height, width).
        bias: One value for each output channel.
        stride, dilation: An integer, or one for the height and one for the width.
        padding: The same, for the zeros on each side; or "valid" for none, or "same" to keep the size.
        groups: How many equal parts the channels are cut into, each convolved by itself.
        algo, engine, out: As for `gemm_fp32`.

    Returns:
        `out`, or a new array of `x`'s kind on its device. It is channels-last in memory if `x` is.
    """
    options = options_of(stride, padding, dilation, groups), algo, engine
    return shortcut.run(planned_convolution, (x, weight, bias, out, None, None), options)
