"""Packing a convolution with few windows and long filters, as a weight's gradient is, with no copy for each window.

This module speaks in terms of the layer whose weight that is. Each channel of the layer's images, and of its result's
gradient, is one packed row with one scale, and k runs over the places of the layer's grid. A tap then shifts k, but the
main loop can skip only whole lines. So the places are dealt into one lane for each value of a line: value v of line q
is place v * length + q. A shift of one place is then one line, and the images need only a few more lines.

A long k is packed and multiplied in chunks, which reuse one workspace.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from ape.algos import Recipe, Scheme, certificate
from ape.arrays import ceil_div, round_up
from ape.costs import Card, Estimate
from ape.costs import device as costs
from ape.cuda.lower import packing
from ape.cuda.lower.arguments import LINE_BYTES, Operand, Strides
from ape.cuda.lower.convolution import gather
from ape.cuda.lower.convolution.arguments import ConvolutionArgs, LaneArgs, LaneBlock, LaneSource
from ape.cuda.lower.convolution.gather import Digit, Gather, Segments, Taps, Walk
from ape.cuda.lower.convolution.grids import Grid
from ape.cuda.lower.convolution.unfolding import Unfolding, as_matrices
from ape.cuda.lower.main_loops import Draft, FloatLoop, MainLoops
from ape.cuda.lower.product import float_kernels
from ape.cuda.runtime import Arena, Fill, Kernel, Launch, Program, Step
from ape.problem import Convolution
from ape.problem.gradients import weight_gradient

_THREADS = 256
_QUADS = _THREADS // 4  # four threads share a line of a row
_MOST_CHANNELS = 64  # that a block takes at a time
_LEAST_SEGMENT, _ROUND_SEGMENT = 8, 32  # rows: the period of the swizzle, and what makes a copy worth its instruction
_SCANNED_CHANNELS = 16  # by each thread
_TOTALS_WORDS = 3
_CHUNK_BYTES, _SMALL_CHUNK_BYTES, _MOST_CHUNKS = 512 << 20, 8 << 20, 1024
_MOST_PLACES = 2**30


class Chunking(NamedTuple):
    """How a grid is cut into chunks, and each chunk into lanes."""

    lanes: int
    length: int  # of a lane, in places; and so of a chunk, in lines
    chunks: int
    halo: int  # lines that the images need beyond those


def _padded(channels: int) -> int:
    return round_up(channels, min(max(1 << (channels - 1).bit_length(), _LEAST_SEGMENT), _ROUND_SEGMENT))


def _chunking(problem: Convolution, grid: Grid, scheme: Scheme, line_unit: int) -> Chunking:
    lanes, halo = LINE_BYTES // scheme.itemsize, grid.reach(problem.outputs)
    lines = ceil_div(grid.places, lanes)
    rows = (
        math.prod(grid.phases) * _padded(problem.a.shape[1]) * scheme.counts[0]
        + round_up(problem.n, packing.MAX_STRIP) * scheme.counts[1]
    )
    room = _SMALL_CHUNK_BYTES if problem.low_workspace else _CHUNK_BYTES
    chunks = min(ceil_div(problem.matrices * rows * lines * LINE_BYTES, room), lines // (halo + 1), _MOST_CHUNKS)
    length = round_up(ceil_div(lines, max(chunks, 1)), line_unit)
    return Chunking(lanes, length, ceil_div(lines, length), halo)


def _with_small_planes(problem: Convolution) -> Convolution:
    """Put a volume's depth and height in the better order: the halo is a few whole planes in every lane."""
    if len(problem.slides) < gather.AXES or problem.inputs[0] >= problem.inputs[1]:
        return problem
    (z, y, x), swapped = problem.slides, (0, 1, 3, 2, 4, 5)
    a, b = problem.a.permuted(swapped), problem.b.permuted((0, 2, 1, 3, 4, 5))
    return replace(problem.mapped(lambda array: array.permuted(swapped)), a=a, b=b, slides=(y, z, x))


