"""The hopper engine's launch geometry, which needs no GPU."""

import itertools
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ape.algos import SCHEMES
from ape.arrays import round_up
from ape.cuda.engines.hopper import packed_tiles
from ape.cuda.lower.arguments import LINE_BYTES, Role
from ape.cuda.lower.packing import SCAN_BYTES
from ape.cuda.lower.product import floats
from ape.planner.choice import HOPPER
from ape.problem import Pieces
from tests.support.problems import H100, first_tile, kernel_names, packed_program, problem, recipe, schedule
from tests.support.targets import EMULATED, under

sides = st.integers(1, 600) | st.integers(1, 50_000)
shapes = st.tuples(sides, sides, sides)


@pytest.mark.parametrize(("n", "tile"), [(8192, (256, 128)), (4096, (256, 128)), (1280, (128, 128)), (512, (128, 64))])
def test_smaller_results_take_smaller_tiles(n, tile):
    assert first_tile(schedule(n, n, n)) == tile


@pytest.mark.parametrize("scheme", SCHEMES, ids=lambda scheme: scheme.name)
def test_every_tile_fits_in_shared_memory(scheme):
    assert (
        max(tile.shared_bytes(packed_tiles.stage_for(scheme)) for tile in packed_tiles.tiles_for(scheme)) <= 227 << 10
    )


def test_a_small_result_with_long_sums_is_sliced():
    plan = schedule(64, 64, 16384)
    assert kernel_names(plan) == ["pack", "packed", "finish", "repair"]
    assert plan.steps[1].args.plane_count > 1


def test_only_a_product_that_dwarfs_its_launches_has_a_second_pass():
    assert kernel_names(schedule(1280, 1280, 1280)) == ["pack", "packed", "repair"]
    assert kernel_names(schedule(256, 256, 2**20)) == ["pack", "foresee", "pack", "packed", "finish", "repair"]
    plan = schedule(4096, 4096, 4096)
    assert kernel_names(plan) == ["pack", "packed", "pack", "packed", "repair"]
    assert [launch.args.role for launch in plan.steps[:4]] == [Role.FIRST] * 2 + [Role.SECOND] * 2


def test_strict_in_one_pass_takes_the_wide_scheme():
    chosen = schedule(256, 256, 256, "auto_strict").reader.recipe
    assert (chosen.scheme.name, chosen.strict) == ("fp32b", True)


@under(*EMULATED)
@given(shape=shapes)
def test_every_launch_is_valid(algo, shape):
    plan = schedule(*shape, algo)
    for launch in plan.launches():
        assert launch.kernel in floats.kernels(recipe(algo), HOPPER)
        assert min(launch.grid) > 0
        assert launch.grid[0] % launch.cluster_size == 0
        if launch.kernel.name == "packed":
            assert launch.args.plane_count <= launch.args.lines * (launch.args.role != Role.SECOND)
            assert launch.grid[0] % dict(launch.kernel.defines)["CLUSTER"] == 0
            assert launch.grid[0] <= H100.sms


@under(*EMULATED)
@given(shape=shapes)
def test_the_parts_of_the_workspace_are_aligned_and_apart(algo, shape):
    plan, (m, n, _) = schedule(*shape, algo), shape
    for launch in plan.steps:
        x = launch.args
        parts = [(x.failure_counts, 4 * x.failure_words), (x.mask, m * n // 8), (plan.workspace, 0)]
        for operand in (x.a, x.b):
            assert operand.matrix_bytes >= 2 * operand.rows * x.lines * LINE_BYTES
            parts += [
                (operand.scans, operand.padded_rows * SCAN_BYTES["floats"]),
                (operand.pieces, operand.matrix_bytes),
            ]
        if x.plane_count:
            parts.append((x.planes, 4 * x.plane_count * x.a.padded_rows * x.b.padded_rows))
        parts.append((x.failed_blocks, m * n // 2048))
        assert x.mask < x.slots <= plan.workspace - x.slot_count * 8 * 64 * 128
        assert max(parts) == (plan.workspace, 0)
        for (start, size), (following, _) in itertools.pairwise(sorted(parts)):
            assert start % 256 == 0
            assert start + size <= following


def test_a_repair_cuts_k_alike_however_b_is_packed():
    plain = problem(67, 131, 30001, "fp32f")
    prepared = replace(plain, prepared=Pieces("hopper", recipe("fp32f").split))
    first, second = (packed_program(x) for x in (plain, prepared))
    assert first.workspace > second.workspace
    assert first.steps[-1].args.slot_count == second.steps[-1].args.slot_count > 100


@pytest.mark.parametrize("k", [32, 64, 256, 1024, 4097, 8192, 65536])
def test_the_workspace_of_auto_is_bounded(k):
    """At most 1.6 times the padded operands, and about a bit for each entry of the padded result."""
    over = {}
    for m, n in itertools.product([1, 64, 300, 640, 768, 1024, 1280, 2304, 4097, 8192, 46500], repeat=2):
        rows, columns = round_up(m, 256), round_up(n, 256)
        bound = 1.6 * 4 * (rows + columns) * round_up(k, 64) + 1.01 * rows * columns / 8
        if (used := schedule(m, n, k).workspace) > bound:
            over[m, n] = round(used / bound, 3)
    assert over == {}
