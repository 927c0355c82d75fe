"""The device's time, in seconds.

The constants come from graph replays of random shapes on an H200, none of them a benchmark's: a least-squares fit,
rounded. They rank choices, and do not predict times. Other cards scale them by their rates. For a product no term
depends on strides or addresses, so a view takes the same path as its copy.
"""

from typing import NamedTuple

from ape.arrays import ceil_div, round_up
from ape.costs.cards import Rates
from ape.problem import Problem

_US = 1e-6
DGEMM_RATE = 57e12  # cuBLAS's best, in FLOP/s

# The packed main loop's rate, relative to the largest tile's, by the tile's rows and columns and the cluster's size.
TILE_EFFICIENCY = {(256, 128, 2): 1.0, (128, 128, 2): 0.95, (128, 64, 2): 0.85, (256, 128, 1): 0.9, (256, 64, 1): 0.7}
POINTWISE_MARGIN = 1.25  # the streamed kernel's estimate is this much too low for a short k
DOTS_MARGIN = 2.5  # of plain sums over cuBLAS on a batch. Their estimate is this much too low in the worst layouts.
LEAST_PADDED_SECONDS = 10e-6  # a batch that cuBLAS finishes sooner is bound by the host
LEAST_SLICE_LINES = 16  # the fewest lines of k for which a split-k slice repays its plane
INVARIANT_PLANES_K = 32768  # under batch invariance a shorter k gets no planes, which are slow for many rows
BUSY_THREADS = 1 << 18  # enough threads to keep a large GPU busy
LEAST_WORK_FOR_FALLBACK = 3 << 30  # terms. From here on, the fallback's idle launches take under 2% of the time.
FORESEEN_K = 512  # of a long k, that is packed first for a forecast
FALLBACK_OVER_REPAIR = 0.6  # the time of fp32b, with its packing, over that of FP64
LEAST_K_FOR_FALLBACK = 64  # below it, writing the result takes longer than multiplying in FP64


class Streaming(NamedTuple):
    """The parts of a streaming kernel's time, in microseconds."""

    start_and_finish: float
    step: float
    reading: float  # the time to read both operands whole

    def seconds(self, waves: int, steps: int) -> float:
        """Return the time of blocks that each take these many steps along k."""
        start_and_finish, step, reading = self
        return (1 + max(waves * (start_and_finish + steps * step), start_and_finish + reading)) * _US


def streaming(rates: Rates, kernel: str, width: int, used: int, ragged: bool, n_bytes: int) -> Streaming:
    """Return the times of a streaming kernel whose blocks each finish `used` of their tile's `width` columns."""
    if kernel == "streamed":
        start_and_finish = 2.3 + 0.026 * width + 0.005 * used
        step = 0.3 + 0.0066 * width / rates.tensor_per_sm + 0.31 * ragged  # ragged rows are copied value by value
    else:
        start_and_finish = 3.0 + 0.032 * width
        step = max(0.84 + 0.0046 * width, 0.011 * width / rates.tensor_per_sm) + 0.17 * ragged
    reading = n_bytes / ((3.15e12 if kernel == "streamed" else 3.5e12) * rates.memory) / _US
    return Streaming(start_and_finish, step, reading)


def pack_short(rates: Rates, rows: int, k: int) -> float:
    return (2.1 + 0.88e-3 * min(k, 8192) + 3.8e-6 * rows * k / rates.memory) * _US


def add_planes(rates: Rates, planes: int, entries: int) -> float:
    return (2.45 + planes * (0.16 + 6.6e-6 * entries / rates.memory)) * _US if planes > 1 else 0


def tile_work(tile: tuple[int, int, int], products: int, is_sliced: bool) -> float:
    """Return the work per entry of a tile, in products of a line. Its start and finish count 12, or 48 if sliced."""
    return products / TILE_EFFICIENCY[tile] + (48 if is_sliced else 12)


def packed(rates: Rates, *, pack_bytes: int, work: float, k: int, entries: int, has_fallback: bool) -> float:
    """Return the time to pack and multiply. `work` is the busiest block's, in the units of `tile_work`."""
    launches = 8 + 4.5 * has_fallback + 0.25e-3 * min(k, 8192)
    moving = (0.45e-6 * pack_bytes + 2.55e-6 * entries) / rates.memory
    return (launches + moving + 8.3e-6 * work / rates.tensor_per_sm) * _US


def is_worth_foreseeing(rates: Rates, problem: Problem) -> bool:
    """Whether packing takes some twenty times as long as the two launches that could find it needless."""
    return problem.k >= 16 * FORESEEN_K and problem.matrices * (problem.m + problem.n) * problem.k >= 4e7 * rates.memory


def gathering(rates: Rates, *, in_windows: int, skipping: int, filter_bytes: int, interleaved: int) -> float:
    """Return the time that a convolution takes beyond `packed`, which reads and writes along rows.

    It gathers some values as windows of separate channels, and some `skipping` their neighbours. Its `interleaved`
    entries share their sectors with those of another launch.
    """
    return 14e-6 + 1e-12 * (3.2 * in_windows + 0.9 * skipping + 1.5 * filter_bytes + 6.3 * interleaved) / rates.memory


def gathering_long_windows(rates: Rates, n_bytes: int, is_channels_last: bool) -> float:
    """Return the time beyond `packed` for a weight's gradient. `n_bytes` counts its operands and its windows."""
    return 14e-6 + (1.5e-12 if is_channels_last else 0.7e-12) * n_bytes / rates.memory


def around_lanes(rates: Rates, *, scanned_bytes: int, scattered: int) -> float:
    """Return the time beyond `packed` for lanes, which scan their operands first and may write one entry a sector."""
    return 45e-6 + (scanned_bytes / 3.7e12 + 11e-12 * scattered) / rates.memory


