"""The launches of a product whose operands are both packed first."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from ape.algos import AUTOMATIC, IntegerRecipe, IntegerScheme, Recipe, Scheme
from ape.arrays import ceil_div, round_up
from ape.costs import Card, Estimate
from ape.costs import device as costs
from ape.cuda.engines.hopper import packed_tiles
from ape.cuda.engines.hopper.packed_tiles import ONE_PIECE, Stage, Tile
from ape.cuda.lower import packing
from ape.cuda.lower.arguments import FloatArgs, IntegerArgs, PackedArgs, Role
from ape.cuda.lower.convolution import lanes, unfolding
from ape.cuda.lower.product import floats, integers
from ape.cuda.runtime import Arena, Kernel, Launch, Program
from ape.problem import Override, Pieces, Product


def loop_defines(tile: Tile, stage: Stage) -> dict[str, object]:
    slots = {"A_SLOTS": stage.slots[0], "B_SLOTS": stage.slots[1], "LINES": stage.lines}
    sizes = {"TILE_ROWS": tile.rows, "TILE_COLUMNS": tile.columns, "CLUSTER": tile.cluster}
    return {**slots, "TERMS": floats.term_list(stage.terms), **sizes, "STAGES": tile.stages(stage)}


@cache
def _main_kernel(scheme: Scheme, tile: Tile) -> Kernel:
    loop = loop_defines(tile, packed_tiles.stage_for(scheme))
    return Kernel.of("packed", FloatArgs, FORMAT=floats.format_name(scheme), **loop, **floats.CERTIFICATE)


@cache
def _integer_kernel(tile: Tile) -> Kernel:
    return Kernel.of("packed_integers", IntegerArgs, FORMAT="Int8", **loop_defines(tile, ONE_PIECE))


def integer_kernels() -> list[Kernel]:
    return [_integer_kernel(tile) for tile in packed_tiles.TILES]


def kernels(recipe: Recipe, is_convolution: bool = False) -> list[Kernel]:
    schemes = [scheme for scheme in (recipe.scheme, recipe.fallback) if scheme]
    mains = [
        _main_kernel(scheme, tile) for scheme in schemes for tile in packed_tiles.tiles_for(scheme, is_convolution)
    ]
    before = [*map(floats.pack_kernel, schemes), *map(unfolding.join_kernel, schemes * is_convolution)]
    if is_convolution and not recipe.scheme.blend:
        before += lanes.kernels(recipe.in_one_pass().scheme)
    return [*mains, *before, floats.FINISH, floats.repair_kernel(recipe.scheme)]


def main_launch(kernel: Kernel, stage: Stage, tile: Tile, args: PackedArgs, card: Card) -> Launch:
    tiles = tile.count(args.m, args.n, args.triangular)
    jobs = args.matrices * tiles * max(args.plane_count, 1)
    grid = (min(jobs, card.sms // tile.cluster) * tile.cluster, 1)
    return args.launch(kernel, grid, packed_tiles.THREADS, tile.shared_bytes(stage))


def packing_for(
    scheme: Scheme | IntegerScheme, tile: Tile = packed_tiles.TILES[0], reuses_b: bool = False
) -> packing.Packing:
    line_unit = packed_tiles.stage_for(scheme).lines
    return packing.Packing(scheme, tile.units, swizzled=True, line_unit=line_unit, reuses_b=reuses_b)


def _reuses_b(problem: Product, recipe: Recipe | IntegerRecipe) -> bool:
    return problem.prepared == Pieces("hopper", recipe.split)


def _tiling(problem: Product, scheme: Scheme, card: Card, slices: int = 0) -> packed_tiles.Tiling:
    wanted = problem.override or Override("packed")
    if problem.batch_invariant:  # an entry's bits depend on the slices of k, but not on the tile
        slices = packed_tiles.choose(problem.panel((1, problem.whole_n or problem.n)), scheme, card).slices
    steps = ceil_div(packing.line_count(problem.k, scheme), packed_tiles.stage_for(scheme).lines)
    return packed_tiles.choose(problem, scheme, card, min(wanted.slices or slices, steps), wanted.tile)


def _fallback_threshold(problem: Product, card: Card) -> int:
    """How many blocks the repair kernel redoes in the time that a wave of the fallback takes."""
    blocks = min(floats.block_count(problem) * costs.FALLBACK_OVER_REPAIR, floats.repair_wave(card))
    return round(blocks * card.rates.fp64_per_sm)


def fitted(problem: Product, recipe: Recipe, card: Card) -> Recipe:
    """A fallback's launches are usually idle, so only a product that takes far longer than they do has one.

    Where k is cut, the result is small, and packing again would take all that the fallback gains over the repair.
    Its pieces would also overwrite any pixels that several products share.
    """
    if (how := problem.unfolding) and (how.packer or how.form == "lanes"):
        return recipe.in_one_pass()
    is_long = problem.out.size * problem.k >= costs.LEAST_WORK_FOR_FALLBACK * card.rates.fp64_per_sm
    if not (recipe.fallback and is_long) or problem.k < costs.LEAST_K_FOR_FALLBACK or problem.batch_invariant:
        return recipe.in_one_pass()
    return recipe.in_one_pass() if _tiling(problem, recipe.scheme, card).slices > 1 else recipe


def estimate(problem: Product, recipe: Recipe, card: Card) -> Estimate:
    recipe = fitted(problem, recipe, card)
    if recipe.strict:  # a few lost values send it to the fallback
        recipe = recipe.in_one_pass()
    scheme, chosen = recipe.scheme, _tiling(problem, recipe.scheme, card)
    # Preparing B does not change the kernel of a named scheme, and so not its bits.
    is_ready = packing.shares_pieces(problem, scheme) or (problem.algo in AUTOMATIC and _reuses_b(problem, recipe))
    how, entries = problem.unfolding, problem.out.size
    in_a = how.packed_values * how.packs_a if how else round_up(problem.m, chosen.tile.rows) * problem.k
    in_b = 0 if is_ready else round_up(problem.n, chosen.tile.units[1]) * problem.k
    sides = zip((in_a, in_b), scheme.operands, scheme.counts, strict=True)
    pack_bytes = problem.matrices * sum(values * (x.itemsize + count * scheme.itemsize) for values, x, count in sides)
    has_fallback, by_pixels = bool(recipe.fallback), bool(how and how.form == "pixels")
    seconds = costs.packed(
        card.rates, pack_bytes=pack_bytes, work=chosen.work, k=problem.k, entries=entries, has_fallback=has_fallback
    )
    if how and how.form == "lanes":
        chunks = lanes.chunking(how.source, how.grid, scheme, packed_tiles.stage_for(scheme).lines).chunks
        return Estimate(chunks * seconds, launches=5 + 2 * chunks)
    return Estimate(seconds, launches=(2 + by_pixels) * (1 + has_fallback) + (chosen.slices > 1) + 1)


def _pass(
    problem: Product, recipe: Recipe, card: Card, arena: Arena, fields: dict[str, Any]
) -> tuple[list[Launch], FloatArgs]:
    scheme, chosen = recipe.scheme, _tiling(problem, recipe.scheme, card, int(fields["role"] == Role.SECOND))
    wanted = packing_for(scheme, chosen.tile, _reuses_b(problem, recipe))
    launches, args = floats.pack(problem, scheme, wanted, card, arena, fields)
    if chosen.slices > 1:
        args = floats.with_planes(args, chosen.slices, arena)
    launches.append(
        main_launch(_main_kernel(scheme, chosen.tile), packed_tiles.stage_for(scheme), chosen.tile, args, card)
    )
    if chosen.slices > 1:
        launches.append(floats.finish_launch(args, card))
    return launches, args


def _by_lanes(problem: Product, recipe: Recipe, card: Card) -> Program:
    """The chunks add up in planes, even a single chunk in a single one: the scans are complete only after the last."""
    scheme, chosen, arena = recipe.scheme, _tiling(problem, recipe.scheme, card), Arena()
    fields = floats.records(problem, recipe, card, arena)
    steps, chunks, join, args = lanes.pack(problem, scheme, packing_for(scheme, chosen.tile), card, arena, fields)
    args = floats.with_planes(args, chosen.slices, arena)
    later = args.windows._replace(segments=args.windows.segments._replace(continues=True))
    for index, split in enumerate(chunks):
        own = replace(args, windows=later) if index else args
        steps += (
            split,
            main_launch(_main_kernel(scheme, chosen.tile), packed_tiles.stage_for(scheme), chosen.tile, own, card),
        )
    steps += join, floats.finish_launch(args, card), floats.repair_launch(problem, scheme, args, card)
    return Program(tuple(steps), arena.size, floats.FailureReport(recipe, args))


def program(problem: Product, recipe: Recipe, card: Card) -> Program:
    recipe = fitted(problem, recipe, card)
    if problem.unfolding and problem.unfolding.form == "lanes":
        return _by_lanes(problem, recipe, card)
    passes, shared = [(recipe.scheme, Role.ONLY)], unfolding.arena_for(problem, packing_for(recipe.scheme), card)
    fields = floats.records(problem, recipe, card, shared)
    if recipe.fallback:
        passes = [(recipe.scheme, Role.FIRST), (recipe.fallback, Role.SECOND)]
        fields["fallback_threshold"] = _fallback_threshold(problem, card)
    launches, arguments, workspace = [], [], 0
    for scheme, role in passes:
        arena = Arena(shared.size)  # the second pass's pieces replace the first's
        own, args = _pass(problem, Recipe(scheme, strict=recipe.strict), card, arena, {**fields, "role": role})
        launches += own
        arguments.append(args)
        workspace = max(workspace, arena.size)
    repair = floats.repair_launch(problem, recipe.scheme, arguments[0], card)
    workspace = max(workspace, floats.end_of_slots(repair))
    return Program((*launches, repair), workspace, floats.FailureReport(recipe, arguments[0]))


def integer_program(problem: Product, recipe: IntegerRecipe, card: Card) -> Program:
    scheme, arena = recipe.scheme, Arena()
    chosen = packed_tiles.choose(problem, scheme, card, sides=problem.override.tile if problem.override else None)
    wanted = packing_for(scheme, chosen.tile, _reuses_b(problem, recipe))
    packed, slices = packing.lay_out(problem, wanted, card, arena), chosen.slices
    folds = scheme.result_bytes is not None and scheme.result_bytes <= 4  # the accumulator may wrap as the result does
    if not folds:
        steps, most = (lines // ONE_PIECE.lines for lines in (packed["lines"], integers.longest_slice(scheme)))
        slices = max(slices, ceil_div(steps, most))
    args = integers.arguments(problem, recipe, packed, arena, slices, folds)
    whole_digits = problem.a.dtype == problem.b.dtype == np.int8  # so no offsets
    if whole_digits and folds and slices == 1 and problem.dtype.itemsize == 4 and not problem.c:
        args = replace(args, is_direct=True)
    multiply = main_launch(_integer_kernel(chosen.tile), ONE_PIECE, chosen.tile, args, card)
    return integers.around(multiply, problem, recipe, args, card, arena.size)
