"""The launches' descriptions of a convolution, followed on the host as the kernels follow them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ape.algos import Algo
from ape.api.checks.images import convolution_for, options_of
from ape.arrays import view_of
from ape.cuda.lower import unfolding
from ape.cuda.lower.arguments import Role
from ape.cuda.lower.gather import Digit
from ape.engines.hopper import choice, packed
from ape.problem import Override
from tests.support.convolution import Layer, layers
from tests.support.problems import H100, recipe


def spots(digits, count):
    """The bytes, y and x of each index."""
    index, total = np.arange(count), np.zeros((3, count), int)
    for digit in digits[:0:-1]:
        quotient = 2 * index * digit.inverse >> 32 + digit.bits
        index, own = quotient, index - quotient * digit.base
        total += np.outer(digit.step, own)
    return total + np.outer(digits[0].step, index)


@given(base=st.integers(1, 2**31 - 1), index=st.integers(0, 2**31 - 1))
def test_multiplying_by_the_inverse_divides(base, index):
    digit = Digit.of(base)
    assert digit.inverse < 2**32
    for x in (index, max(index // base * base - 1, 0), 2**31 - 1):
        assert 2 * x * digit.inverse >> 32 + digit.bits == x // base


def gathered(gather, rows):
    """Offsets in floats, and whether each is inside."""
    start = np.array([gather.bytes, gather.y, gather.x])[:, None, None]
    offset, y, x = start + spots(gather.rows, rows)[:, :, None] + spots(gather.k, gather.length)[:, None]
    return offset // 4, (y >= 0) & (y < gather.height) & (x >= 0) & (x < gather.width)


def pack(array, gather, operand, matrix):
    offset, inside = gathered(gather, operand.rows)
    values = array.ravel("K")[(offset + matrix * operand.strides.batch[-1] // 4) * inside] * inside
    return np.pad(values, [(0, operand.padded_rows - operand.rows), (0, 32 * gather.lines - gather.length)])


def problem_of(layer, x, weight, form=None):
    geometries, override = [view_of(y, "x").geometry for y in (x, weight)], Override("packed", form=form)
    return convolution_for(*geometries, None, None, options_of(**layer.options), Algo.AUTO, None, override)


@pytest.mark.parametrize("form", ["windows", "pixels"])
@given(layer=layers(), order=st.permutations(range(4)))
def test_the_packed_rows_multiply_to_the_convolution(form, layer, order):
    x, weight, _ = layer.operands()
    x = x.transpose(order).copy().transpose(np.argsort(order))
    problem, geometry = problem_of(layer, x, weight, form)
    launches = packed.program(choice.unfolded(problem, recipe("fp32f"), H100), recipe("fp32f"), H100).steps
    first, main = (next(y.args for y in launches if y.kernel.name == name) for name in ("pack", "packed"))
    taps, rows, flat = main.windows.taps, main.a.padded_rows, np.full(geometry.size, np.nan, np.float32)
    places, wanted = (y[:, 0] for y in gathered(main.windows.out, main.a.rows))
    for matrix in range(layer.groups):
        a, b = pack(x, first.windows.a, first.a, matrix), pack(weight, first.windows.b, first.b, matrix)
        total = np.zeros((rows, len(b)))
        for tap, part in enumerate(np.split(b, taps.count, axis=1)):
            along = zip(divmod(tap, taps.across.base), taps.axes, strict=True)
            shift = sum(
                t % axis.period.base * axis.phase_rows + t // axis.period.base * axis.shift for t, axis in along
            )
            assert taps.count == 1 or shift + rows + 8 <= len(a) == taps.pixel_rows
            total += a[shift : shift + rows].astype(np.float64) @ part.T
        columns = (matrix * main.out.batch[-1] + np.arange(layer.outputs) * main.out.column) // 4
        flat[places[wanted, None] + columns] = total[: main.a.rows][wanted, : layer.outputs]
    layer.check(np.ndarray(geometry.shape, np.float32, flat, strides=geometry.strides), x, weight)


@pytest.mark.parametrize(("stride", "grid"), [((1, 1), (15, 15)), ((2, 2), (8, 8))])
def test_neighbours_share_their_padding(stride, grid):
    layer = Layer(1, 1, 1, (14, 14), stride=stride)
    assert unfolding.by_pixels(problem_of(layer, *layer.operands()[:2])[0], 32).unfolding.grid == grid


@pytest.mark.usefixtures("second_pass")
def test_each_pass_joins_its_own_taps():
    layer = Layer(64, 64, 64, (56, 56))
    x, weight = np.empty((64, 64, 56, 56), np.float32), np.empty((64, 64, 3, 3), np.float32)
    plan = packed.program(choice.unfolded(problem_of(layer, x, weight)[0], recipe("auto"), H100), recipe("auto"), H100)
    steps = [(name, role) for role in (Role.FIRST, Role.SECOND) for name in ("pack", "join_taps", "packed")]
    assert [(y.kernel.name, y.args.role) for y in plan.steps] == [*steps, ("repair", Role.FIRST)]
    assert plan.workspace < 2 * x.nbytes
