"""The times of FP64 products by residues, in seconds, and how many failures they can afford."""

from ape.costs.cards import Rates
from ape.costs.device import dgemm
from ape.problem import Problem

SAMPLES = 256  # entries, that are tried before anything is packed
ABANDONING_MARGIN = 4  # a sample is hard if it would fail the certificate with this many times its loss
LEAST_WORTH_A_WAIT = 1e-3  # emulation that the host may wait to skip

_OUR_FP64, _INT8 = 50e12, 1.45e15  # operations a second, on an H200


def around(rates: Rates, *, values: float, entries: float, k: float, pieces: int) -> float:
    """Return the time to scan and pack `values` and to combine `entries`. A complex number counts as two."""
    packing = values * max((16 + pieces) / (3.5e12 * rates.memory), 8 / (15e12 * rates.fp64))
    combining = entries * max((6 + pieces) / (3.4e12 * rates.memory), 50 / (15e12 * rates.fp64))
    return 18e-6 + 4e-9 * k + packing + combining


def products(rates: Rates, *, waves: float, k: float) -> float:
    """Return the time of waves of blocks that each multiply a tile of one plane."""
    return max(waves, 1) * (1e-6 + 5.9e-9 * k / rates.tensor_per_sm)


def on_cublas(rates: Rates, *, entries: float, k: float, planes: int, bounds: int) -> float:
    """Return the time of the products of residues, in int8, and of magnitudes, in bfloat16."""
    summing = 2 * entries * k * (planes / (1.1e15 * rates.int8) + bounds / (6e14 * rates.tensor))
    return summing + (planes + bounds) * (8e-6 + 9 * entries / (3.5e12 * rates.memory))


def sparse_limit(rates: Rates, parts: int) -> int:
    """Return how many single repairs take as long as a square saves by its residues. One operand is read by sectors."""
    saved = 2 * 256**2 * max(parts**2 / (_OUR_FP64 * rates.fp64) - 16 * parts / (_INT8 * rates.int8), 0)
    return min(max(round(saved / (72 / (3.5e12 * rates.memory))), 16), 2048)


def most_hard_samples(affordable: float) -> int:
    """Return the most that leave hope, if about this share of the entries can be repaired singly."""
    return round(SAMPLES * max(0.03, 2 * ABANDONING_MARGIN * affordable))


def worst_share(rates: Rates, problem: Problem, ours: float) -> float:
    """Return the share of the squares in FP64 at which the rest no longer repays the bounds and the packing."""
    theirs = dgemm(rates, problem) / (1 + problem.owes_a_triangle)
    return min(max((theirs - 1.15 * ours) / max(theirs - 0.85 * ours, 1e-9), 0.25), 1)


def patience(rates: Rates, problem: Problem) -> float:
    """Return how long the host may wait for a sample: long enough for the last call to be computed in FP64."""
    return 3 * dgemm(rates, problem)
