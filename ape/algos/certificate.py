"""The constants of certify-and-repair. docs/accuracy.md derives the bound that they keep."""

from ape.algos.schemes import Scheme

U = 2.0**-24

# What underflow may cost an entry, relative to |A||B|. Rounded pieces and dropped terms take 8u of the contract's
# 16u, and 1u is left for second-order terms, since the computed entry stands in for |A||B|.
ALLOWANCE = 7 * U

# An entry too small to be certified by its own value is tried again with a few terms of |a||b|: the aligned run of this
# many that holds its row's largest value, and the one that holds its column's.
PEAK_TERMS = 8

# If those terms fall short for over this share of SAMPLES entries, AUTO starts with its fallback scheme.
HARD_SHARE = 0.1
SAMPLES = 384


def loss_weight(scheme: Scheme, side: int = 0) -> float:
    """The least |entry| that absorbs a lost value of A (0) or B (1), per unit of the other's largest magnitude."""
    return scheme.loss(side) * 2.0**-scheme.slack / ALLOWANCE
