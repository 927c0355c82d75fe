"""The geometry of a convolution, from its shapes alone. `torch.compile` can trace it, so a length may be a symbol."""

from collections.abc import Sequence
from typing import NamedTuple

from ape.errors import ApeValueError

SIDES = {1: ("length",), 2: ("height", "width"), 3: ("depth", "height", "width")}


class ConvOptions(NamedTuple):
    """A convolution's options. Each sequence has one value for each spatial axis."""

    stride: Sequence[int]
    padding: Sequence[int] | None  # on each side. None keeps the size.
    dilation: Sequence[int]
    groups: int
    transposed: bool
    output_padding: Sequence[int]


def named_padding(padding: str, stride: Sequence[int], transposed: bool) -> tuple[int] | None:
    if padding not in ("same", "valid"):
        raise ApeValueError(f"Unknown `padding` '{padding}'. Pass 'same', 'valid', or a number of zeros.")
    if padding == "same" and transposed:
        raise ApeValueError("A transposed convolution takes no `padding` 'same'. Pass the number of entries to drop.")
    if padding == "same" and any(x != 1 for x in stride):
        raise ApeValueError(
            f"`padding` 'same' needs a `stride` of 1, not {tuple(stride) if stride[1:] else stride[0]}."
        )
    return None if padding == "same" else (0,)


def geometry(
    name: str, x: Sequence[int], weight: Sequence[int], bias: Sequence[int] | None, options: ConvOptions
) -> tuple[tuple[int, ...], list[int]]:
    """Check the shapes of the images, which are called `name`, and of the others.

    Return the result's shape, and the padding on the near side of each spatial axis.
    """
    axes, size, before = len(weight) - 2, [], []
    channels = _channels(name, x[-1 - axes], weight, bias, options)
    for axis in range(axes):
        inputs, stride, dilation = x[axis - axes], options.stride[axis], options.dilation[axis]
        window, side = (weight[2 + axis] - 1) * dilation + 1, SIDES[axes][axis] if axes in SIDES else "size"
        zeros = window - 1 if options.padding is None else 2 * options.padding[axis]
        before.append(zeros // 2)
        if options.transposed:
            if not 0 <= (extra := options.output_padding[axis]) < max(stride, dilation):
                raise ApeValueError(
                    f"`output_padding` is {extra} in {side}, and must be less than `stride` or `dilation`."
                )
            if (whole := (inputs - 1) * stride + window + extra) <= zeros:
                raise ApeValueError(f"`padding` drops {zeros} entries in {side}, and the result has only {whole}.")
            size.append(whole - zeros)
        elif inputs + zeros < window:
            raise ApeValueError(
                f"With its padding `{name}` has a {side} of {inputs + zeros}. That must be at least {window}, which "
                "`weight` covers with its dilation."
            )
        else:
            size.append((inputs + zeros - window) // stride + 1)
    return (*x[: -1 - axes], channels, *size), before


def _channels(name: str, given: int, weight: Sequence[int], bias: Sequence[int] | None, options: ConvOptions) -> int:
    groups = options.groups
    taken, made = (weight[0], groups * weight[1]) if options.transposed else (groups * weight[1], weight[0])
    if given != taken:
        how = f"{taken}, along its first axis" if options.transposed else f"{weight[1]} in each of {groups} `groups`"
        raise ApeValueError(
            f"`{name}` has {given} channels, but `weight` takes {how}. If the channels come last, pass a view with "
            "that axis moved before the spatial ones."
        )
    if weight[0] % groups != 0:
        kind = "input" if options.transposed else "output"
        raise ApeValueError(f"`weight` has {weight[0]} {kind} channels, which {groups} `groups` cannot share.")
    if bias is not None and (len(bias) != 1 or bias[0] != made):
        raise ApeValueError(f"`bias` has shape {tuple(bias)}, but `weight` has {made} output channels.")
    return made
