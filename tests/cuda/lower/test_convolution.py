"""The launches' descriptions of a convolution, followed on the host as the kernels follow them."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ape.algos import NATIVE, Algo
from ape.arrays import Geometry, view_of
from ape.cuda.lower.arguments import Role
from ape.cuda.lower.convolution import lanes
from ape.cuda.lower.convolution.gather import Digit
from ape.cuda.lower.convolution.grids import Grid
from ape.cuda.lower.table import lower
from ape.dispatch.checks.convolution import convolution_for, options_of
from ape.planner.choice import HOPPER
from ape.problem import Override
from tests.support.convolution import Layer, layers, with_infinities
from tests.support.problems import H100, dense, recipe

FP32F, LANES = recipe("fp32f"), 32


def spots(digits, index):
    """The bytes, y and x of each index."""
    total = 0
    for digit in digits[:0:-1]:
        quotient = 2 * index * digit.inverse >> 32 + digit.bits
        index, own = quotient, index - quotient * digit.base
        total = total + np.outer(digit.step, own)
    return total + np.outer(digits[0].step, index)


@given(base=st.integers(1, 2**31 - 1), index=st.integers(0, 2**31 - 1))
def test_multiplying_by_the_inverse_divides(base, index):
    digit = Digit.of(base)
    assert digit.inverse < 2**32
    for x in (index, max(index // base * base - 1, 0), 2**31 - 1):
        assert 2 * x * digit.inverse >> 32 + digit.bits == x // base


def is_inside(box, y, x):
    y, x = y % 2**32, x % 2**32
    return (y & box.row_bits < box.height) & (y < box.rows) & (x < box.width)


def gathered(gather, rows):
    """Offsets in floats, and whether each is inside."""
    start = np.array([gather.bytes, gather.y, gather.x])[:, None, None]
    offset, y, x = start + spots(gather.rows, rows)[:, :, None] + spots(gather.k, np.arange(gather.length))[:, None]
    return offset // 4, is_inside(gather.box, y, x) & (rows % gather.rows[-1].base < gather.real_rows)[:, None]


def values(array, gather, rows, start):
    offset, inside = gathered(gather, rows)
    return np.where(inside, array.ravel("K")[(offset + start // 4) * inside].astype(np.float64), 0)


def pack(array, gather, operand, matrix, start=0):
    rows = values(array, gather, np.arange(operand.rows), start + matrix * operand.strides.batch[-1])
    return np.pad(rows, [(0, operand.padded_rows - operand.rows), (0, LANES * gather.lines - gather.length)])


def distance(axes, tap):
    along = zip(np.unravel_index(tap, [axis.taps.base for axis in axes]), axes, strict=True)
    return sum(t % axis.period.base * axis.phase_rows + t // axis.period.base * axis.shift for t, axis in along)


def store(flat, args, matrix, total, start=0):
    """No entry is written twice, and the join keeps every row that has one."""
    rows = np.arange(args.m)
    places, inside = gathered(args.windows.out, rows)
    assert is_inside(args.windows.wanted, *spots(args.windows.out.rows, rows)[1:])[inside.any(1)].all()
    places = places[inside] + (start + matrix * args.out.batch[-1]) // 4
    assert np.isnan(flat[places]).all()
    flat[places] = total[: args.m, : args.n][inside]


def problem_of(layer, x, weight, form=None):
    geometries = [y if isinstance(y, Geometry) else view_of(y, "x").geometry for y in (x, weight)]
    options = options_of(**layer.options)
    return convolution_for(*geometries, None, None, options, 0, Algo.AUTO, None, Override("packed", form=form))


def program_of(problem, way=FP32F):
    return lower(problem, way, H100, HOPPER).program()


def stages_of(problem, way=FP32F):
    """Each stage of a transposed convolution, and the bytes by which its filters and its result are moved."""
    for step in program_of(problem, way).steps[problem.has_gaps :]:
        offsets = {name: ref.offset for name, ref in getattr(step, "bindings", {}).items()}
        yield step.steps[0] if offsets else step, offsets.get("b", 0), offsets.get("out", 0)


def arguments(program, name):
    return [launch.args for launch in program.launches() if launch.kernel.name == name]


def shuffled(x, random):
    order = random.sample(range(x.ndim), x.ndim)
    return x.transpose(order).copy().transpose(np.argsort(order))


def check(layer, geometry, flat, x, weight):
    layer.check(np.ndarray(geometry.shape, np.float32, flat, strides=geometry.strides), x, weight)


@pytest.mark.parametrize("form", ["windows", "pixels"])
@given(layer=layers(), random=st.randoms(use_true_random=False))
def test_the_packed_rows_multiply_to_the_convolution(form, layer, random):
    x, weight, _ = layer.operands()
    x = shuffled(x, random)
    problem, geometry = problem_of(layer, x, weight, form)
    flat, pixels = np.full(geometry.size, np.nan, np.float32), {}
    for program, in_b, in_out in stages_of(problem) if layer.transposed else [(program_of(problem), 0, 0)]:
        (first,), (main,) = arguments(program, "pack"), arguments(program, "packed")
        taps, rows = main.windows.taps, main.a.padded_rows
        for matrix in range(layer.groups):
            if first.a.matrices:
                pixels[matrix, first.a.pieces] = pack(x, first.windows.a, first.a, matrix)
            a, b = pixels[matrix, main.a.pieces], pack(weight, first.windows.b, first.b, matrix, in_b)
            total = np.zeros((rows, len(b)))
            for tap, part in enumerate(np.split(b, taps.count, axis=1)):
                shift = taps.first_row + distance(taps.axes, tap)
                assert not taps.pixel_rows or shift + rows + 8 <= len(a) == taps.pixel_rows
                total += a[shift : shift + rows] @ part.T
            store(flat, main, matrix, total, in_out)
    if layer.transposed and problem.has_gaps:
        flat[np.isnan(flat)] = 0
    check(layer, geometry, flat, x, weight)


@pytest.mark.parametrize("form", ["windows", "pixels", "native"])
@given(layer=layers(transposed=True), random=st.randoms(use_true_random=False))
def test_a_nan_at_the_border_is_summed_again_without_the_padding(form, layer, random):
    x, weight, _ = with_infinities(layer, (1, 5, 0))
    x = shuffled(x, random)
    problem, geometry = problem_of(layer, x, weight, form)
    flat = np.full(geometry.size, np.nan, np.float32)
    written = flat.copy()
    for program, in_b, in_out in stages_of(problem, NATIVE if form == "native" else FP32F):
        launches = list(program.launches())
        args, rows = launches[-1].args, np.arange(launches[-1].args.m)
        assert {launch.args.windows.skips_padding for launch in launches} == {args.windows.skips_padding}
        inside = gathered(args.windows.a, rows)[1]
        skips = args.windows.skips_padding & ~(inside[:, 0] & inside[:, -1])
        for matrix in range(layer.groups):
            a = values(x, args.windows.a, rows, matrix * args.a.strides.batch[-1])
            b = values(weight, args.windows.b, np.arange(args.n), in_b + matrix * args.b.strides.batch[-1])
            with np.errstate(invalid="ignore"):
                total = a @ b.T
                for i in np.flatnonzero(skips):
                    total[i] = np.where(np.isnan(total[i]), b[:, inside[i]] @ a[i, inside[i]], total[i])
            store(flat, args, matrix, total, in_out)
            store(written, args, matrix, np.ones_like(total), in_out)
    flat[np.isnan(written)] = 0
    result = np.ndarray(geometry.shape, np.float32, flat, strides=geometry.strides)
    np.testing.assert_array_equal(result, layer.by_definition(x, weight))


def dealt(array, args, side, matrix):
    """[line][channel][lane], with the phases one after another."""
    source, start = args.sources[side], matrix * (args.a, args.b)[side].strides.batch[-1]
    places = args.first_place + np.add.outer(np.arange(source.lines), np.arange(LANES) * args.lines)
    rows = np.add.outer(np.arange(source.phases) * args.places, np.minimum(places, args.places - 1))
    lines = (
        values(array, source.pixels, rows.ravel(), start).reshape(*rows.shape, -1) * (places < args.places)[..., None]
    )
    return np.pad(lines.reshape(-1, LANES, lines.shape[-1]).mT, [(0, 0), (0, source.rows - lines.shape[-1]), (0, 0)])


@given(layer=layers(transposed=False), random=st.randoms(use_true_random=False), room=st.sampled_from([1, 1 << 28]))
def test_the_lanes_multiply_to_a_weights_gradient(layer, random, room):
    layer = replace(layer, images=8 * layer.images, channels=min(layer.channels, 17)).for_its_weight()
    x, y = (shuffled(operand, random) for operand in layer.operands()[:2])
    problem, geometry = problem_of(layer, x, y, "lanes")
    with mock.patch.object(lanes, "_CHUNK_BYTES", room):
        program = program_of(problem)
    flat, chunks = np.full(geometry.size, np.nan, np.float32), arguments(program, "pack_lanes")
    for matrix in range(layer.groups):
        total = 0
        for chunk, main in zip(chunks, arguments(program, "packed"), strict=True):
            a, b = dealt(x, chunk, 0, matrix), dealt(y, chunk, 1, matrix)
            starts = distance(main.windows.taps.axes, np.arange(np.prod(layer.size)))
            total += np.concatenate([np.tensordot(a[at : at + main.lines], b, [(0, 2)] * 2) for at in starts])
        store(flat, main, matrix, total)
    check(layer, geometry, flat, x, y)


@pytest.mark.parametrize(("stride", "grid"), [(1, (15, 15)), (2, (8, 8))])
def test_neighbours_share_their_padding(stride, grid):
    layer = Layer(1, 1, 1, (14, 14), stride=stride)
    assert Grid.of(problem_of(layer, *layer.operands()[:2])[0]).lengths == grid


@pytest.mark.usefixtures("second_pass")
def test_each_pass_joins_its_own_taps():
    x, auto = dense(64, 64, 56, 56), recipe("auto")
    problem, _ = problem_of(Layer(64, 64, 64, (56, 56)), x, dense(64, 64, 3, 3))
    plan = program_of(problem, auto)
    steps = [(name, role) for role in (Role.FIRST, Role.SECOND) for name in ("pack", "join_taps", "packed")]
    assert [(y.kernel.name, y.args.role) for y in plan.steps] == [*steps, ("repair", Role.FIRST)]
    assert plan.workspace < 2 * x.nbytes


@pytest.mark.parametrize("sides", [(3000,), (56, 56), (24, 24, 24)], ids=str)
def test_no_gradient_copies_the_activations_for_each_tap(sides):
    layer, auto = Layer(16, 128, 128, sides, stride=2), recipe("auto")
    x, y, weight = dense(16, 128, *sides), dense(16, 128, *layer.size), dense(128, 128, *layer.taps)
    swapped = (z.permuted((1, 0, *range(2, len(z.shape)))) for z in (x, y))
    (of_weight,) = arguments(program_of(problem_of(layer.for_its_weight(), *swapped)[0], auto), "pack_lanes")
    assert of_weight.a.matrix_bytes < 2 * x.nbytes
    problem, _ = problem_of(replace(layer, transposed=True, output_padding=1), y, weight)
    packs = arguments(program_of(problem, auto), "pack")
    assert [args.a.matrices for args in packs] == [1] + [0] * (2 ** len(sides) - 1)


@pytest.mark.parametrize(
    ("layer", "is_low", "mebibytes"),
    [
        (Layer(64, 64, 64, (224, 224)), False, 576),
        (Layer(64, 64, 64, (224, 224)), True, 24),
        (Layer(64, 3, 8, (224, 224)), False, 576),
        (Layer(1, 64, 64, (16, 384, 384)), False, 576),
    ],
)
def test_a_weights_gradient_needs_a_bounded_workspace(layer, is_low, mebibytes):
    x, y = (dense(layer.images, n, *layer.sides) for n in (layer.channels, layer.outputs))
    swapped = (z.permuted((1, 0, *range(2, len(z.shape)))) for z in (x, y))
    problem = replace(problem_of(layer.for_its_weight(), *swapped)[0], low_workspace=is_low)
    assert program_of(problem).workspace < mebibytes << 20
