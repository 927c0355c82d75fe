"""From the arguments of `conv2d` to a validated `Convolution`."""

from typing import Any, NamedTuple

from ape.algos import Algo
from ape.api import checks
from ape.api.checks.signatures import require
from ape.arrays import Geometry
from ape.errors import ApeValueError
from ape.formats import FLOAT32
from ape.problem import Convolution, Override, Slide

Pair = tuple[int, int]

_MOST_PIXELS = 2**28  # along one axis: the kernels add a few such lengths in 32 bits


class Options(NamedTuple):
    stride: Pair
    padding: Pair | None  # None keeps the size
    dilation: Pair
    groups: int
    outputs: Pair | None = None  # for gradients. `padding` is then the near side's alone, and may be negative


def _pair(value: Any, name: str, least: int) -> Pair:
    values = value if isinstance(value, tuple | list) else (value,)
    if len(values) not in (1, 2):
        raise ApeValueError(f"`{name}` must be one integer or two, not {value!r}.")
    pair = checks.integer(values[0], name), checks.integer(values[-1], name)
    if min(pair) < least or max(pair) > _MOST_PIXELS:
        raise ApeValueError(f"`{name}` must lie between {least} and {_MOST_PIXELS}, and is {value!r}.")
    return pair


def options_of(stride: Any, padding: Any, dilation: Any, groups: Any) -> Options:
    stride, dilation = _pair(stride, "stride", 1), _pair(dilation, "dilation", 1)
    groups = checks.integer(groups, "groups")
    if groups < 1:
        raise ApeValueError(f"`groups` must be at least 1, not {groups}.")
    if not isinstance(padding, str):
        return Options(stride, _pair(padding, "padding", 0), dilation, groups)
    if padding not in ("same", "valid"):
        raise ApeValueError(f"Unknown `padding` {padding!r}. Pass 'same', 'valid', or a number of zeros.")
    if padding == "same" and stride != (1, 1):
        raise ApeValueError(f"`padding` 'same' needs a `stride` of 1, not {stride}.")
    return Options(stride, None if padding == "same" else (0, 0), dilation, groups)


def _check_channels(x: Geometry, weight: Geometry, bias: Geometry | None, groups: int) -> None:
    if len(x.shape) not in (3, 4) or 0 in x.shape[-2:]:
        raise ApeValueError(f"`x` has shape {x.shape}, but must be ([images,] channels, height, width), with pixels.")
    if len(weight.shape) != 4 or 0 in weight.shape[-2:]:
        raise ApeValueError(
            f"`weight` has shape {weight.shape}, but must be (output channels, channels, height, width), with taps."
        )
    if x.shape[-3] != groups * weight.shape[1]:
        raise ApeValueError(
            f"`x` has {x.shape[-3]} channels, but `weight` takes {weight.shape[1]} in each of {groups} `groups`. "
            "For images of shape (images, height, width, channels), pass the view x.transpose(0, 3, 1, 2)."
        )
    if weight.shape[0] % groups:
        raise ApeValueError(f"`weight` has {weight.shape[0]} output channels, which {groups} `groups` cannot share.")
    if bias and bias.shape != weight.shape[:1]:
        raise ApeValueError(f"`bias` has shape {bias.shape}, but `weight` has {weight.shape[0]} output channels.")


def _slide(axis: int, inputs: int, taps: int, options: Options) -> tuple[Slide, int]:
    """Return how the window moves along an axis, and how many outputs that makes."""
    stride, dilation, name = options.stride[axis], options.dilation[axis], ("height", "width")[axis]
    if options.outputs and options.padding:
        slide, outputs = Slide(stride, dilation, options.padding[axis]), options.outputs[axis]
        if (reach := max(inputs, slide.span(outputs, taps), *map(abs, slide))) > _MOST_PIXELS:
            raise ApeValueError(f"The convolution reaches {reach} pixels in {name}, and the most is {_MOST_PIXELS}.")
        return slide, outputs
    window = (taps - 1) * dilation + 1
    zeros = window - 1 if options.padding is None else 2 * options.padding[axis]
    if not window <= inputs + zeros <= _MOST_PIXELS:
        raise ApeValueError(
            f"With its padding `x` has a {name} of {inputs + zeros}. That must be at least {window}, which `weight` "
            f"covers with its dilation, and at most {_MOST_PIXELS}."
        )
    return Slide(stride, dilation, zeros // 2), (inputs + zeros - window) // stride + 1


def _new_result(x: Geometry, shape: tuple[int, ...]) -> Geometry:
    *batch, channel, y, along_x = range(len(shape))
    pixel_strides = [abs(x.strides[axis]) for axis in (y, along_x) if x.shape[axis] > 1]
    is_channels_last = x.shape[channel] > 1 and 0 < abs(x.strides[channel]) < min(pixel_strides, default=0)
    order = (*batch, y, along_x, channel) if is_channels_last else (*batch, channel, y, along_x)
    return Geometry(shape, (1,) * len(shape), FLOAT32, x.device).compact(order, FLOAT32, x.device)


def _by_groups(x: Geometry, groups: int) -> Geometry:
    """From ([image,] channel, y, x) to (group, image, y, x, channel)."""
    (images, channels, *sides), (image, channel, *steps) = (1, *x.shape)[-4:], (0, *x.strides)[-4:]
    share = channels // groups
    return x._replace(shape=(groups, images, *sides, share), strides=(share * channel, image, *steps, channel))


def convolution_for(
    x: Geometry,
    weight: Geometry,
    bias: Geometry | None,
    out: Geometry | None,
    options: Options,
    algo: Algo,
    engine: str | None,
    override: Override | None,
) -> tuple[Convolution, Geometry]:
    """Return the problem, and the geometry of a new result."""
    given, groups = {"x": x, "weight": weight, "bias": bias, "out": out}, options.groups
    for name, array in given.items():
        if array:
            require("conv2d", name, array.dtype, FLOAT32)
    checks.on_one_device(**given)
    _check_channels(x, weight, bias, groups)
    (down, height), (across, width) = (_slide(i, x.shape[i - 2], weight.shape[i - 2], options) for i in (0, 1))
    shape = (*x.shape[:-3], weight.shape[0], height, width)
    checks.fits_in_memory(shape, FLOAT32)
    result = _new_result(x, shape)
    if out:
        checks.has_shape("out", out, shape)
        checks.writable("out", out)
    filters = _by_groups(weight.permuted((1, 0, 2, 3)), groups).permuted((0, 2, 3, 1, 4))
    added = bias and _by_groups(bias._replace(shape=shape, strides=(0, *bias.strides, 0, 0)[-len(shape) :]), groups)
    images, target = _by_groups(x, groups), _by_groups(out or result, groups)
    return Convolution(images, filters, added, target, algo, engine, override, slides=(down, across)), result
