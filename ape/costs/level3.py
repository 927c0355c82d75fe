"""The sides of the blocks into which a routine of level 3 is cut, and the times of all but its products, in seconds."""

from ape.arrays import ceil_div
from ape.costs import device
from ape.costs.cards import H200, Card, Rates
from ape.formats import DOUBLES, FLOAT32
from ape.problem import RankUpdate, Routine, Triangular

LEAST_CUT = 50e-6  # a routine that takes cuBLAS less is not worth planning in blocks


def block_side(problem: RankUpdate | Triangular) -> int:
    """Return the most rows of a block on the diagonal."""
    is_double = problem.dtype in DOUBLES
    if isinstance(problem, Triangular):
        if problem.solves:
            return 256 if problem.dtype == FLOAT32 else 1024 if is_double else 512
        return 2048 if is_double or problem.out.shape[1] < 8192 else 1024  # on few columns, launches outweigh zeros
    if problem.is_complex and not (is_double or problem.is_doubled):  # which multiplies the whole block
        return 2048
    return max(4096, 2 * problem.a.shape[1])  # with a short k, the temporary's traffic counts


def by_cublas(rates: Rates, problem: Routine) -> float:
    """Return cuBLAS's time at its best. No routine beats its plain product."""
    is_double, (m, n) = problem.dtype in DOUBLES, problem.out.shape
    seconds = (device.dgemm if is_double else device.sgemm)(rates, problem.as_much_work())
    if isinstance(problem, Triangular) and problem.solves:  # a chain of small steps comes on top
        per_row = 0.065e-6 if n == 1 else 0.2e-6 if problem.dtype == FLOAT32 else 0.3e-6
        return seconds + per_row * m + problem.out.nbytes / (0.2e12 * rates.fp32)
    # None of these splits its sums among blocks, so a small result takes as long as its longest sum.
    per_term = 0.06e-6 if isinstance(problem, RankUpdate) else 0.12e-6 if isinstance(problem, Triangular) else 0.075e-6
    return max(seconds, problem.terms * per_term / (1 + 1.8 * is_double))


def over_squares(rates: Rates, n_bytes: float) -> float:
    return 3e-6 + n_bytes / (3.2e12 * rates.memory)


def substitute(card: Card, *, tiles: int, blocks: int) -> float:
    """Return the time of blocks that each go down these many tiles, and share the multiprocessors."""
    sharing = ceil_div(blocks, card.sms) * card.sms / (H200.sms * card.rates.fp32)
    return 1e-6 * (4 + tiles * (3.6 + 1.85 * sharing) + tiles * (tiles - 1) / 2 * (0.8 + 2.35 * sharing))
