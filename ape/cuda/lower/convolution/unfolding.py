"""The ways to make matrices of a convolution, and the packing of two of them.

By windows, each row of A is a whole window, so a pixel is packed once for every tap. Any main loop takes that.
By pixels, each row is one pixel's channels, and the main loop reads the same rows again for each tap, further on.
By lanes, which suits a weight's gradient, it reads the same lines again for each window: see `lanes`.
"""

import math
from dataclasses import dataclass, replace

from ape.algos import Scheme, certificate
from ape.arrays import Geometry, ceil_div, round_up
from ape.costs import Card
from ape.costs import device as costs
from ape.cuda.lower.arguments import LINE_BYTES, FloatArgs, Operand, Role, Strides
from ape.cuda.lower.convolution import gather
from ape.cuda.lower.convolution.arguments import ConvolutionArgs
from ape.cuda.lower.convolution.gather import Digit, Gather, Taps, Windows
from ape.cuda.lower.convolution.grids import Grid
from ape.cuda.lower.packing import MAX_STRIP, SCAN_BYTES, Packer, Packing, in_one_cluster_size, launch, operand
from ape.cuda.runtime import Arena, Kernel, Launch
from ape.problem import Convolution, Product

EXTRA_ROWS = 8  # rows that the main loop reads past its tile
_JOIN_THREADS = 256
_TALLEST_TILE = 256


