"""A convolution in plain FP32, with no workspace. Pure: nothing here touches a device."""

from typing import NamedTuple

from ape.cuda import unfolding
from ape.cuda.compiler import Kernel
from ape.cuda.launch import Launch
from ape.cuda.layout import ceil_div, round_up
from ape.problem import Convolution

_WIDE_THREADS, _PIXELS, _WIDTH = 128, 4, 16
_THIN_THREADS = 256
_BUSY_THREADS = 1 << 18  # that keep a large GPU busy
_LEAST_SHARE = 16  # of k, for a member of a team

WIDE = Kernel.of("convolve_wide", THREADS=_WIDE_THREADS, PIXELS=_PIXELS, WIDTH=_WIDTH)
THIN = Kernel.of("convolve_thin")
KERNELS = (WIDE, THIN)


class Way(NamedTuple):
    seconds: float  # an estimate, on an H100
    kernel: Kernel
    blocks: int
    threads: int
    team: int = 1


def _wide(problem: Convolution) -> Way:
    rows, columns = round_up(problem.m, _WIDE_THREADS * _PIXELS), round_up(problem.n, _WIDTH)
    entries, x = problem.matrices * rows * columns, problem.a
    is_scattered = x.shape[-1] >= 8 and abs(x.strides[-1]) < abs(x.strides[-2])  # a warp then reads 32 sectors
    busy = entries * (1.5e-12 + problem.k * (2e-13 if is_scattered else 6e-14))
    blocks = entries // (_WIDE_THREADS * _PIXELS * _WIDTH)
    return Way(5e-6 + max(busy, 1.5e-7 * problem.k), WIDE, blocks, _WIDE_THREADS)


def _thin(problem: Convolution) -> Way:
    entries = problem.out.size
    team = 1 << max(min(_BUSY_THREADS // entries, problem.k // _LEAST_SHARE, _THIN_THREADS), 1).bit_length() - 1
    busy = entries * (8e-12 + problem.k * 8e-13 * (1 + 3 * team / _THIN_THREADS))
    blocks = ceil_div(entries * team, _THIN_THREADS)
    return Way(4e-6 + max(busy, 2e-7 * problem.k / team), THIN, blocks, _THIN_THREADS, team)


def choose(problem: Convolution) -> Way:
    ways = {"wide": _wide(problem), "thin": _thin(problem)}
    wanted = problem.override.form if problem.override else None
    return ways[wanted] if wanted in ways else min(ways.values(), key=lambda way: way.seconds)


def launch(problem: Convolution) -> Launch:
    way, layout, out = choose(problem), unfolding.by_windows(problem).layout(), problem.out
    channel_stride = abs(out.strides[-1] if problem.n > 1 else out.strides[0])
    layout = layout._replace(a=layout.a._replace(team=way.team), swapped=channel_stride < abs(out.strides[-2]))
    return Launch(way.kernel, layout, (way.blocks, 1), way.threads)
