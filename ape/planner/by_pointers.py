"""Planning a batch whose matrices are given by arrays of addresses, in as many parts as the workspace limit needs."""

from dataclasses import replace

from ape.arrays import ceil_div
from ape.costs import Card, Estimate
from ape.costs import device as costs
from ape.cuda.lower.product import pointers
from ape.cuda.runtime import Program, Step, moved
from ape.cuda.runtime.program import Repeat
from ape.errors import ApeMemoryError
from ape.planner.plan import Plan, plan
from ape.problem import Product

_ARRAYS = ("a", "b", "out")
_ALIGNING = 4 * 256  # the most bytes that the arena adds


def plan_by_pointers(one: Product, count: int, limit: int, card: Card) -> Plan:
    """Plan `count` products like this one. Their copies take at most half of the workspace."""
    each = one.a.nbytes + one.b.nbytes + one.out.nbytes
    if not (most := limit // 2 // each):
        raise ApeMemoryError(f"The copies of one product take {each} bytes, and the workspace limit is {limit}.")
    size = ceil_div(count, ceil_div(count, most))
    steps: list[Step] = []
    plans, estimates, done = list[Plan](), list[Estimate](), 0
    for turns, matrices in (count // size, size), (1, count % size):
        if matrices:
            plans.append(part := _of_a_part(one, matrices, limit - matrices * each - _ALIGNING, card))
            assert part.program
            advances = dict.fromkeys(_ARRAYS, matrices * pointers.ADDRESS_BYTES)
            steps.append(
                moved(Repeat(turns, advances, (part.program,)), **dict.fromkeys(_ARRAYS, done * pointers.ADDRESS_BYTES))
            )
            estimates += [part.estimate] * turns
            done += turns * matrices
    program = Program(tuple(steps), max(x.workspace for x in plans))
    whole, entries = pointers.of_copies(one, count), plans[0].entries // size * count
    return replace(plans[0], problem=whole, program=program, estimate=Estimate.total(estimates), entries=entries)


def _of_a_part(one: Product, count: int, limit: int, card: Card) -> Plan:
    inner = plan(pointers.of_copies(one, count), limit, card)
    assert inner.program
    estimate = inner.estimate
    for x in filter(None, (one.a, one.b, one.c, one.out)):
        estimate = estimate.after(costs.passes(card.rates, [], [count * x.nbytes // 4]))
    return replace(inner, program=pointers.around(inner.program, one, count, card), estimate=estimate)
