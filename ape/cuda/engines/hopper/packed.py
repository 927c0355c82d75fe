"""The main loop whose operands are both packed first."""

from functools import cache, partial

from ape.algos import IntegerScheme, Scheme
from ape.arrays import ceil_div, round_up
from ape.costs import Card, Estimate
from ape.costs import device as costs
from ape.cuda.engines.hopper.packed_tiles import (
    ONE_PIECE,
    THREADS,
    TILES,
    Stage,
    Tile,
    Tiling,
    choose,
    stage_for,
    tiles_for,
)
from ape.cuda.lower.arguments import FloatArgs, IntegerArgs, PackedArgs
from ape.cuda.lower.main_loops import FloatLoop, IntegerLoop
from ape.cuda.lower.packing import Packer, Packing, is_triangular, line_count, shares_pieces
from ape.cuda.lower.product.float_kernels import CERTIFICATE, format_name, term_list
from ape.cuda.lower.product.integers import longest_slice
from ape.cuda.runtime import Kernel, Launch
from ape.problem import Override, Product


def loop_defines(tile: Tile, stage: Stage) -> dict[str, object]:
    slots = {"A_SLOTS": stage.slots[0], "B_SLOTS": stage.slots[1], "LINES": stage.lines}
    sizes = {"TILE_ROWS": tile.rows, "TILE_COLUMNS": tile.columns, "CLUSTER": tile.cluster}
    return {**slots, "TERMS": term_list(stage.terms), **sizes, "STAGES": tile.stages(stage)}


@cache
def _float_kernel(scheme: Scheme, tile: Tile) -> Kernel:
    loop = loop_defines(tile, stage_for(scheme))
    return Kernel.of("packed", FloatArgs, FORMAT=format_name(scheme), **loop, **CERTIFICATE)


@cache
def _integer_kernel(tile: Tile) -> Kernel:
    return Kernel.of("packed_integers", IntegerArgs, FORMAT="Int8", **loop_defines(tile, ONE_PIECE))


def kernels(scheme: Scheme, has_taps: bool = False) -> list[Kernel]:
    return [_float_kernel(scheme, tile) for tile in tiles_for(scheme, has_taps)]


def integer_kernels() -> list[Kernel]:
    return [_integer_kernel(tile) for tile in TILES]


def main_launch(kernel: Kernel, stage: Stage, tile: Tile, args: PackedArgs, card: Card) -> Launch:
    tiles = tile.count(args.m, args.n, args.triangular)
    jobs = args.matrices * tiles * max(args.plane_count, 1)
    grid = (min(jobs, card.sms // tile.cluster) * tile.cluster, 1)
    return args.launch(kernel, grid, THREADS, tile.shared_bytes(stage))


def packing_for(scheme: Scheme | IntegerScheme, tile: Tile = TILES[0]) -> Packing:
    return Packing(scheme, tile.units, swizzled=True, line_unit=stage_for(scheme).lines)


def float_loop(packer: Packer, card: Card, scheme: Scheme, is_fallback: bool = False) -> FloatLoop:
    problem, stage, slices = packer.product, stage_for(scheme), int(is_fallback)
    wanted, steps = problem.override or Override("packed"), ceil_div(line_count(problem.k, scheme), stage.lines)
    if problem.batch_invariant:  # an entry's bits depend on the slices of k, but not on the tile
        slices = choose(problem.panel((1, problem.whole_n or problem.n)), scheme, card).slices
    tiling = choose(problem, scheme, card, min(wanted.slices or slices, steps), wanted.tile, packer.has_taps)
    return FloatLoop(
        packing_for(scheme, tiling.tile),
        tiling.slices if tiling.slices > 1 else 0,
        lambda args, _: main_launch(_float_kernel(scheme, tiling.tile), stage, tiling.tile, args, card),
        partial(_estimate, packer, scheme, tiling, card),
    )


def _estimate(
    packer: Packer, scheme: Scheme, tiling: Tiling, card: Card, is_b_ready: bool, has_fallback: bool
) -> Estimate:
    problem, (rows, columns) = packer.product, tiling.tile.units
    in_b = 0 if is_b_ready or shares_pieces(problem, scheme) else round_up(problem.n, columns) * problem.k
    sides = zip((packer.new_values(rows), in_b), scheme.operands, scheme.counts, strict=True)
    pack_bytes = problem.matrices * sum(values * (x.itemsize + count * scheme.itemsize) for values, x, count in sides)
    entries = problem.out.size // (1 + is_triangular(problem))
    seconds = costs.packed(
        card.rates, pack_bytes=pack_bytes, work=tiling.work, k=problem.k, entries=entries, has_fallback=has_fallback
    )
    return Estimate(seconds, launches=(packer.launches + 1) * (1 + has_fallback) + (tiling.slices > 1) + 1)


def integer_loop(problem: Product, scheme: IntegerScheme, card: Card) -> IntegerLoop:
    tile, slices, _ = choose(problem, scheme, card, sides=problem.override.tile if problem.override else None)
    packing = packing_for(scheme, tile)
    folds = scheme.result_bytes is not None and scheme.result_bytes <= 4  # the accumulator may wrap as the result does
    if not folds:
        steps, most = (lines // ONE_PIECE.lines for lines in (packing.lines(problem.k), longest_slice(scheme)))
        slices = max(slices, ceil_div(steps, most))
    return IntegerLoop(
        packing, slices, folds, lambda args, _: main_launch(_integer_kernel(tile), ONE_PIECE, tile, args, card)
    )
