"""The device's time for attention's forward pass, in seconds: ours, and that of PyTorch's two ways in FP32.

The backward passes are in about the same proportion.
"""

from ape.arrays import ceil_div, round_up
from ape.costs.cards import H200, Card
from ape.problem import Attention

_LAUNCHES = 6e-6
_JOB = 3e-6  # starting and finishing 128 queries


def _sweeps(problem: Attention, rows: int, slots: int, per_key: float, start: float) -> float:
    """Return the time for blocks of `rows` queries, `slots` at a time, to go over their keys."""
    blocks = problem.heads * problem.group * ceil_div(problem.queries, rows)
    longest = round_up(min(problem.keys, problem.queries) if problem.is_causal else problem.keys, 64)
    mean = (longest + min(rows, longest)) / 2 if problem.is_causal else longest
    return max(blocks / slots * (start + per_key * mean), start + per_key * longest)


def fused(card: Card, problem: Attention) -> float:
    width = round_up(problem.width, 32)
    rows = problem.heads * (problem.group * round_up(problem.queries, 128) + 2 * round_up(problem.keys, 128))
    per_key = (12e-9 + 0.26e-9 * width) * (1.3 if problem.mask else 1) * (0.7 if problem.queries <= 64 else 1)
    sweeps = _sweeps(problem, 128, card.sms, per_key / card.rates.tensor_per_sm, _JOB)
    return _LAUNCHES + 8 * rows * width / (3.5e12 * card.rates.memory) + sweeps


def vendors_fused(card: Card, problem: Attention) -> float:
    """Return the time of PyTorch's memory-efficient kernel, which pads a head to 64 or to 128."""
    width, rate = (64, 36e12) if problem.width <= 64 else (128, 46e12)
    per_key = 4 * 64 * width / (rate / H200.sms * card.rates.tensor_per_sm)
    return _sweeps(problem, 64, card.sms, per_key, 0.3e-6)


def vendors_composed(card: Card, problem: Attention) -> float:
    """Return the time of a dozen kernels over all the scores, with the keys and values copied for each query head."""
    keys = problem.heads * problem.group * problem.keys
    scores, widths = keys * problem.queries, problem.k.shape[-1] + problem.v.shape[-1]
    moved = 4 * (6 * scores + 3 * keys * widths)
    return 16e-6 + 2 * scores * widths / (90e12 * card.rates.fp32) + moved / (2.8e12 * card.rates.memory)
