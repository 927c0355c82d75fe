"""Where the pack kernel puts an operand's pieces, and how its work is shared out."""

from dataclasses import dataclass, replace

from ape.algos import IntegerScheme, Scheme
from ape.arrays import Geometry, ceil_div, round_up
from ape.costs.cards import MAX_CLUSTER_SIZE, Card
from ape.cuda.lower.arguments import LINE_BYTES, SQUARE, FloatArgs, Operand, PackedArgs, Role, Strides, type_code
from ape.cuda.runtime import Arena, Kernel, Launch
from ape.problem import Problem, Product

MAX_STRIP = 64  # four threads share a line, so this many rows keep a block busy; rows are padded to it
SCAN_BYTES = {"floats": 16, "integers": 32}
PIECE_COUNTS = ("a_pieces", "b_pieces", "overflowed")  # the 32-bit words of piece_counts.cuh

_THREADS = 256
_PREPARED_UNIT = 256
_BLOCK_BYTES = 32 << 10  # of input for each block: what its registers hold between the scan and the split
_BLOCKS_PER_SM = 2
_SPARE_BLOCKS = 48  # for each multiprocessor
_MAX_BLOCKS = 1 << 20


@dataclass(frozen=True)
class Packing:
    """The shape that a main loop wants its operands in."""

    scheme: Scheme | IntegerScheme
    row_units: tuple[int, int]  # the rows of A and the columns of B are padded to multiples of these
    swizzled: bool  # [line][piece][row] for wgmma, rather than [piece][row][line] for cuBLAS
    line_unit: int = 1  # k is padded to a multiple of this many lines
    reuses_b: bool = False  # whether B's pieces are those of `prepared_operand`

    def lines(self, k: int) -> int:
        return round_up(line_count(k, self.scheme), self.line_unit)


def power_of_two_below(x: int) -> int:
    return 1 << max(x, 1).bit_length() - 1


