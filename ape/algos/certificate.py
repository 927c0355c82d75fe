"""The constants of certify-and-repair. docs/accuracy.md derives the bound that they keep."""

from ape.algos.schemes import Scheme

U = 2.0**-24

# What underflow may cost an entry, relative to |A||B|. Rounded pieces and dropped terms take 8u of the contract's
# 16u, and 1u is left for second-order terms, since the computed entry stands in for |A||B|.
ALLOWANCE = 7 * U

# An entry too small to be certified by its own value is tried again with a few terms of |a||b|: the aligned run of this
# many that holds its row's largest value, and the one that holds its column's.
PEAK_TERMS = 8

# AUTO's forecast takes SAMPLES entries. Where those terms fall short, it adds a run of PROBED_TERMS others, which
# stands for all of k. If that falls short too for over HARD_SHARE of them, it starts with its fallback scheme. On
# heavy-tailed data, that share is about twice that of the entries that failed.
SAMPLES, PROBED_TERMS = 384, 32
HARD_SHARE = 0.01

# It goes straight to FP64 if over FP64_SHARE fall short with no fallback, or by more than a fallback makes up for: the
# wide schemes lose 2^-118 of what fp32f does. So it does if the terms are all zero for over EMPTY_SHARE.
FP64_SHARE, EMPTY_SHARE = 0.05, 0.75
WIDE_REACH = 2.0**-110


def loss_weight(scheme: Scheme, side: int = 0) -> float:
    """The least |entry| that absorbs a lost value of A (0) or B (1), per unit of the other's largest magnitude."""
    return scheme.loss(side) * 2.0**-scheme.slack / ALLOWANCE
