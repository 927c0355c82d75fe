"""Panels are loops in a program, which reach each part of the result once, however many there are."""

import itertools
from collections import Counter
from dataclasses import dataclass, replace

from hypothesis import given
from hypothesis import strategies as st

from ape.algos import Algo
from ape.arrays import HOST, view_of
from ape.cuda.lower.main_loops import UNKNOWN, Draft
from ape.cuda.runtime import Program, executor
from ape.cuda.runtime.encoding import encode
from ape.dispatch.checks.convolution import convolution_for, options_of
from ape.planner.panels import within_limit
from ape.planner.plan import plan
from ape.problem import Operands, Problem
from tests.support.convolution import layers
from tests.support.problems import H100, problem


@dataclass
class Visit:
    part: Problem
    seen: list

    def run(self, operands, log):
        self.seen.append((self.part, operands.a, operands.b, operands.out))


def assert_each_panel_runs_once(whole, most_entries):
    seen = []
    fitted = within_limit(
        whole, lambda part: Draft(UNKNOWN, lambda: Program((Visit(part, seen),), part.out.size)), most_entries
    )
    executor.Executable(fitted.program, HOST)(Operands(), 0, None)
    if fitted.panels == 1:
        assert seen == [(whole, 0, 0, 0)]
        return
    shape, expected = seen[0][0].out.shape, []
    for origin in itertools.product(*map(range, [0] * len(shape), whole.out.shape, shape)):
        if not whole.symmetric or origin[1] < origin[0] + shape[0]:
            sides = tuple(min(side, end - at) for side, end, at in zip(shape, whole.out.shape, origin, strict=True))
            expected.append((*whole.part(origin, sides), whole.out.offset(origin)))
    assert Counter(seen) == Counter(expected)


@given(m=st.integers(1, 40), n=st.integers(1, 40), most=st.integers(1, 400), is_symmetric=st.booleans())
def test_the_panels_of_a_product(m, n, most, is_symmetric):
    assert_each_panel_runs_once(replace(problem(m, m if is_symmetric else n, 3), symmetric=is_symmetric), most)


@given(layer=layers(), share=st.integers(2, 200), padding=st.sampled_from([None, 9]))
def test_the_panels_of_a_convolution(layer, share, padding):
    options = layer.options | ({"padding": padding} if padding and not layer.transposed else {})
    x, weight = (view_of(array, "x").geometry for array in layer.operands()[:2])
    whole, _ = convolution_for(x, weight, None, None, options_of(**options), 0, Algo.AUTO, None, None)
    for sliding in (whole, replace(whole, out=whole.out._replace(shape=(1, 1, *whole.out.shape[2:])))):
        assert_each_panel_runs_once(sliding, max(sliding.out.size // share, 1))


def test_a_million_panels_make_a_short_program():
    planned = plan(problem(2**20 + 5, 2**19 + 5, 2048, "fp32f"), 5 << 20, H100)
    assert planned.panels > 10**6
    assert len(encode(planned.program)) < 30_000
