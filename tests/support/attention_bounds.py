"""The bounds of docs/attention.md, in NumPy: which heads are hard, and how far an entry of any other may be off.

A row's unit is its largest magnitude, rounded down to a power of two. A nonzero value under 2^-17 units is faint: its
pieces may keep fewer than 22 bits, and it loses up to 2^-39 units. For one input x of a head, top(x) is its largest
magnitude, and lost(x) the most that the faint values of one row lose together. g is the output's gradient, and A the
ALLOWANCE. Heads of queries that share their keys count as one head, which is hard if any of these fails.

Scores     |scale| (lost(q) top(k) + lost(k) top(q)) is at most A.
Channels   Each result is a weighted sum of one input's rows, so v is summed going forward, and all four going backward.
           The weights are split too, after they are multiplied by their rows' units, and each loses up to 2^-39 of the
           largest in its tile of at most 128 rows. Charged to that row, this is n times what its own pieces may lose,
           where n is the tile's sum of the channel's magnitudes in their rows' units. So 2^-39 top(x) (1 + n) is at
           most A times the channel's largest magnitude.
Medians    In a summed input, the median nonzero magnitude of a row is not faint. Nor is that of a channel in a block of
           64 rows, each in its row's units, if it has two or more faint values there.
Gradients  dS loses D = 2 |scale| (lost(g) top(v) + lost(v) top(g)) in g @ v.T, once directly and once through its mean
           over the keys. D top(k) is at most A times the largest entry of dq, and D top(q) likewise for dk.
FP32       The steps between the products can underflow before a large factor is applied. So these bounds include 2^-110
           for each term, times each of its factors that is over 1. That keeps the scores clear of overflow too.
Range      Inputs and results are finite, and no nonzero row of a summed q, k or v is under 2^-56 throughout. Without a
           mask, no query's largest score is over 2^24 in magnitude.

A head that is hard going forward is hard going backward.

The arrays are (heads, length, width), and consecutive heads of queries share one of keys.
"""

import numpy as np

ALLOWANCE, FAINT, PIECES_LOSE, FP32_LOSES = 2.0**-21, 2.0**-17, 2.0**-39, 2.0**-110
ROUNDING = 2.0**-20  # of a sum, relative to its terms' magnitudes: a few times what FP32 usually loses
TILE = 64


class _Scan:
    def __init__(self, x, heads):
        x = abs(x.astype(float)).reshape(heads, -1, *x.shape[-2:])
        rows = x.max(-1, keepdims=True)
        units = np.ldexp(0.5, np.frexp(rows)[1])
        kinds, starts = np.int32([(x > 0) & (x < FAINT * units), x > 0]), np.arange(0, x.shape[-2], TILE)
        (faint, nonzero), (faint_in_tile, nonzero_in_tile) = kinds.sum(-1), np.add.reduceat(kinds, starts, -2)
        tiles = np.add.reduceat(x / units, starts, -2).max((1, 2))
        self.top, self.lost = x.max((1, 2, 3)), PIECES_LOSE * (faint * units[..., 0]).max((1, 2))
        self.has_a_small_row = ((rows > 0) & (rows < 2.0**-56)).any((1, 2, 3))
        channels, in_channels = x.max((1, 2)), PIECES_LOSE * self.top[:, None] * (1 + 2 * tiles)
        loses_a_channel = ((channels > 0) & (in_channels > ALLOWANCE * channels)).any(-1)
        loses_a_channel |= ((faint_in_tile > 1) & (2 * faint_in_tile >= nonzero_in_tile)).any((1, 2, 3))
        self.loses_values = loses_a_channel | ((faint > 0) & (2 * faint >= nonzero)).any((1, 2))


def hard_heads(inputs, results, scale):
    """For each head of keys, whether its forward pass is hard, and whether its backward pass is."""
    heads, scale = len(inputs[1]), abs(scale)
    q, k, v, grad = (_Scan(x, heads) for x in inputs)
    out, dq, dk, dv = (abs(x.astype(float)).reshape(heads, -1).max(-1) for x in results)
    queries, keys = (x.size // x.shape[-1] // heads for x in inputs[:2])

    def underflow(*factors):
        return FP32_LOSES * np.prod([np.where(x == 0, 0, np.maximum(x, 1)) + np.zeros(heads) for x in factors], 0)

    scores = scale * (q.lost * k.top + k.lost * q.top) + underflow(scale, q.top, k.top)
    forward = (scores > ALLOWANCE) | v.loses_values | v.has_a_small_row | (keys * underflow(v.top) > ALLOWANCE * out)
    backward = forward | grad.loses_values | (queries * underflow(grad.top) > ALLOWANCE * dv)
    in_ds = 2 * scale * (grad.lost * v.top + v.lost * grad.top)
    for x, result, terms in (k, dq, keys), (q, dk, queries):
        lost = in_ds * x.top + terms * underflow(scale, grad.top, v.top, x.top)
        backward |= x.loses_values | x.has_a_small_row | (lost > ALLOWANCE * result)
    return forward, backward


def _weights(inputs, scale, is_seen):
    """The probabilities, and the magnitudes of the terms of dS, for one head of keys."""
    q, k, v, grad = (x.astype(float) for x in inputs)
    scores = np.where(is_seen, scale * q @ k.mT, -np.inf)
    p = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e300))
    p /= p.sum(-1, keepdims=True).clip(1)
    dp = abs(grad) @ abs(v).mT
    return p, abs(scale) * p * (dp + (p * dp).sum(-1, keepdims=True))


def term_sizes(inputs, scale, is_seen):
    """The norm that each result would have if its terms had random signs."""
    (q, k, v, grad), (p, _) = (x.astype(float) ** 2 for x in inputs), _weights(inputs, scale, is_seen)
    ds = scale**2 * p**2 * (grad @ v.mT)
    return [max(np.sqrt(x.sum()), 1e-30) for x in (p**2 @ v, ds @ k, ds.mT @ q, p.mT**2 @ grad)]


def entry_bounds(inputs, results, scale, is_seen):
    """For the output and the three gradients of one head of keys. `results` are the exact ones."""
    (q, k, v, grad), (p, ds) = (abs(x.astype(float)) for x in inputs), _weights(inputs, scale, is_seen)
    relative = ROUNDING * (1 + (abs(scale) * q @ k.mT).max()) + 2 * ALLOWANCE

    def of_a_sum(weights, x):
        in_rows = 2.0**-30 * weights @ x.max(-1, keepdims=True)
        in_channels = ALLOWANCE * weights.sum(-1, keepdims=True) * x.max((0, 1))
        return relative * weights @ x + np.minimum(in_rows, in_channels) + 2.0**-126

    of_dq = of_a_sum(ds, k) + ALLOWANCE * abs(results[1]).max()
    of_dk = of_a_sum(ds.mT, q) + ALLOWANCE * abs(results[2]).max() * (1 + p.sum(-2)[..., None])
    return of_a_sum(p, v), of_dq, of_dk.sum(0, keepdims=True), of_a_sum(p.mT, grad).sum(0, keepdims=True)
