"""The launches of a product whose operands are both packed first. Pure: nothing here touches a device."""

from dataclasses import dataclass
from typing import Any

from ape.algos import Recipe, Scheme
from ape.cuda import certified, packing
from ape.cuda.compiler import Kernel
from ape.cuda.device import Card
from ape.cuda.launch import Launch
from ape.cuda.layout import Arena, Layout, Role
from ape.engines.hopper import tiling
from ape.engines.hopper.tiling import CLUSTER, Tile
from ape.problem import Problem

_LEAST_K_FOR_FALLBACK = 64  # below it, writing the result takes longer than multiplying in FP64


@dataclass(frozen=True)
class Schedule:
    recipe: Recipe
    launches: list[Launch]
    workspace: int


def _main_kernel(scheme: Scheme, tile: Tile) -> Kernel:
    return Kernel.of(
        "packed",
        **certified.scheme_defines(scheme),
        **certified.CERTIFICATE,
        TERMS=",".join(f"{{{term.a},{term.b}}}" for term in scheme.terms),
        TILE_ROWS=tile.rows,
        TILE_COLUMNS=tile.columns,
        STAGES=tile.stages(len(scheme.pieces)),
    )


def kernels(recipe: Recipe) -> list[Kernel]:
    schemes = [scheme for scheme in (recipe.scheme, recipe.fallback) if scheme]
    mains = [_main_kernel(scheme, tile) for scheme in schemes for tile in tiling.tiles_for(scheme)]
    return [*mains, *map(certified.pack_kernel, schemes), certified.FINISH, certified.REPAIR]


def _main_launch(scheme: Scheme, tile: Tile, layout: Layout, card: Card) -> Launch:
    jobs = layout.matrices * tile.count(layout.a.rows, layout.b.rows) * max(layout.plane_count, 1)
    grid = (min(jobs, card.sms // CLUSTER) * CLUSTER, 1)
    return Launch(_main_kernel(scheme, tile), layout, grid, tiling.THREADS, tile.shared_bytes(len(scheme.pieces)))


def _pass(problem: Problem, scheme: Scheme, card: Card, arena: Arena, fields: dict[str, Any]) -> list[Launch]:
    lines = packing.line_count(problem.k, scheme)
    chosen = tiling.choose(problem.m, problem.n, lines, problem.matrices, scheme, card)
    layout = packing.lay_out(problem, packing.Packing(scheme, chosen.tile.units, swizzled=True), card, arena)
    layout = layout._replace(**fields)
    if chosen.slices > 1:
        layout = certified.with_planes(layout, chosen.slices, arena)
    return [
        packing.launch(certified.pack_kernel(scheme), layout, card),
        _main_launch(scheme, chosen.tile, layout, card),
        *([certified.finish_launch(layout, card)] if chosen.slices > 1 else []),
    ]


def schedule(problem: Problem, recipe: Recipe, card: Card) -> Schedule:
    # The fallback pays only where it saves the repair kernel more than one wave. Such a result is never sliced.
    crowd = certified.repair_wave(card)
    if certified.block_count(problem) <= 2 * crowd or problem.k < _LEAST_K_FOR_FALLBACK:
        recipe = recipe.in_one_pass()
    passes = [(recipe.scheme, Role.ONLY)]
    if recipe.fallback:
        passes = [(recipe.scheme, Role.FIRST), (recipe.fallback, Role.SECOND)]
    shared = Arena()
    fields = {**certified.records(problem, recipe, shared), "crowd": crowd}
    launches, workspace = [], 0
    for scheme, role in passes:
        arena = Arena()  # the second pass's pieces replace the first's
        arena.take(shared.size)
        launches += _pass(problem, scheme, card, arena, {**fields, "role": role})
        workspace = max(workspace, arena.size)
    return Schedule(recipe, [*launches, certified.repair_launch(launches[0].layout, card)], workspace)
