"""Attention in FP64, by its definition, and ape's two passes on a target's own arrays."""

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

from ape.algos import Algo, dropout
from ape.arrays import view_of
from ape.dispatch.attention import AttentionOptions, planned


def normal(*shapes, seed=0):
    generator = np.random.default_rng(seed)
    return [generator.standard_normal(shape, np.float32) for shape in shapes]


def exact(q, k, v, grad=None, mask=None, causal=False, scale=None, p=0, seed=0):
    """The output, and given `grad` the gradients. The arrays have the same batch axes, and an axis of heads."""
    group, (queries, keys) = q.shape[-3] // k.shape[-3], (q.shape[-2], k.shape[-2])
    q, k, v = q.astype(float), k.astype(float).repeat(group, -3), v.astype(float).repeat(group, -3)
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    scores = scale * q @ k.swapaxes(-1, -2)
    if mask is not None:
        scores = scores + (np.where(mask, 0, -np.inf) if mask.dtype == bool else mask)
    if causal:
        scores = np.where(np.tri(queries, keys), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e300))
    weights /= weights.sum(-1, keepdims=True).clip(1)
    heads, seed = np.arange(np.prod(q.shape[:-2])).reshape(*q.shape[:-2], 1, 1), np.array([seed])
    of_queries = dropout.hashes(seed, heads, np.arange(queries)[:, None], False)
    of_keys = dropout.hashes(seed, heads // group, np.arange(keys), True)
    kept = weights * dropout.keeps(of_queries, of_keys, p) * dropout.boost(p)
    if grad is None:
        return kept @ v
    ds = kept * (grad @ v.swapaxes(-1, -2))
    ds = scale * (ds - weights * ds.sum(-1, keepdims=True))
    of_groups = ds.swapaxes(-1, -2) @ q, kept.swapaxes(-1, -2) @ grad
    return [kept @ v, ds @ k, *(x.reshape(*x.shape[:-3], -1, group, *x.shape[-2:]).sum(-3) for x in of_groups)]


def both_passes(target, q, k, v, grad, mask=None, causal=False, scale=None, p=0, seed=0, algo="auto", statistics=None):
    """From host arrays to host arrays, each of which starts as NaNs. `statistics` is an array of the target's."""
    results = [target.put(np.full(x.shape, np.nan, np.float32)) for x in (grad, q, k, v)]
    statistics = target.put(np.zeros((*q.shape[:-1], 2), np.float32)) if statistics is None else statistics
    given = q, k, v, mask, grad, np.array(seed) if p else None
    q, k, v, mask, grad, seed = (None if x is None else view_of(target.put(x), "x") for x in given)
    statistics, out, dq, dk, dv = (view_of(x, "x") for x in (statistics, *results))
    options = AttentionOptions(scale, causal, p, Algo(algo), target.engine)
    arrays = {"q": q, "k": k, "v": v, "mask": mask, "seed": seed, "out": out, "statistics": statistics}
    planned(arrays, {}, options).execute()
    planned({**arrays, "grad": grad, "dq": dq, "dk": dk, "dv": dv}, {}, options).execute()
    return [target.get(x) for x in results]


def were_redone(target, arrays, **options):
    """For each head of keys, whether its gradients came from FP64: nearly every entry of dv is correctly rounded."""
    result, expected = both_passes(target, *arrays, **options)[3], exact(*arrays, **options)[3]
    return (result == expected.astype(np.float32)).mean((-2, -1)) > 0.99


def assert_close(result, expected, least=0.0):
    """Head by head, to FP32's accuracy: TF32 is off by 3e-4. `least` is the size of terms that may have cancelled."""
    assert (result.shape, result.dtype) == (expected.shape, np.float32)
    error, size = (np.linalg.norm(x, axis=(-2, -1)) for x in (result - expected, expected))
    assert (error <= 1.5e-6 * np.maximum(size, least)).all(), (error / size).max()


@st.composite
def geometries(draw, widths=(1, 2, 7, 8, 32, 33, 64, 80, 96, 100, 127, 128)):
    """The shapes of q, k, v and the output, and a mask's or None."""
    lengths = st.one_of(st.integers(1, 300), st.sampled_from([63, 64, 65, 127, 128, 129, 256, 257]))
    batch, heads, group = (
        draw(st.lists(st.integers(1, 2), max_size=3)),
        draw(st.integers(1, 2)),
        draw(st.integers(1, 3)),
    )
    queries, keys, width = draw(lengths), draw(lengths), draw(st.sampled_from(widths))
    value_width = draw(st.one_of(st.just(width), st.sampled_from(widths)))
    scores = [draw(st.sampled_from([x, 1])) for x in (*batch, heads * group, queries, keys)]
    sides = (group, queries, width), (1, keys, width), (1, keys, value_width), (group, queries, value_width)
    mask = draw(st.one_of(st.none(), st.integers(0, len(scores) - 2).map(lambda start: tuple(scores[start:]))))
    return [(*batch, heads * count, *rest) for count, *rest in sides], mask


def _scales(draw, shape):
    """Powers of two for an array of this shape: one in all, one for each place, or for a few places, or a few zeros."""
    generator, exponents = np.random.default_rng(draw(st.integers(0, 999))), np.zeros(shape)
    how = draw(st.sampled_from(["none", "none", "few", "few", "each", "half", "zeros"]))
    if how == "each":
        exponents = generator.uniform(-1, 1, shape) * draw(st.sampled_from([3, 10, 20]))
    elif how == "half":
        exponents[generator.random(shape) < 0.5] = draw(st.integers(-44, 44))
    elif how != "none":
        places = generator.integers(exponents.size, size=draw(st.integers(1, 3)))
        exponents.flat[places] = -np.inf if how == "zeros" else draw(st.integers(-44, 44))
    return 2**exponents


@st.composite
def scaled_operands(draw):
    """q, k, v and the output's gradient, with independent scales by row, by channel and by single value.

    They come with a `scale` under which the scores' terms add up to at most 6, so that no score is ill-conditioned.
    """
    lengths, widths = st.sampled_from([1, 2, 3, 9, 70, 131, 200]), st.sampled_from([2, 7, 16, 24, 32, 64, 100, 128])
    queries, keys, group, width = draw(lengths), draw(lengths), draw(st.integers(1, 2)), draw(widths)
    shapes = (group, queries, width), (1, keys, width), (1, keys, width), (group, queries, width)
    arrays = normal(*shapes, seed=draw(st.integers(0, 999)))
    for x in arrays:
        if draw(st.booleans()):
            scales = _scales(draw, (*x.shape[:-1], 1)) * _scales(draw, (width,)) * _scales(draw, x.shape)
            x *= scales / np.maximum(scales.max() * 2.0**-30, 1) * (scales >= scales.max() * 2.0**-66)
    terms = (abs(arrays[0]).astype(float) @ abs(arrays[1]).mT).max()
    scale = float(np.float32(6 / max(terms, 1e-20)))
    q, k, v, grad = (float(abs(x).max()) for x in arrays)
    assume(scale * grad * v * max(q, k) < 1e33)  # or a gradient may overflow
    return arrays, scale


def random_mask(shape, is_boolean):
    if shape is None:
        return None
    is_seen = np.random.default_rng(1).random(shape) < 0.8
    return is_seen if is_boolean else np.where(is_seen, normal(shape, seed=2)[0], np.float32(-np.inf))
