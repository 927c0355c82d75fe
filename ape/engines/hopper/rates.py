"""The cost model of the Hopper kernels, in seconds.

The constants come from graph replays of about a thousand random shapes on an H200: a least-squares fit, rounded, and
for the streamed kernel adjusted to DeepBench's shapes. They rank choices, and do not predict times. Other cards scale
them by their rates. No term depends on strides or addresses, so a view takes the same path as its copy.
"""

from ape.costs.cards import Rates

_US = 1e-6
_BYTES_PER_SECOND = 3.8e12


def streamed(
    rates: Rates,
    *,
    width: int,
    used: int,
    waves: int,
    steps: int,
    ragged: bool,
    planes: int,
    entries: int,
    n_bytes: int,
) -> float:
    """For blocks that each take `steps` steps along k, and finish `used` of their tile's `width` columns."""
    start_and_finish = 2.6 + 0.024 * width + 0.015 * used
    step = (
        0.31 + 0.0066 * width / rates.tensor_per_sm + 0.12 * ragged
    )  # rows that are not whole 16 bytes are copied by the value
    busy = max(
        waves * (start_and_finish + steps * step), start_and_finish + n_bytes / (_BYTES_PER_SECOND * rates.memory) / _US
    )
    add_planes = 1.8 + planes * (0.08 + 4e-6 * entries / rates.memory) if planes > 1 else 0
    return (0.2 + busy + add_planes) * _US


def packed(rates: Rates, *, pack_bytes: int, work: float, k: int, entries: int, has_fallback: bool) -> float:
    """`work` is the busiest block's, in products of one line for one entry."""
    launches = 6.6 + 4.5 * has_fallback + 0.39e-3 * min(k, 8192)
    return (
        launches + (0.43e-6 * pack_bytes + 2.3e-6 * entries) / rates.memory + 9.1e-6 * work / rates.tensor_per_sm
    ) * _US
