"""A convolution in plain FP32."""

from functools import partial
from typing import NamedTuple

from ape.algos import AnyRecipe
from ape.arrays import ceil_div
from ape.costs import Card, Estimate
from ape.costs import device as costs
from ape.cuda.lower.arguments import Strides
from ape.cuda.lower.convolution import depthwise, unfolding
from ape.cuda.lower.convolution.arguments import DirectArgs, Source
from ape.cuda.lower.main_loops import Draft, MainLoops
from ape.cuda.lower.packing import power_of_two_below
from ape.cuda.runtime import Kernel, Program
from ape.problem import Convolution

_WIDE_THREADS = 128
_THIN_THREADS = 256
_LEAST_SHARE = 16  # of k, for one thread

THIN = Kernel.of("convolve_thin", DirectArgs)


class Block(NamedTuple):
    """The shape of a block of the wide kernel."""

    pixels: int
    width: int
    per_sm: int  # blocks that share a multiprocessor

    @property
    def kernel(self) -> Kernel:
        shape = {"PIXELS": self.pixels, "WIDTH": self.width, "BLOCKS": self.per_sm}
        return Kernel.of("convolve_wide", DirectArgs, THREADS=_WIDE_THREADS, **shape)


BLOCKS = (Block(2, 32, 4), Block(2, 16, 6), Block(4, 4, 6), Block(4, 1, 8))
KERNELS = (*(block.kernel for block in BLOCKS), THIN, *depthwise.KERNELS)


class _Tiling(NamedTuple):
    seconds: float  # an estimate
    kernel: Kernel
    blocks: int
    threads: int
    threads_per_entry: int = 1


def _wide(problem: Convolution, block: Block, card: Card) -> _Tiling:
    rows = _WIDE_THREADS * block.pixels
    blocks = problem.matrices * ceil_div(problem.m, rows) * ceil_div(problem.n, block.width)
    is_scattered = abs(problem.a.strides[-2]) >= 32  # a warp then reads 32 sectors at a time
    seconds = costs.convolve_wide(
        card.rates, windows=blocks * rows, width=block.width, k=problem.k, is_scattered=is_scattered
    )
    return _Tiling(seconds, block.kernel, blocks, _WIDE_THREADS)


def _thin(problem: Convolution, card: Card) -> _Tiling:
    entries = problem.out.size
    threads = power_of_two_below(min(costs.BUSY_THREADS // entries, problem.k // _LEAST_SHARE, _THIN_THREADS))
    seconds = costs.convolve_thin(card.rates, entries=entries, k=problem.k, threads_per_entry=threads)
    return _Tiling(seconds, THIN, ceil_div(entries * threads, _THIN_THREADS), _THIN_THREADS, threads)


def _choose(problem: Convolution, card: Card) -> _Tiling:
    tilings = {"wide": [_wide(problem, block, card) for block in BLOCKS], "thin": [_thin(problem, card)]}
    wanted = problem.override and tilings.get(problem.override.form or "")
    return min(wanted or [*tilings["wide"], *tilings["thin"]], key=lambda tiling: tiling.seconds)


def draft(problem: Convolution, recipe: AnyRecipe, card: Card, loops: MainLoops) -> Draft:
    if depthwise.takes(problem) and not (problem.override and problem.override.form):
        return depthwise.draft(problem, card)
    tiling = _choose(problem, card)
    return Draft(Estimate(tiling.seconds, launches=1), partial(_program, problem, tiling))


def _program(problem: Convolution, tiling: _Tiling) -> Program:
    how, out = unfolding.by_windows(problem), problem.out
    product = how.product
    a, b = (Source(Strides.of(x)) for x in (product.a, product.b.transposed()))
    is_channels_last = abs(out.strides[-1] if problem.n > 1 else out.strides[0]) < abs(out.strides[-2])
    work = {"threads_per_entry": tiling.threads_per_entry, "is_channels_last": is_channels_last}
    args = DirectArgs.of(product, a=a, b=b, k=problem.k, windows=how.windows, **work)
    return Program((args.launch(tiling.kernel, (tiling.blocks, 1), tiling.threads),))
