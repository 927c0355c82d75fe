"""The argument structs of the kernels that read a convolution's arrays."""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

from ape.cuda.lower.arguments import FloatArgs, ResultArgs, Strides
from ape.cuda.lower.convolution.gather import Gather, TapAxes, Windows
from ape.cuda.runtime import Kernel


def with_windows(kernel: Kernel) -> Kernel:
    """Return the form of a product's kernel that has a convolution's hooks."""
    if kernel.arguments is not FloatArgs:
        return kernel
    return Kernel(kernel.name, (*kernel.defines, ("HOOKS", "convolution")), ConvolutionArgs)


@dataclass(frozen=True, kw_only=True)
class ConvolutionArgs(FloatArgs):
    windows: Windows  # in place of the strides within a matrix of A or B, and of the row strides of `out`

    def _form_of(self, kernel: Kernel) -> Kernel:
        return with_windows(kernel)


class LaneBlock(NamedTuple):
    """How a block goes across an operand's channels."""

    width: int  # channels that neighbouring threads take side by side
    strip: int  # channels that the whole block takes


class LaneSource(NamedTuple):
    """An operand that is packed by lanes."""

    pixels: Gather  # with a row for each place of each phase, and the channels along k
    rows: int  # that are packed: the channels, with their padding
    phases: int
    lines: int  # in each phase
    totals: int  # workspace offset of [matrix][row]: what the scan has found
    split: LaneBlock
    scan: LaneBlock
    places_per_thread: int  # in the scan


@dataclass(frozen=True, kw_only=True)
class LaneArgs(FloatArgs):
    """The arguments of the kernels that pack by lanes. `lines` is the length of a lane."""

    sources: Annotated[tuple[LaneSource, ...], 2]
    places: int  # in each phase
    positions: Gather  # from a place to its index along k, which stands in its bytes
    axes: TapAxes  # from a window to the places that it lies further on
    first_place: int = 0  # of the chunk


class Source(NamedTuple):
    strides: Strides


@dataclass(frozen=True, kw_only=True)
class DirectArgs(ResultArgs):
    """The arguments of a convolution in plain FP32."""

    a: Source
    b: Source
    k: int
    windows: Windows
    threads_per_entry: int
    is_channels_last: bool
