"""A product as plain sums in FP64.

`auto` has it for small results where |alpha| > 1 rules cuBLAS out, for batches of matrices that fill little of
cuBLAS's tiles, and where calling cuBLAS takes the host longer.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ape.algos import AUTOMATIC
from ape.arrays import ceil_div
from ape.costs import Card, Estimate
from ape.costs import device as costs
from ape.cuda.lower import passes
from ape.cuda.lower.arguments import DotArgs, Strides, number_defines, type_code
from ape.cuda.lower.main_loops import Draft
from ape.cuda.lower.packing import power_of_two_below
from ape.cuda.runtime import Arena, Kernel, Program
from ape.formats import DOUBLES, FLOAT32
from ape.problem import Product

_SIDES = (1, 4)
_THREADS = 512
_LEAST_SHARE = 16  # of k, for one thread, or in the wide kernel for one warp
_WIDE_SIDE, _WIDE_WARPS, _WARP = 16, 8, 32


class _Shares(NamedTuple):
    side: int  # of the square of entries that a group of threads takes
    tiles: int
    lanes: int  # threads in a group
    planes: int


def takes(problem: Product, card: Card) -> bool:
    is_real_product = problem.kind == "product" and not problem.is_integer and problem.dtype not in DOUBLES
    return problem.algo in AUTOMATIC and is_real_product and (problem.amplifies or beats_tiles(problem, card))


def beats_tiles(problem: Product, card: Card) -> bool:
    """Whether this is a batch of float32 matrices on which cuBLAS is clearly slower, because it pads each one."""
    theirs = costs.sgemm_by_tiles(card.rates, problem)
    if theirs < costs.LEAST_PADDED_SECONDS or not problem.a.dtype == problem.b.dtype == FLOAT32:
        return False
    return costs.DOTS_MARGIN * draft(problem, card).estimate.device < theirs


def _kernel(a: np.dtype, b: np.dtype, side: int) -> Kernel:
    return Kernel.of("dots", DotArgs, SIDE=side, A_TYPE=type_code(a), B_TYPE=type_code(b))


def kernels(a: np.dtype, b: np.dtype) -> list[Kernel]:
    return [*(_kernel(a, b, side) for side in _SIDES), passes.ADD_PLANES]


def wide_kernel(dtype: np.dtype) -> Kernel:
    return Kernel.of("wide_dots", DotArgs, **number_defines(dtype))


def _is_wide(problem: Product) -> bool:
    return problem.is_complex or problem.dtype in DOUBLES


def if_quicker(problem: Product, card: Card) -> Draft | None:
    """Return the draft if the host's time counts and the kernel ends within it. Float32 has quicker kernels still."""
    inputs = {x.dtype for x in problem.inputs_by_name.values()}
    fits = (
        inputs == {problem.dtype} and not any(problem.conjugates)
        if _is_wide(problem)
        else problem.a.dtype.itemsize == problem.b.dtype.itemsize == 2
    )
    if not (problem.counts_host and fits):
        return None
    own = _wide_draft(problem, card) if _is_wide(problem) else draft(problem, card)
    return own if own.estimate.launches == 1 and own.estimate.device <= own.estimate.host else None


def _shares(problem: Product, card: Card) -> _Shares:
    side = max(_SIDES) if problem.m * problem.n > 2 else min(_SIDES)
    tiles = problem.matrices * ceil_div(problem.m, side) * ceil_div(problem.n, side)
    threads = max(min(card.sms * _THREADS // tiles, problem.k // _LEAST_SHARE), 1)
    lanes = min(power_of_two_below(threads), _THREADS)
    return _Shares(side, tiles, lanes, threads // lanes)


def draft(problem: Product, card: Card) -> Draft:
    side, tiles, lanes, planes = shares = _shares(problem, card)
    is_scattered = lanes > 1 and max(problem.m, problem.n) > side
    loads, serial = 2 * side * tiles * problem.k, problem.k * side // (lanes * planes)
    seconds = costs.dots(card.rates, problem, loads=loads, serial=serial, is_scattered=is_scattered)
    seconds += costs.add_planes(card.rates, planes, problem.out.size)
    return Draft(Estimate(seconds, launches=1 + (planes > 1)), partial(_program, problem, shares, card))


def _wide_draft(problem: Product, card: Card) -> Draft:
    tiles = problem.matrices * ceil_div(problem.m, _WIDE_SIDE) * ceil_div(problem.n, _WIDE_SIDE)
    warps = min(power_of_two_below(problem.k // _LEAST_SHARE), _WIDE_WARPS)
    waves = ceil_div(ceil_div(tiles * warps, _WIDE_WARPS), card.sms)
    seconds = costs.wide_dots(card.rates, problem, waves=waves, steps=ceil_div(problem.k, warps * _LEAST_SHARE))
    shares = _Shares(_WIDE_SIDE, tiles, warps * _WARP, 1)
    return Draft(Estimate(seconds, launches=1), partial(_program, problem, shares, card))


def _program(problem: Product, shares: _Shares, card: Card) -> Program:
    (side, tiles, lanes, planes), arena = shares, Arena()
    a, b = Strides.of(problem.a), Strides.of(problem.b.transposed())
    room = passes.room_for_planes(problem, planes, (problem.m, problem.n), arena)
    args = DotArgs.of(problem, a=a, b=b, k=problem.k, lanes=lanes, **room)
    kernel = wide_kernel(problem.dtype) if _is_wide(problem) else _kernel(problem.a.dtype, problem.b.dtype, side)
    threads = _WIDE_WARPS * _WARP if _is_wide(problem) else _THREADS
    multiply = args.launch(kernel, (ceil_div(tiles * lanes, threads), planes), threads)
    return Program((multiply, *passes.add_planes(problem, room, card)), arena.size)
