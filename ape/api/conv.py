"""`conv` and `conv2d`: the product of an image's windows and a bank of filters."""

from collections.abc import Sequence
from typing import Any

from ape.algos import Algo
from ape.dispatch import convolutions, fast_path
from ape.dispatch.checks.convolution import options_of


def conv(
    x: Any,
    weight: Any,
    bias: Any = None,
    *,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    transposed: bool = False,
    output_padding: int | Sequence[int] = 0,
    algo: Algo | str = "auto",
    engine: str | None = None,
    out: Any = None,
) -> Any:
    """Return the convolution of float32 signals, images or volumes, by the rules of PyTorch's functions.

    Args:
        x: Of shape (images, channels, *sides), or one image without the first axis. Any strides will do.
        weight: Of shape (output channels, channels / groups, *taps), with one to three spatial axes. If `transposed`,
            of shape (channels, output channels / groups, *taps).
        bias: One value for each output channel.
        stride, dilation: An integer, or one for each spatial axis.
        padding: The zeros on each side, given like `stride`; or "valid" for none, or "same" to keep the size with a
            stride of 1. If `transposed`, the entries that are dropped from each side of the result.
        groups: How many equal parts the channels are cut into, each convolved by itself.
        transposed: Whether each pixel adds a filter to the result, as in `torch.nn.functional.conv_transpose2d`.
        output_padding: If `transposed`, how many entries the far side of each axis gains. It must be less than the
            stride or the dilation.
        algo, engine, out: As for `gemm_fp32`.

    Returns:
        `out`, or a new array of `x`'s kind on its device. It is channels-last in memory if `x` is.
    """
    options = options_of(stride, padding, dilation, groups, transposed, output_padding), 0, algo, engine
    return fast_path.run(convolutions.planned, (x, weight, bias, out), options)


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
    """Return `conv` of images, which have a height and a width. Any other number of spatial axes is an error."""
    options = options_of(stride, padding, dilation, groups), 2, algo, engine
    return fast_path.run(convolutions.planned, (x, weight, bias, out), options)