def pieces_on_cublas(rates: Rates, problem: Problem, calls: int, products: int) -> float:
    moved = 3 * (problem.a.nbytes + problem.b.nbytes) + 2 * calls * problem.out.nbytes
    work = 2 * problem.out.size * problem.k * products
    return (calls + 3) * 8e-6 + moved / (4e12 * rates.memory) + work / (6e14 * rates.tensor)


def expand(rates: Rates, n_bytes: int) -> float:
    return 3e-6 + 3 * n_bytes / (2.5e12 * rates.memory)


def scaled_sum(rates: Rates, n_bytes: int) -> float:
    return 3e-6 + n_bytes / (2.5e12 * rates.memory)


def transpose(rates: Rates, n_bytes: int) -> float:
    """Return the time of the plain copy kernel, when it reads across the rows."""
    return 3e-6 + 2e-12 * n_bytes / rates.memory


def passes(rates: Rates, casts: list[int], finished: list[int]) -> float:
    """Return the time to widen operands with these many values, and to finish results with these many entries."""
    moved = [12 * size for size in casts] + [8 * size for size in finished]
    return sum(2e-6 + n_bytes / (3e12 * rates.memory) for n_bytes in moved)


def sgemm(rates: Rates, problem: Problem) -> float:
    """Return cuBLAS's time in FP32. A complex product is four real ones, but has only twice the bytes."""
    m, n, k, parts = problem.m, problem.n, problem.k, 1 + problem.is_complex
    megabytes = 4e-6 * parts * problem.matrices * ((m + n) * k + m * n) / rates.memory
    if min(m, n) == 1:
        return (2.3 + 0.6 * min(k / 128, 1) + 0.6 * min(k / 2048, 1) + 0.25 * megabytes) * _US
    megaflops = 2e-6 * parts**2 * problem.matrices * round_up(m, 16) * round_up(n, 16) * k / rates.fp32
    seconds = (2.7 + 2.0 * min(k / 128, 1) + 4.4 * min(k / 2048, 1) + 0.02 * megaflops + 0.34 * megabytes) * _US
    return max(seconds, sgemm_by_tiles(rates, problem))


def sgemm_by_tiles(rates: Rates, problem: Problem) -> float:
    """Return the least time of a real batch with a short side, where each matrix gets whole tiles, or else 0."""
    if problem.is_complex or problem.matrices == 1 or not 1 < min(problem.m, problem.n) <= 32:
        return 0
    return 1e-9 * problem.matrices * ceil_div(max(problem.m, problem.n), 32) * (1.5 + 0.01 * problem.k) / rates.fp32


def dgemm(rates: Rates, problem: Problem) -> float:
    """Return cuBLAS's time in FP64 at its best, since the emulation that it is weighed against varies less."""
    m, n, k, parts = problem.m, problem.n, problem.k, 1 + problem.is_complex
    summing = 2 * parts**2 * problem.matrices * m * n * k / (DGEMM_RATE * rates.fp64)
    return 3e-6 + max(summing, 8 * parts * problem.matrices * ((m + n) * k + m * n) / (4e12 * rates.memory))


def dots(rates: Rates, problem: Problem, *, loads: int, serial: int, is_scattered: bool) -> float:
    """Return the time of plain FP64 sums. The threads load `loads` values in all, and `serial` each of one operand."""
    moved = (problem.a.nbytes + problem.b.nbytes) * (1 + is_scattered) + problem.out.nbytes
    busy = (loads + 4 * problem.out.size) / (1.5e12 * rates.fp32)
    summing = 2 * (problem.out.size * problem.k + loads) / (67e12 * rates.fp64)  # it widens each load too
    return 3e-6 + max(moved / (3.5e12 * rates.memory), busy, summing, 4e-8 * serial)


def wide_dots(rates: Rates, problem: Problem, *, waves: int, steps: int) -> float:
    """Return the time of that kernel, whose multiprocessors each take `waves` blocks of these many steps."""
    parts = 1 + problem.is_complex
    step = max(0.6 * parts, 0.13 * parts**2 / rates.fp64_per_sm)
    return (2.5 + waves * (0.5 + steps * step)) * _US


def hgemm(rates: Rates, problem: Problem) -> float:
    moved = problem.a.nbytes + problem.b.nbytes + problem.out.nbytes
    return 3e-6 + max(2 * problem.out.size * problem.k / (7e14 * rates.tensor), moved / (4e12 * rates.memory))


def convolve_wide(rates: Rates, *, windows: int, width: int, k: int, is_scattered: bool) -> float:
    """Return the time of a direct convolution whose threads each take `width` output channels of a window."""
    step = max(5.7e-14 * width + 4e-13, 4e-12 * is_scattered)
    return 5e-6 + max(windows * (1.2e-11 + 2.7e-13 * width + k * step) / rates.fp32, 1.5e-7 * k)


def convolve_thin(rates: Rates, *, entries: int, k: int, threads_per_entry: int) -> float:
    busy = entries * (2e-11 + k * 1.2e-12 * (1 + 3 * threads_per_entry / 256)) / rates.fp32
    return 4e-6 + max(busy, 2e-7 * k / threads_per_entry)


def sum_by_channels(rates: Rates, *, waves: int, turns: int, taps: int, n_bytes: int) -> float:
    """Return the time of a depthwise weight's gradient, whose threads each take `turns` runs of terms in a wave."""
    return 3e-6 + max(waves * (2e-6 + turns * taps * 0.35e-6), n_bytes / (3e12 * rates.memory))
