"""A convolution in plain FP32, with no workspace. Pure: nothing here touches a device."""

from typing import NamedTuple

from ape.costs.cards import Card
from ape.cuda.lower import unfolding
from ape.cuda.lower.layout import ceil_div
from ape.cuda.runtime.compiler import Kernel
from ape.cuda.runtime.program import Launch
from ape.problem import Convolution

_WIDE_THREADS = 128
_THIN_THREADS = 256
_BUSY_THREADS = 1 << 18  # that keep a large GPU busy
_LEAST_SHARE = 16  # of k, for a member of a team

THIN = Kernel.of("convolve_thin")


class Block(NamedTuple):
    """Of the wide kernel."""

    pixels: int
    width: int
    neighbours: int  # blocks that share a multiprocessor

    @property
    def kernel(self) -> Kernel:
        shape = {"PIXELS": self.pixels, "WIDTH": self.width, "BLOCKS": self.neighbours}
        return Kernel.of("convolve_wide", THREADS=_WIDE_THREADS, **shape)


BLOCKS = (Block(2, 32, 4), Block(2, 16, 6), Block(4, 4, 6), Block(4, 1, 8))
KERNELS = (*(block.kernel for block in BLOCKS), THIN)


class Way(NamedTuple):
    seconds: float  # an estimate
    kernel: Kernel
    blocks: int
    threads: int
    threads_per_entry: int = 1


def _wide(problem: Convolution, block: Block, card: Card) -> Way:
    x, rows = problem.a, _WIDE_THREADS * block.pixels
    blocks = problem.matrices * ceil_div(problem.m, rows) * ceil_div(problem.n, block.width)
    is_scattered = abs(x.strides[-2]) >= 32  # a warp then reads 32 sectors at a time
    step = max(5.7e-14 * block.width + 4e-13, 4e-12 * is_scattered)
    busy = blocks * rows * (1.2e-11 + 2.7e-13 * block.width + problem.k * step) / card.rates.fp32
    return Way(5e-6 + max(busy, 1.5e-7 * problem.k), block.kernel, blocks, _WIDE_THREADS)


def _thin(problem: Convolution, card: Card) -> Way:
    entries = problem.out.size
    threads_per_entry = (
        1 << max(min(_BUSY_THREADS // entries, problem.k // _LEAST_SHARE, _THIN_THREADS), 1).bit_length() - 1
    )
    busy = entries * (2e-11 + problem.k * 1.2e-12 * (1 + 3 * threads_per_entry / _THIN_THREADS)) / card.rates.fp32
    blocks = ceil_div(entries * threads_per_entry, _THIN_THREADS)
    return Way(4e-6 + max(busy, 2e-7 * problem.k / threads_per_entry), THIN, blocks, _THIN_THREADS, threads_per_entry)


def choose(problem: Convolution, card: Card) -> Way:
    ways = {"wide": [_wide(problem, block, card) for block in BLOCKS], "thin": [_thin(problem, card)]}
    wanted = problem.override and ways.get(problem.override.form or "")
    return min(wanted or [*ways["wide"], *ways["thin"]], key=lambda way: way.seconds)


def launch(problem: Convolution, card: Card) -> Launch:
    way, layout, out = choose(problem, card), unfolding.by_windows(problem).layout(), problem.out
    channel_stride = abs(out.strides[-1] if problem.n > 1 else out.strides[0])
    layout = layout._replace(
        a=layout.a._replace(cluster_size=way.threads_per_entry), swapped=channel_stride < abs(out.strides[-2])
    )
    return Launch(way.kernel, layout, (way.blocks, 1), way.threads)
