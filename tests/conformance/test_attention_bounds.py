"""What the pieces lose stays within the manual's bounds, and a head is hard just where those say."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ape
from tests.support.attention import assert_close, both_passes, exact, normal, random_mask, scaled_operands, were_redone
from tests.support.attention_bounds import entry_bounds, hard_heads
from tests.support.targets import NUMPY, PLANNED, on, on_every_engine

padded_to = pytest.mark.parametrize(("width", "length"), [(2, 0), (16, 0), (16, 20), (64, 70)])


def padded(rows, width, length=0):
    """One head, whose further channels and rows are zero. A narrow or a short one never reaches the fused kernels."""
    return np.pad(np.float32([rows]), [(0, 0), (0, max(length - len(rows), 0)), (0, width - len(rows[0]))])


def assert_entries(target, arrays, **options):
    for result, expected in zip(both_passes(target, *arrays, **options), exact(*arrays, **options), strict=True):
        np.testing.assert_allclose(result, expected, rtol=2e-4, atol=0)  # some cancel a few hundred times


@on(NUMPY, PLANNED)
@settings(max_examples=150)
@given(scaled_operands(), st.sampled_from(["full", "causal", "masked"]))
def test_every_entry_keeps_its_bound_at_any_scales(target, operands, how):
    (arrays, scale), shape = operands, (operands[0][0].shape[-2], operands[0][1].shape[-2])
    is_seen = {"full": True, "causal": np.tri(*shape, dtype=bool), "masked": random_mask(shape, True)}[how]
    options = {"scale": scale, "causal": how == "causal", "mask": is_seen if how == "masked" else None}
    expected = exact(*arrays, **options)
    bounds = entry_bounds(arrays, expected, scale, is_seen)
    for result, wanted, bound in zip(both_passes(target, *arrays, **options), expected, bounds, strict=True):
        assert (abs(result - wanted) <= bound).all()


@on_every_engine
@padded_to
@pytest.mark.parametrize("is_in_k", [False, True])
def test_a_few_small_values_decide_a_score(target, width, length, is_in_k):
    q, k = ([[1e13, 1], [1, 1], [1, 1]], [[0, 3], [0, -3]]) if not is_in_k else ([[0, 1]], [[1e13, 3], [1, -3]])
    result = target.run(ape.attention, padded(q, width, length), padded(k, width), padded(np.eye(2), width), scale=1)
    np.testing.assert_allclose(result[0, 0, :2], [0.9975274, 0.002472623], rtol=2e-6)


@on_every_engine
@padded_to
@pytest.mark.parametrize(
    ("v", "grad"),
    [
        ([[1e13, 1], [1, 2], [1, 3]], [[0, 1], [0, 2]]),
        ([[1e13, 0], [0, 2], [0, 3]], [[0, 1], [0, 2]]),
        ([[0, 1], [0, 2], [0, -4]], [[1e13, 1], [1, 2]]),
        ([[0, 1], [0, 2], [0, -4]], [[1e13, 0], [0, 2]]),
    ],
    ids=["v", "the weights of v", "grad", "the weights of grad"],
)
def test_a_few_small_values_decide_an_entry(target, width, length, v, grad):
    q, k = [[1, 0.5], [0.25, 2]], [[1, 2], [-1, 0.5], [0.5, -1]]
    arrays = padded(q, width, length), padded(k, width), padded(v, width), padded(grad, width, length)
    assert_entries(target, arrays, scale=0.5)


@on_every_engine
@pytest.mark.parametrize("v", [[[1e13, 1e13, 1], [1e13] * 3, [1e13] * 3], [[1e13, 0], [0, 1], [0, 1e13]]], ids=str)
def test_a_short_head_keeps_every_entry(target, v):
    q, v = np.zeros((1, 3, 16), np.float32), padded(v, 16)
    np.testing.assert_allclose(target.run(ape.attention, q, q, v, causal=True), exact(q, q, v, causal=True), rtol=1e-6)


@on(NUMPY, PLANNED)
@pytest.mark.parametrize("factor", [1e-9, 1e-13])
@pytest.mark.parametrize(("which", "result"), [(2, 0), (1, 1)], ids=["v", "k"])
@pytest.mark.parametrize(("keys", "causal"), [(255, False), (200, True)], ids=["masked", "causal"])
def test_keys_that_are_not_seen_do_not_vouch_for_a_faint_channel(target, factor, which, result, keys, causal):
    arrays = normal(*[(1, 256, 64)] * 4)
    arrays[which][:, :keys, 3] *= factor
    options = {"causal": causal, "mask": None if causal else np.arange(256)[None] < keys}
    ours, expected = both_passes(target, *arrays, **options)[result], exact(*arrays, **options)[result]
    assert_close(ours[:, :keys, 3:4], expected[:, :keys, 3:4])


@on_every_engine
@pytest.mark.parametrize("width", [8, 64])
@pytest.mark.parametrize(
    ("sizes", "scale"),
    [((1e-15, 1e-15, 1, 1e-25), 1e29), ((1e-19, 1e-19, 1, 1), 1e37), ((1e20, 1e20, 1, 1e18), 1e-41)],
    ids=str,
)
def test_a_scale_makes_up_for_the_sizes_of_q_and_k(target, width, sizes, scale):
    arrays = [x * np.float32(size) for x, size in zip(normal(*[(2, 90, width)] * 4), sizes, strict=True)]
    for result, expected in zip(both_passes(target, *arrays, scale=scale), exact(*arrays, scale=scale), strict=True):
        assert_close(result, expected)


@on_every_engine
@pytest.mark.parametrize("low", [-1e9, np.finfo(np.float32).min])
def test_a_low_mask_means_the_same_in_a_hard_head(target, low):
    arrays, mask = normal(*[(1, 70, 32)] * 4), np.zeros((70, 70), np.float32)
    mask[5] = low
    before = both_passes(target, *arrays, mask=mask)
    arrays[0][0, 9] *= 1e-20
    arrays[2][0, :, 7] *= 1e-20
    after = both_passes(target, *arrays, mask=mask)
    np.testing.assert_allclose(after[0][0, 5], arrays[2][0].mean(0), rtol=0, atol=1e-6)
    np.testing.assert_allclose(after[0][0, 5, 8:], before[0][0, 5, 8:], rtol=0, atol=1e-6)
    assert_close(after[3], exact(arrays[0] * (mask[:, :1] == 0), *arrays[1:])[3])


@on(PLANNED)
@pytest.mark.parametrize("which", range(4), ids=["q", "k", "v", "grad"])
@pytest.mark.parametrize("where", [np.s_[:, 3], np.s_[77], np.s_[77, 3]], ids=["channel", "row", "value"])
def test_the_kernels_find_the_heads_that_the_bounds_do(target, which, where):
    """Each head has one factor. That of q or k leaves the scores as they are, or makes some smaller."""
    factors, arrays = 10.0 ** np.arange(-22, 13), normal(*[(35, 150, 48)] * 4)
    for head, factor in enumerate(factors):
        arrays[which][head][where] *= factor
        if which < 2 and factor > 1:
            arrays[1 - which][head][:, 3 if where != np.s_[77] else slice(None)] /= factor
    expected = hard_heads(arrays, exact(*arrays), 48**-0.5)[1]
    assert were_redone(target, arrays).tolist() == expected.tolist()
    assert not expected[19:24].any()


@on(PLANNED)
def test_a_head_with_no_gradient_or_no_key_is_not_hard(target):
    arrays, mask = normal(*[(2, 70, 32)] * 4), np.ones((2, 1, 70), bool)
    arrays[3][:], mask[1] = 0, False
    statistics = target.put(np.zeros((2, 70, 2), np.float32))
    results = both_passes(target, *arrays, mask=mask, statistics=statistics)
    assert not np.signbit(target.get(statistics)[..., 1]).any()
    assert not any(x.any() for x in results[1:])
