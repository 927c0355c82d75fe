"""A batch whose matrices are given by arrays of addresses."""

from dataclasses import replace

import pytest

from ape.cuda.runtime.executor import Executable
from ape.planner.by_pointers import plan_by_pointers
from ape.problem import Operands
from tests.support.problems import H100, problem

A, B, OUT, WORKSPACE = (i << 40 for i in range(1, 5))


@pytest.mark.parametrize("adds", [False, True])
@pytest.mark.parametrize(("limit", "firsts"), [(1 << 30, [0]), (3 << 20, [0, 13, 26])])
def test_each_part_is_gathered_multiplied_and_scattered(paper, adds, limit, firsts):
    one = problem(130, 70, 90, "fp32t")
    plan = plan_by_pointers(replace(one, c=one.out if adds else None), 37, limit, H100)
    queued = paper.during(Executable(plan.program, 0), Operands(a=A, b=B, c=OUT, out=OUT, workspace=WORKSPACE), 0, None)
    copies = [x.call for x in queued if x.name == "copy_by_pointers"]
    assert [x["a"] for x in copies] == [array + 8 * first for first in firsts for array in (A, B, *[OUT] * (1 + adds))]
    product, places = queued[2 + adds].call, [x["out"] for x in copies[: 3 + adds]]
    assert [product[name] for name in ("a", "b", *["c"] * adds, "out")] == places
    assert (plan.workspace <= limit, plan.problem.matrices) == (True, 37)


def test_one_product_must_fit():
    with pytest.raises(MemoryError, match="copies of one product"):
        plan_by_pointers(problem(1024, 1024, 1024), 2, 16 << 20, H100)
