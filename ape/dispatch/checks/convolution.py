"""The checks that turn the arguments of `conv` into a validated problem."""

import math
from typing import Any, NamedTuple

from ape.algos import Algo
from ape.arrays import Geometry
from ape.dispatch import checks
from ape.dispatch.checks.signatures import require
from ape.dispatch.checks.windows import SIDES, ConvOptions, geometry, named_padding
from ape.errors import ApeValueError
from ape.formats import FLOAT32
from ape.problem import Convolution, Override, Shape, Slide, Sliding
from ape.problem.gradients import input_gradient, weight_gradient

_MOST_PIXELS = 2**28  # along one axis: the kernels add a few such lengths in 32 bits
_MOST_ROWS = 2**26  # of a volume, whose depth and height share those bits
_COUNTS = {1: "one integer", 2: "one integer or two", 3: "one integer or three"}


class ConvPass(NamedTuple):
    """Making one of a convolution's x, weight and y from the other two, which `OPERANDS` names.

    A transposed layer is a plain one whose x and y have changed places.
    """

    role: str  # of the result: "y" in the forward pass, and "x" or "weight" in a gradient
    size: Shape  # of the result's spatial axes
    stride: Shape
    padding: Shape  # on the near side. The three arrays' sizes imply the other.
    dilation: Shape
    groups: int
    channels_last: bool  # whether the result's channels come last in memory

    def shape(self, first: Shape, second: Shape) -> Shape:
        """Return the result's shape, from those of the operands."""
        if self.role == "weight":
            return second[1], first[1] // self.groups, *self.size
        return first[0], second[0] if self.role == "y" else second[1] * self.groups, *self.size


OPERANDS = {"y": ("x", "weight"), "x": ("y", "weight"), "weight": ("x", "y")}


def _lengths(value: object, name: str, least: int) -> Shape:
    if type(value) is int and least <= value <= _MOST_PIXELS:
        return (value,)
    values = tuple(checks.integer(x, name) for x in (value if isinstance(value, tuple | list) else (value,)))
    if not all(least <= x <= _MOST_PIXELS for x in values):
        raise ApeValueError(f"`{name}` must lie between {least} and {_MOST_PIXELS}, and is {value!r}.")
    return values


def options_of(
    stride: Any, padding: Any, dilation: Any, groups: Any, transposed: Any = False, output_padding: Any = 0
) -> ConvOptions:
    """Check the options. Until `_for_each_axis` has seen them, one value may stand for all axes."""
    stride, dilation = _lengths(stride, "stride", 1), _lengths(dilation, "dilation", 1)
    groups, transposed = checks.integer(groups, "groups"), checks.flag(transposed, "transposed")
    output_padding = _lengths(output_padding, "output_padding", 0)
    if groups < 1:
        raise ApeValueError(f"`groups` must be at least 1, not {groups}.")
    if any(output_padding) and not transposed:
        raise ApeValueError("`output_padding` is for a transposed convolution. Pass transposed=True, or leave it out.")
    zeros = named_padding(padding, stride, transposed) if isinstance(padding, str) else _lengths(padding, "padding", 0)
    return ConvOptions(stride, zeros, dilation, groups, transposed, output_padding)


