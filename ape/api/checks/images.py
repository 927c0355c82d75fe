"""From the arguments of `conv2d` to a validated `Convolution`."""

from typing import Any, NamedTuple

from ape.algos import Algo
from ape.api import checks
from ape.api.checks.signatures import require
from ape.arrays import Geometry
from ape.errors import ApeValueError
from ape.formats import FLOAT32
from ape.problem import Convolution, Override, Slide
from ape.problem.gradients import input_gradient, weight_gradient

Pair = tuple[int, int]

_MOST_PIXELS = 2**28  # along one axis: the kernels add a few such lengths in 32 bits
_SIDES = ("height", "width")


class Options(NamedTuple):
    stride: Pair
    padding: Pair | None  # None keeps the size
    dilation: Pair
    groups: int


class Pass(NamedTuple):
    """Making one of a convolution's x, weight and y from the other two, which `OPERANDS` names."""

    makes: str
    size: Pair  # the result's height and width
    stride: Pair
    padding: Pair  # on the near side. The three arrays' sizes imply the other.
    dilation: Pair
    groups: int
    channels_last: bool  # whether the result is

    def shape(self, first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...]:
        """Of the result, from those of the operands."""
        if self.makes == "weight":
            return second[1], first[1] // self.groups, *self.size
        return first[0], second[0] if self.makes == "y" else second[1] * self.groups, *self.size


OPERANDS = {"y": ("x", "weight"), "x": ("y", "weight"), "weight": ("x", "y")}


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
    stride, dilation, name = options.stride[axis], options.dilation[axis], _SIDES[axis]
    window = (taps - 1) * dilation + 1
    zeros = window - 1 if options.padding is None else 2 * options.padding[axis]
    if not window <= inputs + zeros <= _MOST_PIXELS:
        raise ApeValueError(
            f"With its padding `x` has a {name} of {inputs + zeros}. That must be at least {window}, which `weight` "
            f"covers with its dilation, and at most {_MOST_PIXELS}."
        )
    return Slide(stride, dilation, zeros // 2), (inputs + zeros - window) // stride + 1


def _is_channels_last(x: Geometry) -> bool:
    pixel_strides = [abs(x.strides[axis]) for axis in (-2, -1) if x.shape[axis] > 1]
    return x.shape[-3] > 1 and 0 < abs(x.strides[-3]) < min(pixel_strides, default=0)


def _new_result(shape: tuple[int, ...], device: int, is_channels_last: bool) -> Geometry:
    checks.fits_in_memory(shape, FLOAT32)
    *batch, channel, y, along_x = range(len(shape))
    order = (*batch, y, along_x, channel) if is_channels_last else (*batch, channel, y, along_x)
    return Geometry(shape, (1,) * len(shape), FLOAT32, device).compact(order, FLOAT32, device)


def _check_arrays(**given: Geometry | None) -> None:
    for name, array in given.items():
        if array:
            require("conv2d", name, array.dtype, FLOAT32)
    checks.on_one_device(**given)


def _by_groups(x: Geometry, groups: int) -> Geometry:
    """From ([image,] channel, y, x) to (group, image, y, x, channel)."""
    (images, channels, *sides), (image, channel, *steps) = (1, *x.shape)[-4:], (0, *x.strides)[-4:]
    share = channels // groups
    return x._replace(shape=(groups, images, *sides, share), strides=(share * channel, image, *steps, channel))


def _grouped(
    x: Geometry, weight: Geometry, bias: Geometry | None, y: Geometry, groups: int
) -> tuple[Geometry, Geometry, Geometry | None, Geometry]:
    """With the axes that `Convolution` has."""
    filters = _by_groups(weight.permuted((1, 0, 2, 3)), groups).permuted((0, 2, 3, 1, 4))
    added = bias and bias._replace(shape=y.shape, strides=(0, *bias.strides, 0, 0)[-len(y.shape) :])
    return _by_groups(x, groups), filters, added and _by_groups(added, groups), _by_groups(y, groups)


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
    _check_arrays(x=x, weight=weight, bias=bias, out=out)
    _check_channels(x, weight, bias, options.groups)
    (down, height), (across, width) = (_slide(i, x.shape[i - 2], weight.shape[i - 2], options) for i in (0, 1))
    shape = (*x.shape[:-3], weight.shape[0], height, width)
    result = _new_result(shape, x.device, _is_channels_last(x))
    if out:
        checks.has_shape("out", out, shape)
        checks.writable("out", out)
    arrays = _grouped(x, weight, bias, out or result, options.groups)
    return Convolution(*arrays, algo, engine, override, slides=(down, across)), result


def pass_for(
    first: Geometry, second: Geometry, bias: Geometry | None, how: Pass, algo: Algo, override: Override | None
) -> tuple[Convolution, Geometry]:
    """The same for a framework's convolution or gradient, whose shapes the framework has checked."""
    given = dict(zip(OPERANDS[how.makes], (first, second), strict=True))
    _check_arrays(**given, bias=bias)
    given[how.makes] = result = _new_result(how.shape(first.shape, second.shape), first.device, how.channels_last)
    x, weight, y = given["x"], given["weight"], given["y"]
    down, across = slides = tuple(map(Slide, how.stride, how.dilation, how.padding))
    for axis, (name, slide) in enumerate(zip(_SIDES, slides, strict=True), 2):
        if (reach := max(x.shape[axis], slide.span(y.shape[axis], weight.shape[axis]), *slide)) > _MOST_PIXELS:
            raise ApeValueError(f"The convolution reaches {reach} pixels in {name}, and the most is {_MOST_PIXELS}.")
    forward = Convolution(*_grouped(x, weight, bias, y, how.groups), algo, None, override, slides=(down, across))
    if how.makes == "y":
        return forward, result
    return (input_gradient if how.makes == "x" else weight_gradient)(forward), result