@dataclass(frozen=True)
class ByLanes(Unfolding):
    """A convolution by lanes. Its `product` is one chunk."""

    grid: Grid
    dealt: Chunking

    form = "lanes"

    def values(self) -> int:
        dealt, channels = self.dealt, _padded(self.source.a.shape[1])
        return math.prod(self.grid.phases) * (dealt.length + dealt.halo) * dealt.lanes * channels

    def gathering(self, card: Card) -> float:
        source, out = self.source, self.source.out
        scattered = out.size if abs(out.strides[1]) > out.dtype.itemsize else 0
        return costs.around_lanes(card.rates, scanned_bytes=source.a.nbytes + source.b.nbytes, scattered=scattered)


def by_lanes(problem: Convolution, scheme: Scheme, line_unit: int) -> ByLanes | None:
    """Return the unfolding for a main loop that takes `line_unit` lines at a time, or None if lanes cannot serve."""
    if problem.phase_groups or scheme.blend:
        return None
    problem = _with_small_planes(problem)
    grid, channels = Grid.of(weight_gradient(problem)), _padded(problem.a.shape[1])
    dealt, m = _chunking(problem, grid, scheme, line_unit), math.prod(problem.outputs) * channels
    if max(math.prod(grid.phases) * (grid.places + dealt.halo), problem.matrices * m) > _MOST_PLACES:
        return None
    windows = gather.of_convolution(problem, problem.outputs, channels)
    return ByLanes(as_matrices(problem, windows, m, dealt.length * dealt.lanes), problem, windows, grid, dealt)


def kernels(scheme: Scheme) -> list[Kernel]:
    """Return the kernels that scan, split and join."""
    split = float_kernels.split_defines(scheme)
    return [
        Kernel.of("scan_lanes", LaneArgs),
        Kernel.of("pack_lanes", LaneArgs, FLOOR=scheme.exponents.floor, PIECES=len(scheme.pieces), **split),
        Kernel.of("join_lanes", LaneArgs, LOSS_WEIGHT=certificate.loss_weight(scheme), **split),
    ]