def share_out(x: Geometry, rows: int, card: Card) -> tuple[int, int]:
    """Return how many of the `rows` make a strip, and how many blocks work on one strip."""
    *_, row_stride, k_stride = x.strides
    row_bytes = x.shape[-1] * x.dtype.itemsize
    most = MAX_CLUSTER_SIZE if card.has_clusters else 1
    plenty = 2 * card.sms
    held = power_of_two_below(most * _BLOCK_BYTES // row_bytes)  # the most rows that a cluster need not read twice
    if abs(k_stride) <= abs(row_stride):
        least = min(held, 4)  # so that their pieces are written in runs of 256 bytes
    elif held >= 4:  # neighbouring rows share sectors
        least = 8
    else:  # and cache lines, which matters once the second reading comes from memory
        least = max(power_of_two_below(rows * most // (plenty // 4)), 8)
    busy = power_of_two_below(MAX_STRIP * 32 // x.shape[-1])  # fewer rows than this would leave threads idle
    strip = power_of_two_below(min(_BLOCK_BYTES // row_bytes, rows // plenty))
    strip = min(max(strip, least, busy), MAX_STRIP)
    blocks = ceil_div(strip * row_bytes, _BLOCK_BYTES)
    needed = 2 * power_of_two_below(blocks - 1) if blocks > 1 else 1
    useful = power_of_two_below(min(plenty * strip // rows, strip * row_bytes // (16 << 10)))
    return strip, min(max(needed, useful), most)


def operand(x: Geometry, side: int, lines: int, packing: Packing, card: Card, arena: Arena) -> Operand:
    rows, count = x.shape[-2], packing.scheme.counts[side]
    padded = round_up(rows, packing.row_units[side])
    matrices = x.size // (rows * x.shape[-1]) if any(x.strides[:-2]) else 1
    strip, cluster_size = share_out(x, padded * matrices, card)
    matrix_bytes = count * padded * lines * LINE_BYTES
    if packing.swizzled:
        piece_bytes, line_bytes, row_bytes = padded * LINE_BYTES, count * padded * LINE_BYTES, LINE_BYTES
    else:
        piece_bytes, line_bytes, row_bytes = padded * lines * LINE_BYTES, LINE_BYTES, lines * LINE_BYTES
    scans = arena.take(matrices * padded * SCAN_BYTES[packing.scheme.kind])
    pieces = arena.take(matrices * matrix_bytes)
    distances = (matrix_bytes, piece_bytes, line_bytes, row_bytes)
    return Operand(Strides.of(x), rows, padded, matrices, strip, cluster_size, scans, pieces, *distances, type_code(x))


def line_count(k: int, scheme: Scheme | IntegerScheme) -> int:
    return ceil_div(k * scheme.itemsize, LINE_BYTES)


def prepared_operand(problem: Problem, packing: Packing, card: Card, arena: Arena) -> Operand:
    """Lay out B by itself, padded to suit any tile. An integer product's piece counts come first."""
    arena.take(4 * len(PIECE_COUNTS))
    padded = replace(packing, row_units=(0, _PREPARED_UNIT))
    return operand(problem.b.transposed(), 1, packing.lines(problem.k), padded, card, arena)


def in_one_cluster_size(a: Operand, b: Operand) -> list[Operand]:
    """Fit both operands to one launch, in which strips go to clusters of the larger size, or to single blocks.

    Either way a block keeps about the share that `share_out` gave it. With much less, its barriers take over.
    """
    size = max(a.cluster_size, b.cluster_size)

    def fitted(x: Operand) -> Operand:
        if x.cluster_size == 1 or 2 * x.cluster_size < size:
            return x._replace(cluster_size=1)
        return x._replace(cluster_size=size, strip=min(x.strip * size // x.cluster_size, MAX_STRIP))

    return [fitted(a), fitted(b)]


def is_triangular(problem: Problem) -> bool:
    """Whether there are squares above the diagonal to leave out."""
    return problem.owes_a_triangle and problem.n > SQUARE


def shares_pieces(problem: Problem, scheme: Scheme | IntegerScheme) -> bool:
    """Whether A's pieces serve as B's too."""
    return problem.symmetric and not scheme.blend


def lay_out(problem: Problem, packing: Packing, card: Card, arena: Arena) -> dict[str, object]:
    """Make room for both operands' pieces and scans, and return the fields of `PackedArgs` that describe them."""
    lines, triangular = packing.lines(problem.k), is_triangular(problem)
    if problem.owes_a_triangle:
        unit = SQUARE if triangular else max(packing.row_units)
        packing = replace(packing, row_units=(unit, unit))
    a = operand(problem.a, 0, lines, packing, card, arena)
    if shares_pieces(problem, packing.scheme):
        b = a
    elif packing.reuses_b:
        b = prepared_operand(problem, packing, card, Arena())._replace(is_prepared=True, cluster_size=1)
    else:
        b = operand(problem.b.transposed(), 1, lines, packing, card, arena)
    a, b = in_one_cluster_size(a, b)
    return {"a": a, "b": b, "k": problem.k, "lines": lines, "swizzle": packing.swizzled, "triangular": triangular}


def launch(kernel: Kernel, args: PackedArgs, card: Card, is_usually_idle: bool = False) -> Launch:
    a, b = args.a, args.b
    operands = (a,) if b.is_prepared or b == a else (a, b)
    counts = [x.matrices * x.padded_rows // x.strip * x.cluster_size for x in operands]
    # A block with nothing to do still costs time: a second pass's usually, and those beyond the smaller operand's.
    most = _BLOCKS_PER_SM * card.sms if is_usually_idle else max(min(counts), _SPARE_BLOCKS * card.sms)
    cluster_size = max(a.cluster_size, b.cluster_size)
    blocks = round_up(min(max(counts), most, _MAX_BLOCKS), cluster_size)
    return args.launch(kernel, (blocks, len(operands)), _THREADS, cluster=cluster_size)


@dataclass(frozen=True)
class Packer:
    """How the float operands of a product become pieces. A convolution has a subclass, which gathers them instead."""

    product: Product

    has_taps = False  # whether the main loop may have to read each row of A several times, further on
    launches = 1

    @property
    def can_repack(self) -> bool:
        """Whether a second pass may overwrite the pieces with its own."""
        return True

    def values(self) -> int:
        """Return how many values of each matrix A have pieces."""
        return self.product.m * self.product.k

    def new_values(self, row_unit: int) -> int:
        """Return how many values `pack` splits, with their padding, rather than finds in the workspace."""
        return round_up(self.product.m, row_unit) * self.product.k

    def arena(self, packing: Packing, card: Card) -> Arena:
        """Return the start of the workspace."""
        return Arena()

    def pack(
        self, kernel: Kernel, packing: Packing, card: Card, arena: Arena, fields: dict[str, object]
    ) -> tuple[list[Launch], FloatArgs]:
        """Return the launches that pack both operands, and the arguments of those that follow, with `fields` set."""
        args = FloatArgs.of(self.product, **lay_out(self.product, packing, card, arena), **fields)
        return [launch(kernel, args, card, args.role == Role.SECOND)], args