def _for_each_axis(options: ConvOptions, axes: int) -> ConvOptions:
    spread: dict[str, Any] = {}
    for name in ("stride", "padding", "dilation", "output_padding"):
        if (values := getattr(options, name)) is not None:
            if len(values) not in (1, axes):
                raise ApeValueError(
                    f"`{name}` must be {_COUNTS[axes]}, for the {', '.join(SIDES[axes])}, not {values}."
                )
            spread[name] = values * (axes // len(values))
    return options._replace(**spread)


def _spatial_axes(x: Geometry, weight: Geometry, options: ConvOptions, fixed: int) -> int:
    axes = fixed or len(weight.shape) - 2
    sides = ", ".join(SIDES.get(axes, ("one to three spatial axes",)))
    if axes in SIDES and (len(x.shape) - axes not in (1, 2) or 0 in x.shape[-axes:]):
        like = "" if fixed else f" `weight` has shape {weight.shape}."
        raise ApeValueError(f"`x` has shape {x.shape}, but must be ([images,] channels, {sides}), with pixels.{like}")
    if axes not in SIDES or len(weight.shape) != axes + 2 or 0 in weight.shape[2:]:
        channels = "channels, output channels" if options.transposed else "output channels, channels"
        raise ApeValueError(f"`weight` has shape {weight.shape}, but must be ({channels}, {sides}), with taps.")
    return axes


def _is_channels_last(x: Geometry, axes: int) -> bool:
    pixel_strides = [abs(x.strides[axis]) for axis in range(-axes, 0) if x.shape[axis] > 1]
    return x.shape[-1 - axes] > 1 and 0 < abs(x.strides[-1 - axes]) < min(pixel_strides, default=0)


def _new_result(shape: Shape, axes: int, device: int, is_channels_last: bool) -> Geometry:
    checks.fits_in_memory(shape, FLOAT32)
    order = list(range(len(shape)))
    if is_channels_last:
        order.append(order.pop(-1 - axes))
    return Geometry(shape, (1,) * len(shape), FLOAT32, device).compact(tuple(order), FLOAT32, device)


def _check_arrays(function: str, **given: Geometry | None) -> None:
    for name, array in given.items():
        if array:
            require(function, name, array.dtype, FLOAT32)
    checks.on_one_device(**given)


def _check_reach(problem: Convolution) -> None:
    axes = zip(problem.slides, problem.inputs, problem.outputs, problem.taps, strict=True)
    reaches = [max(inputs, slide.span(outputs, taps), *slide) for slide, inputs, outputs, taps in axes]
    for name, reach in zip(SIDES[len(reaches)], reaches, strict=True):
        if reach > _MOST_PIXELS:
            raise ApeValueError(f"The convolution reaches {reach} pixels in {name}, and the most is {_MOST_PIXELS}.")
    if len(reaches) == 3 and math.prod(reaches[:2]) > _MOST_ROWS:
        raise ApeValueError(
            f"The convolution reaches {reaches[0]} pixels in depth and {reaches[1]} in height, and their product may "
            f"be at most {_MOST_ROWS}. Make the longest axis the last."
        )


def _by_groups(x: Geometry, axes: int, groups: int) -> Geometry:
    """Return ([image,] channel, *pixel) viewed as (group, image, *pixel, channel)."""
    (images, channels, *sides), (image, channel, *steps) = (1, *x.shape)[-2 - axes :], (0, *x.strides)[-2 - axes :]
    share = channels // groups
    return x._replace(shape=(groups, images, *sides, share), strides=(share * channel, image, *steps, channel))


def _problem(
    role: str,
    arrays: dict[str, Geometry],
    bias: Geometry | None,
    slides: tuple[Slide, ...],
    groups: int,
    choices: tuple[Algo, str | None, Override | None],
) -> Sliding:
    """Return the pass that makes the array of this role. The `choices` are the algo, the engine and the override."""
    axes, result = len(slides), arrays[role]
    pixels = range(2, 2 + axes)
    filters = _by_groups(arrays["weight"].permuted((1, 0, *pixels)), axes, groups).permuted((0, *pixels, 1, 2 + axes))
    added = bias and bias._replace(shape=result.shape, strides=(0, *bias.strides, *[0] * axes)[-len(result.shape) :])
    x, y = (_by_groups(arrays[name], axes, groups) for name in ("x", "y"))
    forward = Convolution(x, filters, added and _by_groups(added, axes, groups), y, *choices, slides=slides)
    _check_reach(forward)
    return forward if role == "y" else input_gradient(forward) if role == "x" else weight_gradient(forward)


def convolution_for(
    x: Geometry,
    weight: Geometry,
    bias: Geometry | None,
    out: Geometry | None,
    options: ConvOptions,
    fixed_axes: int,
    algo: Algo,
    engine: str | None,
    override: Override | None,
) -> tuple[Sliding, Geometry]:
    """Return the problem, and the geometry of a new result. With `fixed_axes` of 0, the weight says how many."""
    _check_arrays("conv2d" if fixed_axes else "conv", x=x, weight=weight, bias=bias, out=out)
    options = _for_each_axis(options, axes := _spatial_axes(x, weight, options, fixed_axes))
    shape, before = geometry("x", x.shape, weight.shape, bias and bias.shape, options)
    slides = tuple(map(Slide, options.stride, options.dilation, before))
    result = _new_result(shape, axes, x.device, _is_channels_last(x, axes))
    if out:
        checks.has_shape("out", out, shape)
        checks.writable("out", out)
    takes, role = ("y", "x") if options.transposed else ("x", "y")
    arrays = {takes: x, "weight": weight, role: out or result}
    return _problem(role, arrays, bias, slides, options.groups, (algo, engine, override)), result


def pass_for(
    first: Geometry, second: Geometry, bias: Geometry | None, how: ConvPass, algo: Algo, override: Override | None
) -> tuple[Sliding, Geometry]:
    """Return the problem and the result's geometry for one pass of a framework, which has checked the shapes."""
    given = dict(zip(OPERANDS[how.role], (first, second), strict=True))
    _check_arrays("conv", **given, bias=bias)
    result = _new_result(how.shape(first.shape, second.shape), len(how.size), first.device, how.channels_last)
    slides = tuple(map(Slide, how.stride, how.dilation, how.padding))
    return _problem(how.role, {**given, how.role: result}, bias, slides, how.groups, (algo, None, override)), result
