"""The constants of certify-and-repair, and why they keep the contract of docs/accuracy.md.

Rounding    Two 11-bit pieces hold a value to within 2u. Both operands lose that, and the dropped product of the low
            pieces is at most 4u, which makes 8u. fp32b loses less.
Underflow   A scaled, nonzero value under the scheme's floor is lost. In fp32f it moves an entry by at most 2^-34 top,
            where top is the largest scaled magnitude in the other operand's row. That is the sum of three parts:
            - 2^-36: its low piece is rounded to a subnormal, and those are 2^-35 apart once the gain is undone.
            - 2^-36: low * low is dropped. A subnormal high piece leaves 2^-25, and the other low piece is 2^-11 top.
            - 2^-35: a tensor core aligns the other summands as if a subnormal high piece were 2^-14. Each of 16 then
              loses 2^-39 on Hopper, and each of 8 loses 2^-38 on an A100.
            So entry (i, j) loses at most 2^-34 (lost_i top_j + lost_j top_i), which must be within the ALLOWANCE. With
            no low piece, a 16-bit operand has 2^-25. Aligning the low pieces' products costs a second-order 2^-45 top.
Infinities  `Scheme.keeps_infinities` has the usual case. A NaN entry is repaired if an infinity may have met a value
            that underflowed to zero, or has no piece of its own: in streamed.cu, under fp16x2, and in a 16-bit operand
            times a float32 one.
Streaming   These kernels do not know where the long operand's peaks lie, so its losses must pass against the entry
            itself. The faster split of streamed.cu costs up to 10u. But one value under the floor counts for a whole
            slice, which overstates underflow at least 32 times, so the total stays under 16u. Neither kernel scales its
            totals, so both repair any sum that may have overflowed.
Sums        A tensor core truncates. On Hopper a sum of 16 loses at most about 11u, where the bound's k allows 16u. An
            A100 can lose 9u in a sum of 8, which `cuda/engines/cublas.py` allows for. Truncation is biased, so these
            sums are short, and join a total that rounds to nearest.
"""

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