@dataclass(frozen=True)
class Unfolding(Packer):
    """A convolution by windows. The strides within a matrix of its `product` are only hints."""

    source: Convolution
    windows: Windows  # of whole windows

    form = "windows"
    has_taps = True

    def new_values(self, row_unit: int) -> int:
        return self.values()

    def gathering(self, card: Card) -> float:
        """Return the seconds that the convolution takes beyond those of a plain product of its size."""
        source = self.source
        if not source.has_long_filters:
            return self._gathering(card, is_in_windows=True)
        n_bytes = source.a.nbytes + source.b.nbytes + 4 * source.matrices * self.values()
        return costs.gathering_long_windows(card.rates, n_bytes, _has_images_last(source))

    def _gathering(self, card: Card, is_in_windows: bool) -> float:
        source, out = self.source, self.source.out
        apart = 0 if gather.is_channels_last(source.a) else source.matrices * self.new_values(1)
        has_taps, run = math.prod(source.taps) > 1, source.phase_groups[-1].count if source.phase_groups else 1
        has_holes = not gather.is_channels_last(out) and abs(out.strides[-2]) > run * out.dtype.itemsize
        return costs.gathering(
            card.rates,
            in_windows=apart if has_taps and is_in_windows else 0,
            skipping=apart if source.slides[-1].stride > 1 else 0,
            filter_bytes=source.b.nbytes if has_taps or source.phase_groups else 0,
            interleaved=out.size if has_holes else 0,
        )

    def pack(
        self, kernel: Kernel, packing: Packing, card: Card, arena: Arena, fields: dict[str, object]
    ) -> tuple[list[Launch], FloatArgs]:
        """Pack whole windows. The rows that the main loop reads past A's last tile are B's scans, and go unused."""
        lines = packing.lines(self.product.k)
        a = self.windows.a._replace(lines=lines)
        first = operand(a.matrix(self.source.a, self.product.m), 0, lines, packing, card, arena)
        args = self._packing_arguments(a, first, self.windows.b, packing, card, arena, fields)
        windows = self.windows._replace(taps=Taps(1, Digit.of(lines // packing.line_unit)))
        return [launch(kernel, args, card, args.role == Role.SECOND)], replace(args, windows=windows)

    def _packing_arguments(
        self,
        a: Gather,
        first: Operand,
        b: Gather,
        packing: Packing,
        card: Card,
        arena: Arena,
        fields: dict[str, object],
    ) -> ConvolutionArgs:
        lines = packing.lines(self.product.k)
        second = operand(b.matrix(self.source.b, self.product.n), 1, lines, packing, card, arena)
        first, second = in_one_cluster_size(first, second)
        sizes = {"k": self.source.k, "lines": lines, "swizzle": packing.swizzled}
        windows = self.windows._replace(a=a, b=b._replace(lines=lines))
        return ConvolutionArgs.of(self.product, a=first, b=second, windows=windows, **sizes, **fields)


@dataclass(frozen=True)
class ByPixels(Unfolding):
    grid: Grid
    sharing: Convolution | None  # if several convolutions share their packed pixels, the one that packs them

    form = "pixels"
    launches = 2

    @property
    def can_repack(self) -> bool:
        return self.sharing is None

    @property
    def packs_a(self) -> bool:
        return self.sharing is None or self.sharing is self.source

    @property
    def packed_rows(self) -> int:
        """The rows of A that any tile may read."""
        m, taps = self.product.m, (self.sharing or self.source).taps
        reach = (math.prod(self.grid.phases) - 1) * m + self.grid.reach(taps)
        return round_up(round_up(m, _TALLEST_TILE) + reach + EXTRA_ROWS, MAX_STRIP)

    def values(self) -> int:
        return super().values() // math.prod(self.source.taps) * math.prod(self.grid.phases)

    def new_values(self, row_unit: int) -> int:
        return self.values() if self.packs_a else 0

    def gathering(self, card: Card) -> float:
        return self._gathering(card, is_in_windows=False)

    def arena(self, packing: Packing, card: Card) -> Arena:
        """Return the start of the workspace, which holds any pixels that several products share."""
        arena = Arena()
        if self.sharing:
            self._pixels(packing, card, arena)
        return arena

    def _pixels(self, packing: Packing, card: Card, arena: Arena) -> tuple[Gather, Operand]:
        pixels = gather.of_pixels(self.sharing or self.source, self.grid.phases, self.grid.lengths)
        matrix = pixels.matrix(self.source.a, self.product.m * math.prod(self.grid.phases))
        lines = packing.lines(self.product.k) // math.prod(self.source.taps)
        padded = replace(packing, row_units=(self.packed_rows, 0))
        return pixels._replace(lines=lines), operand(matrix, 0, lines, padded, card, arena)

    def pack(
        self, kernel: Kernel, packing: Packing, card: Card, arena: Arena, fields: dict[str, object]
    ) -> tuple[list[Launch], FloatArgs]:
        """Pack the pixels, and join their scans into the windows' with a second launch."""
        product, source, grid, scheme = self.product, self.source, self.grid, packing.scheme
        assert isinstance(scheme, Scheme)
        a, first = self._pixels(packing, card, Arena() if self.sharing else arena)
        count, channels = math.prod(source.taps), source.a.shape[-1]
        padded_channels = a.lines * LINE_BYTES // scheme.itemsize
        b = gather.of_padded_filters(source, padded_channels)
        args = self._packing_arguments(a, first, b, packing, card, arena, fields)
        first, padded = args.a, round_up(product.m, packing.row_units[0])
        to_pack = args if self.packs_a else replace(args, a=first._replace(matrices=0))
        scans, factors = (arena.take(first.matrices * padded * size) for size in (SCAN_BYTES["floats"], 4 * count))
        steps, axes = Digit.of(a.lines // packing.line_unit), grid.tap_axes(source.taps, product.m)
        skipped = grid.reach((self.sharing or source).taps) - grid.reach(source.taps)
        tap_step, channel_step = (channels, 1) if gather.is_channels_last(source.a) else (1, count)
        along_k = Digit.of(padded_channels), channels, tap_step, channel_step
        taps = Taps(count, steps, axes, skipped, first.padded_rows, first.scans, factors, *along_k)
        first = first._replace(strides=Strides.of(product.a), rows=product.m, padded_rows=padded, scans=scans)
        args = replace(args, a=first, windows=self.windows._replace(taps=taps))
        blocks = min(ceil_div(first.matrices * padded, _JOIN_THREADS), 8 * card.sms)
        join = args.launch(join_kernel(scheme), (blocks, 1), _JOIN_THREADS)
        return [launch(kernel, to_pack, card, args.role == Role.SECOND), join], args


def as_matrices(problem: Convolution, windows: Windows, m: int, k: int) -> Product:
    def by_columns(x: Geometry) -> Geometry:  # with no row stride, a lane of the finish keeps to one row
        column = x.strides[-1] if problem.n > 1 else x.dtype.itemsize
        return x._replace(shape=(*problem.batch, m, problem.n), strides=(x.strides[0], 0, column))

    matrices = windows.a.matrix(problem.a, m), windows.b.matrix(problem.b, problem.n)
    a, b = (x._replace(shape=(*x.shape[:2], k)) for x in matrices)
    arrays = a, b.transposed(), problem.c and by_columns(problem.c), by_columns(problem.out)
    return Product(*arrays, problem.algo, None, problem.override, problem.low_workspace)


def _has_images_last(problem: Convolution) -> bool:
    """Whether neighbouring images are neighbours in memory, as in the gradient of a channels-last weight."""
    return abs(problem.a.strides[1]) < abs(problem.a.strides[-2])


def by_windows(problem: Convolution) -> Unfolding:
    """Return the unfolding by windows, in which neighbouring rows are neighbours in memory."""
    windows = gather.of_convolution(problem, problem.outputs, problem.a.shape[1] if _has_images_last(problem) else 0)
    return Unfolding(as_matrices(problem, windows, problem.m, problem.k), problem, windows)


def by_pixels(problem: Convolution, step: int, sharing: Convolution | None) -> ByPixels:
    """Return the unfolding for `step` values of k at a time. Its windows are the ends of those of any `sharing`."""
    grid, k = Grid.of(sharing or problem), math.prod(problem.taps) * round_up(problem.a.shape[-1], step)
    windows = gather.of_convolution(problem, grid.lengths)
    return ByPixels(as_matrices(problem, windows, grid.places, k), problem, windows, grid, sharing)


def join_kernel(scheme: Scheme) -> Kernel:
    limits = {"TOP": scheme.exponents.top, "FLOOR": scheme.exponents.floor, "ALLOWANCE": certificate.ALLOWANCE}
    return Kernel.of("join_taps", ConvolutionArgs, **limits)