def _source(
    pixels: Gather, rows: int, phases: int, lines: int, totals: int, matrices: int, places: int, card: Card
) -> tuple[LaneSource, int, int]:
    """Return an operand, and how many blocks scan it and split it.

    Neighbouring threads read neighbours in memory, and a block takes as much as leaves work for all.
    """
    is_channels_last = pixels.length > 1 and abs(pixels.k[-1].bytes) < abs(pixels.rows[-1].bytes)

    width = min(max(1 << ((pixels.length - 1) // _SCANNED_CHANNELS).bit_length(), 8), 32) if is_channels_last else 1
    scan = LaneBlock(width, width * _SCANNED_CHANNELS)
    strips, turns = matrices * ceil_div(pixels.length, scan.strip), ceil_div(places * width, _THREADS)
    per_thread = min(round_up(ceil_div(strips * turns, 6 * card.sms), 1 if phases > 1 else 2), turns)

    width = 8 if is_channels_last else 1
    bands = phases * ceil_div(lines, _QUADS // width)
    split = LaneBlock(width, min(max(round_up(rows * bands // (16 * card.sms), 8), 8 * width), _MOST_CHANNELS, rows))

    source = LaneSource(pixels, rows, phases, lines, totals, split, scan, per_thread)
    return source, strips * ceil_div(turns, per_thread), matrices * bands * ceil_div(rows, split.strip)


def _positions(problem: Convolution, grid: Grid) -> Gather:
    """Return the gather that leads from a place to its index along the k of whole windows, in place of its bytes."""
    *taps, images = (Walk(count, axis=axis) for axis, count in enumerate(problem.b.shape[1:-1]))
    steps, step = {}, 1
    for walk in reversed(gather.along_k(problem, taps, images)):
        steps[walk.axis], step = step, step * walk.count
    *along, across = (steps[axis] for axis in range(len(steps)))
    return gather.of_results(weight_gradient(problem).out._replace(strides=(0, across, *along, 0)), grid.lengths)


def draft(how: ByLanes, recipe: Recipe, card: Card, loops: MainLoops) -> Draft:
    recipe, chunks = recipe.in_one_pass(), how.dealt.chunks
    loop = loops.float_loop(how, card, recipe.scheme)
    estimate = Estimate(chunks * loop.estimate(False, False).device, launches=5 + 2 * chunks)
    return Draft(estimate, partial(_program, how, recipe, card, loop))


def _program(how: ByLanes, recipe: Recipe, card: Card, loop: FloatLoop) -> Program:
    """Add the chunks up in planes, even if there is only one: the scans are complete only after the last."""
    scheme, arena = recipe.scheme, Arena()
    fields = float_kernels.records(how.product, recipe, card, arena)
    steps, chunks, join, args = _pack(how, scheme, loop.packing, card, arena, fields)
    args = float_kernels.with_planes(args, max(loop.planes, 1), arena)
    later = replace(args, windows=args.windows._replace(segments=args.windows.segments._replace(continues=True)))
    for index, split in enumerate(chunks):
        steps += split, loop.step(later if index else args, arena)
    steps += join, float_kernels.finish_launch(args, card), float_kernels.repair_launch(how, scheme, args, card)
    return Program(tuple(steps), arena.size, float_kernels.FailureReader(recipe, args))


class _Packed(NamedTuple):
    scan: list[Step]
    chunks: list[Launch]  # a launch that splits each
    join: Launch  # it writes the scans that `args` point to
    args: ConvolutionArgs


def _pack(
    how: ByLanes, scheme: Scheme, wanted: packing.Packing, card: Card, arena: Arena, fields: dict[str, object]
) -> _Packed:
    problem, source, grid, dealt = how.product, how.source, how.grid, how.dealt
    layer, matrices = weight_gradient(source), problem.matrices
    channels, padded_m, padded_n = _padded(source.a.shape[1]), *map(round_up, (problem.m, problem.n), wanted.row_units)
    words = matrices * (channels + padded_n) * _TOTALS_WORDS
    totals = arena.take(4 * words)
    images, results = gather.of_pixels(layer, grid.phases, grid.lengths), gather.of_results(layer.out, grid.lengths)
    sides = (
        (images, channels, math.prod(grid.phases), dealt.length + dealt.halo, totals),
        (results, padded_n, 1, dealt.length, totals + 4 * matrices * channels * _TOTALS_WORDS),
    )
    shared_out = (_source(*side, matrices, grid.places, card) for side in sides)
    (x, y), scan_blocks, split_blocks = zip(*shared_out, strict=True)

    def operand(side: LaneSource, strides: Strides, rows: int, padded: int) -> Operand:
        line_bytes = len(scheme.pieces) * side.rows * LINE_BYTES
        matrix_bytes = side.phases * side.lines * line_bytes
        places = arena.take(matrices * padded * packing.SCAN_BYTES["floats"]), arena.take(matrices * matrix_bytes)
        distances = matrix_bytes, side.rows * LINE_BYTES, line_bytes, LINE_BYTES
        return Operand(strides, rows, padded, matrices, 1, 1, *places, *distances)

    a = operand(x, Strides.of(problem.a), problem.m, padded_m)
    b = operand(y, Strides.of(problem.b.transposed()), problem.n, padded_n)
    common = {"a": a, "b": b, "k": source.k, "lines": dealt.length, "swizzle": True, **fields}
    geometry = {"places": grid.places, "positions": _positions(source, grid), "axes": grid.tap_axes(layer.taps, 0)}
    args = LaneArgs.of(problem, sources=(x, y), **geometry, **common)
    scan, split, join = kernels(scheme)
    scanning: list[Step] = [Fill(totals, words), args.launch(scan, (max(scan_blocks), 2), _THREADS)]
    starts = (i * dealt.length * dealt.lanes for i in range(dealt.chunks))
    chunks = [replace(args, first_place=start).launch(split, (max(split_blocks), 2), _THREADS) for start in starts]
    join_blocks = min(ceil_div(matrices * max(padded_m, padded_n), _THREADS), 8 * card.sms)
    joining = args.launch(join, (join_blocks, 2), _THREADS)
    taps = Taps(1, Digit.of(dealt.length // wanted.line_unit), grid.tap_axes(layer.taps, x.lines))
    windows = how.windows._replace(taps=taps, segments=Segments(channels & -channels, Digit.of(channels)))
    return _Packed(scanning, chunks, joining, ConvolutionArgs.of(problem, windows=windows, **common))
