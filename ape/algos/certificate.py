"""The constants of certify-and-repair. docs/accuracy.md derives the bound that they keep."""

from ape.algos.schemes import Scheme

U = 2.0**-24

# What underflow may cost an entry, relative to |A||B|. Rounded pieces and dropped terms take 8u of the contract's
# 16u, and 1u is left for second-order terms, since the computed entry stands in for |A||B|.
ALLOWANCE = 7 * U

# An entry too small to be certified by its own value is tried again with the sum of this many terms of |a||b|.
PARTIAL_BOUND_TERMS = 64

# A longer row loses more values, so it gets one term in this many. One thread sums those in the time that the repair's
# 128 take for the whole row.
PARTIAL_BOUND_RATIO = 128

# If the scan expects more than this share of entries to fail, AUTO starts with its fallback scheme.
HARD_SHARE = 0.005

# How many entries, spread over the result, that expectation is taken from.
SAMPLES = 384


def loss_weight(scheme: Scheme, sides: tuple[int, ...] = (0, 1)) -> float:
    """The least |entry| that absorbs a lost value of A (0) or B (1), per unit of the other's largest magnitude."""
    return max(map(scheme.loss, sides)) * 2.0**-scheme.slack / ALLOWANCE
