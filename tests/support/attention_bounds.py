"""The bounds of docs/attention.md, in NumPy: which heads are hard, and how far an entry of any other may be off.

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
