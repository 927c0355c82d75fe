"""The gradient of a depthwise weight, from images whose channels come last. It runs in plain FP32."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, NamedTuple

from ape.arrays import Geometry, ceil_div
from ape.costs import Card, Estimate
from ape.costs import device as costs
from ape.cuda.lower import passes
from ape.cuda.lower.arguments import PlanesArgs
from ape.cuda.lower.main_loops import Draft
from ape.cuda.runtime import Arena, Kernel, Program
from ape.formats import FLOAT32
from ape.problem import Convolution, Problem, Product

_TAPS = {3: 2, 5: 1, 7: 1}  # with the blocks that share a multiprocessor
_STEPS = (1, 2)
_WARPS, _LANES, _RUN = 8, 32, 8  # as in the kernel
_MOST_RUNS = 64  # for one thread, whose sum is in FP32
_MOST_PLANES = 65535  # which is a grid's height


class Pictures(NamedTuple):
    height: int
    width: int
    row_bytes: int
    pixel_bytes: int
    image_bytes: int


@dataclass(frozen=True, kw_only=True)
class DepthwiseArgs(PlanesArgs):
    """The result has a matrix for each row of the filter, with a row for each tap and a column for each channel."""

    x: Pictures
    y: Pictures  # the gradient of the layer's result
    images: int
    row_stride: int  # this and the next two are the layer's
    row_dilation: int
    before: Annotated[tuple[int, ...], 2]
    runs_of_a_plane: int


def _kernel(taps: int, step: int) -> Kernel:
    return Kernel.of("sum_by_channels", DepthwiseArgs, TAPS=taps, STEP=step, BLOCKS=_TAPS[taps])


KERNELS = (*(_kernel(taps, step) for taps in _TAPS for step in _STEPS), passes.ADD_PLANES)


def takes(problem: Problem) -> bool:
    if not (isinstance(problem, Convolution) and len(problem.slides) == 2 and problem.k > problem.m):
        return False
    if problem.low_workspace:  # the other kernels need none
        return False
    a, b, along = problem.a, problem.b, problem.slides[1]
    is_plain = not (problem.c or problem.phase_groups or problem.skips_padding)
    is_depthwise = a.shape[1] == problem.n == 1 and a.strides[0] == b.strides[0] == FLOAT32.itemsize
    fits = _runs(problem) <= _MOST_PLANES * _WARPS * _MOST_RUNS
    return is_plain and is_depthwise and fits and along.stride == 1 and along.dilation in _STEPS


def _runs(problem: Convolution) -> int:
    height, width = problem.taps
    return problem.a.shape[-1] * height * ceil_div(width, _RUN)


class _Shares(NamedTuple):
    kernel: Kernel
    blocks: int  # for each plane
    planes: int


def draft(problem: Convolution, card: Card) -> Draft:
    taps, step = next((x for x in _TAPS if x >= max(problem.outputs)), max(_TAPS)), problem.slides[1].dilation
    height, width = (ceil_div(x, taps) for x in problem.outputs)
    blocks, turns = ceil_div(problem.matrices, _LANES) * height * width, ceil_div(_runs(problem), _WARPS)
    at_once = _TAPS[taps] * card.sms
    waves = ceil_div(blocks * ceil_div(turns, _MOST_RUNS), at_once)
    planes = max(min(waves * at_once // blocks, turns, _MOST_PLANES), 2)  # since the kernel writes only planes
    n_bytes = problem.a.nbytes + problem.b.nbytes
    seconds = costs.sum_by_channels(card.rates, waves=waves, turns=ceil_div(turns, planes), taps=taps, n_bytes=n_bytes)
    seconds += costs.add_planes(card.rates, planes, problem.out.size)
    shares = _Shares(_kernel(taps, step), blocks, planes)
    return Draft(Estimate(seconds, launches=2), partial(_program, problem, shares, card))


def _program(problem: Convolution, shares: _Shares, card: Card) -> Program:
    a, b, out, (down, along), arena = problem.a, problem.b, problem.out, problem.slides, Arena()
    by_taps = Geometry((*problem.outputs, problem.matrices), (*out.strides[2:4], out.strides[0]), FLOAT32, out.device)
    result = replace(Product.copying(by_taps, by_taps), c=None)
    room = passes.room_for_planes(result, shares.planes, (result.m, result.n), arena)
    args = DepthwiseArgs.of_result(
        None,
        by_taps,
        x=Pictures(*problem.inputs, *a.strides[2:]),
        y=Pictures(*problem.taps, *b.strides[1:4]),
        images=a.shape[-1],
        row_stride=down.dilation,
        row_dilation=down.stride,
        before=(down.before, along.before),
        runs_of_a_plane=ceil_div(_runs(problem), shares.planes),
        **room,
    )
    summing = args.launch(shares.kernel, (shares.blocks, shares.planes), _WARPS * _LANES)
    return Program((summing, *passes.add_planes(result, room, card)), arena.size)
