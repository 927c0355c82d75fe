"""The launches of a product whose operands are both packed first. Pure: nothing here touches a device."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from ape.algos import AUTOMATIC, IntegerRecipe, IntegerScheme, Recipe, Scheme
from ape.costs.cards import Card
from ape.cuda.lower import floats, integers, packing, unfolding
from ape.cuda.lower.layout import Arena, Layout, Role, ceil_div, round_up
from ape.cuda.lower.unfolding import Unfolded
from ape.cuda.runtime.compiler import Kernel
from ape.cuda.runtime.program import Launch
from ape.engines.hopper import rates, tiling
from ape.engines.hopper.tiling import ONE_PIECE, Stage, Tile
from ape.problem import Override, Pieces, Problem

_LEAST_K_FOR_FALLBACK = 64  # below it, writing the result takes longer than multiplying in FP64


@dataclass(frozen=True)
class Schedule:
    recipe: Recipe
    launches: list[Launch]
    workspace: int


def _loop_defines(tile: Tile, stage: Stage) -> dict[str, object]:
    return {
        "A_SLOTS": stage.slots[0],
        "B_SLOTS": stage.slots[1],
        "LINES": stage.lines,
        "TERMS": floats.term_list(stage.terms),
        "TILE_ROWS": tile.rows,
        "TILE_COLUMNS": tile.columns,
        "CLUSTER": tile.cluster,
        "STAGES": tile.stages(stage),
    }


@cache
def _main_kernel(scheme: Scheme, tile: Tile) -> Kernel:
    loop = _loop_defines(tile, tiling.stage_for(scheme))
    return Kernel.of("packed", FORMAT=floats.format_name(scheme), **loop, **floats.CERTIFICATE)


@cache
def _integer_kernel(tile: Tile) -> Kernel:
    return Kernel.of("packed_integers", FORMAT="Int8", **_loop_defines(tile, ONE_PIECE))


def integer_kernels() -> list[Kernel]:
    return [_integer_kernel(tile) for tile in tiling.TILES]


def kernels(recipe: Recipe, windows: bool = False) -> list[Kernel]:
    schemes = [scheme for scheme in (recipe.scheme, recipe.fallback) if scheme]
    mains = [_main_kernel(scheme, tile) for scheme in schemes for tile in tiling.tiles_for(scheme, windows)]
    before = [*map(floats.pack_kernel, schemes), *map(unfolding.join_kernel, schemes * windows)]
    return [*mains, *before, floats.FINISH, floats.repair_kernel(recipe.scheme)]


def _main_launch(kernel: Kernel, stage: Stage, tile: Tile, layout: Layout, card: Card) -> Launch:
    tiles = tile.count(layout.a.rows, layout.b.rows, bool(layout.triangular))
    jobs = layout.matrices * tiles * max(layout.plane_count, 1)
    grid = (min(jobs, card.sms // tile.cluster) * tile.cluster, 1)
    return Launch(kernel, layout, grid, tiling.THREADS, tile.shared_bytes(stage))


def packing_for(
    scheme: Scheme | IntegerScheme, tile: Tile = tiling.TILES[0], reuses_b: bool = False
) -> packing.Packing:
    line_unit = tiling.stage_for(scheme).lines
    return packing.Packing(scheme, tile.units, swizzled=True, line_unit=line_unit, reuses_b=reuses_b)


def _reuses_b(problem: Problem, recipe: Recipe | IntegerRecipe) -> bool:
    return problem.prepared == Pieces.of("hopper", recipe)


def _tiling(problem: Problem, scheme: Scheme, card: Card) -> tiling.Tiling:
    slices, wanted = 0, problem.override or Override("packed")
    if problem.batch_invariant:  # an entry's bits depend on the slices of k, but not on the tile
        slices = tiling.choose(problem.panel((1, problem.whole_n or problem.n)), scheme, card).slices
    steps = ceil_div(packing.line_count(problem.k, scheme), tiling.stage_for(scheme).lines)
    return tiling.choose(problem, scheme, card, min(wanted.slices or slices, steps), wanted.tile)


def _fallback_threshold(card: Card) -> int:
    """How many blocks the repair kernel redoes in the time that a pass of the fallback takes to start."""
    return round(floats.repair_wave(card) * card.rates.fp64_per_sm)


def fitted(problem: Problem, recipe: Recipe, card: Card) -> Recipe:
    """The fallback pays only where it saves the repair kernel more than that. It cannot follow a sliced pass."""
    pays = floats.block_count(problem) > 2 * _fallback_threshold(card) and problem.k >= _LEAST_K_FOR_FALLBACK
    if not (recipe.fallback and pays) or problem.batch_invariant:
        return recipe.in_one_pass()
    is_sliced = any(_tiling(problem, scheme, card).slices > 1 for scheme in (recipe.scheme, recipe.fallback))
    return recipe.in_one_pass() if is_sliced else recipe


def seconds(problem: Problem, recipe: Recipe, card: Card) -> float:
    recipe = fitted(problem, recipe, card)
    if recipe.strict:  # most long rows send it to the fallback
        recipe = recipe.in_one_pass()
    scheme, chosen = recipe.scheme, _tiling(problem, recipe.scheme, card)
    # Preparing B does not change the kernel of a named scheme, and so not its bits.
    is_ready = packing.shares_pieces(problem, scheme) or (problem.algo in AUTOMATIC and _reuses_b(problem, recipe))
    in_a = problem.packed_values if isinstance(problem, Unfolded) else round_up(problem.m, chosen.tile.rows) * problem.k
    in_b = 0 if is_ready else round_up(problem.n, chosen.tile.units[1]) * problem.k
    sides = zip((in_a, in_b), scheme.operands, scheme.counts, strict=True)
    pack_bytes = problem.matrices * sum(values * (x.itemsize + count * scheme.itemsize) for values, x, count in sides)
    return rates.packed(
        card.rates,
        pack_bytes=pack_bytes,
        work=chosen.work,
        k=problem.k,
        entries=problem.out.size,
        has_fallback=bool(recipe.fallback),
    )


def _pass(
    problem: Problem, recipe: Recipe, card: Card, arena: Arena, fields: dict[str, Any]
) -> tuple[list[Launch], Layout]:
    scheme, chosen = recipe.scheme, _tiling(problem, recipe.scheme, card)
    wanted = packing_for(scheme, chosen.tile, _reuses_b(problem, recipe))
    launches, layout = floats.pack(problem, wanted, card, arena, fields)
    if chosen.slices > 1:
        layout = floats.with_planes(layout, chosen.slices, arena)
    launches.append(
        _main_launch(_main_kernel(scheme, chosen.tile), tiling.stage_for(scheme), chosen.tile, layout, card)
    )
    if chosen.slices > 1:
        launches.append(floats.finish_launch(layout, card))
    return launches, layout


def schedule(problem: Problem, recipe: Recipe, card: Card) -> Schedule:
    recipe = fitted(problem, recipe, card)
    passes = [(recipe.scheme, Role.ONLY)]
    if recipe.fallback:
        passes = [(recipe.scheme, Role.FIRST), (recipe.fallback, Role.SECOND)]
    shared = Arena()
    fields = {**floats.records(problem, recipe, shared), "fallback_threshold": _fallback_threshold(card)}
    launches, layouts, workspace = [], [], 0
    for scheme, role in passes:
        arena = Arena()  # the second pass's pieces replace the first's
        arena.take(shared.size)
        own, layout = _pass(problem, Recipe(scheme, strict=recipe.strict), card, arena, {**fields, "role": role})
        launches += own
        layouts.append(layout)
        workspace = max(workspace, arena.size)
    return Schedule(recipe, [*launches, floats.repair_launch(recipe.scheme, layouts[0], card)], workspace)


def integer_launch(problem: Problem, recipe: IntegerRecipe, card: Card) -> tuple[Launch, int]:
    """Return the launch that fills the planes of an integer product, and the whole workspace's size."""
    scheme, arena = recipe.scheme, Arena()
    chosen = tiling.choose(problem, scheme, card, shape=problem.override.tile if problem.override else None)
    wanted = packing_for(scheme, chosen.tile, _reuses_b(problem, recipe))
    layout, slices = packing.lay_out(problem, wanted, card, arena), chosen.slices
    folds = scheme.result_bytes is not None and scheme.result_bytes <= 4  # the accumulator may wrap as the result does
    if not folds:
        slices = max(
            slices, ceil_div(layout.lines // ONE_PIECE.lines, integers.longest_slice(scheme) // ONE_PIECE.lines)
        )
    layout = integers.completed(layout, problem, recipe, arena, slices, folds)
    whole_digits = problem.a.dtype == problem.b.dtype == np.int8  # so no offsets
    if whole_digits and folds and slices == 1 and problem.dtype.itemsize == 4 and not problem.c:
        layout = layout._replace(integers=layout.integers._replace(direct=True))
    return _main_launch(_integer_kernel(chosen.tile), ONE_PIECE, chosen.tile, layout, card), arena.size
