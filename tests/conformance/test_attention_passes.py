"""Both passes against FP64, on every engine and without PyTorch."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ape
from ape.algos import Algo, dropout
from ape.arrays import view_of
from ape.dispatch.checks.heads import attention_for
from tests.support.attention import assert_close, both_passes, exact, geometries, normal, random_mask, were_redone
from tests.support.targets import NUMPY, PLANNED, on, on_every_engine, under


def operands(queries=150, keys=200, width=48, heads=4, key_heads=2):
    return normal((2, heads, queries, width), *[(2, key_heads, keys, width)] * 2, (2, heads, queries, width))


def check(target, arrays, least=0.0, **options):
    results = both_passes(target, *arrays, **options)
    options.pop("algo", None)
    for result, expected in zip(results, exact(*arrays, **options), strict=True):
        assert_close(result, expected, least)
    return results


@on_every_engine
@given(geometries(), st.booleans(), st.booleans(), st.sampled_from([0, 0.3]), st.sampled_from([None, -0.1, 0.0]))
def test_any_geometry(target, geometry, is_boolean, causal, p, scale):
    shapes, mask = geometry
    arrays, terms = normal(*shapes), np.sqrt(shapes[0][-1] * shapes[2][-1])
    check(target, arrays, terms, mask=random_mask(mask, is_boolean), causal=causal, p=p, seed=5, scale=scale)


@on(PLANNED)
@pytest.mark.ragged
@pytest.mark.parametrize("is_hard", [False, True])
@pytest.mark.parametrize(
    ("queries", "keys", "width", "features"),
    [
        (1, 131, 5, {}),
        (1, 131, 17, {}),
        (197, 197, 64, {"causal": True}),
        (130, 67, 81, {"p": 0.25, "mask": random_mask((130, 67), True)}),
        (67, 259, 127, {"causal": True, "mask": random_mask((4, 1, 259), False)}),
    ],
)
def test_ragged_lengths(target, queries, keys, width, features, is_hard):
    arrays = operands(queries, keys, width)
    arrays[2][1, ..., 0] *= 1e-12 if is_hard else 1
    check(target, arrays, 1, **features)


@on(PLANNED)
@pytest.mark.ragged
@pytest.mark.parametrize("group", [2, 7, 130])
@pytest.mark.parametrize("feature", ["plain", "mask by head", "shared mask", "causal", "dropout", "hard"])
def test_decoding_with_grouped_heads(target, group, feature):
    arrays = operands(1, 131, 40, heads=2 * group)
    arrays[2][1, ..., 0] *= 1e-12 if feature == "hard" else 1
    options = {
        "mask by head": {"mask": random_mask((2 * group, 1, 131), False)},
        "shared mask": {"mask": random_mask((2, 1, 1, 131), True)},
        "causal": {"causal": True},
        "dropout": {"p": 0.25},
    }
    check(target, arrays, 10 if feature == "causal" else 1, **options.get(feature, {}))


def test_the_heads_of_a_group_become_the_queries_of_one_head():
    q, k, mask = normal((3, 1, 8, 5), (3, 2, 9, 5), (3, 1, 1, 9))
    q = q.swapaxes(1, 2)
    geometries = (*(view_of(x, "x").geometry for x in (q, k, k, mask, q)), *[None] * 4)
    problem = attention_for(geometries, False, False, Algo.AUTO, None).with_groups_as_queries()
    assert (problem.group, problem.queries) == (1, 4)
    for x, geometry in (q, problem.q), (mask, problem.mask), (q, problem.out):
        expected = np.broadcast_to(x, (3, 8, 1, x.shape[-1])).reshape(3, 2, 4, -1)
        np.testing.assert_array_equal(np.lib.stride_tricks.as_strided(x, *geometry[:2]), expected)


@on(PLANNED)
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("width", [64, 128])
def test_more_jobs_than_multiprocessors_repeat_their_bits(target, causal, width):
    arrays = operands(300, 420, width, heads=96, key_heads=48)
    first = check(target, arrays, causal=causal)
    ape.set_workspace_limit(20 << 20)
    for x, y in zip(first, both_passes(target, *arrays, causal=causal), strict=True):
        np.testing.assert_array_equal(x, y)


@on_every_engine
@under("auto", "auto_strict", "fp32f", "fp32b", "native")
def test_every_algo_in_small_blocks(target, algo):
    ape.set_workspace_limit(1 << 20)
    check(target, operands(70, 400, heads=2, key_heads=1), causal=True, p=0.5, algo=algo)


@on(NUMPY, PLANNED)
@pytest.mark.parametrize("which", range(4))
@pytest.mark.parametrize("factor", [1e-12, 1e-30])
def test_a_faint_channel_keeps_its_own_accuracy(target, which, factor):
    arrays = operands()
    arrays[which][..., 3] *= factor
    made = {0: 2, 1: 1, 2: 0, 3: 3}[which]  # the result whose channel it scales
    assert_close(both_passes(target, *arrays)[made][..., 3:4], exact(*arrays)[made][..., 3:4])


@on(NUMPY, PLANNED)
@pytest.mark.parametrize("spread", [1e3, 1e6, 1e15])
def test_channels_of_q_and_k_with_opposite_scales(target, spread):
    q, k, v, grad = operands()
    scales = np.geomspace(1 / spread, spread, q.shape[-1], dtype=np.float32)
    check(target, (q * scales, k / scales, v, grad))


@on(NUMPY, PLANNED)
@pytest.mark.parametrize("scales", [(1e-34, 1e34, 1, 1), (1e34, 1e-34, 1, 1), (1, 1, 1e36, 1e-30), (1, 1, 1e-34, 1e35)])
def test_the_ends_of_the_range(target, scales):
    check(target, [x * np.float32(scale) for x, scale in zip(operands(), scales, strict=True)])


@on(PLANNED)
def test_only_the_hard_head_is_redone(target):
    arrays = operands(257, 257)
    arrays[0][..., :2] *= 1e-4
    arrays[2][..., 5] *= 1e4
    arrays[3] *= np.geomspace(1e-30, 1e15, 257, dtype=np.float32)[:, None]
    assert not were_redone(target, arrays).any()
    arrays[2][1, 0, 100, 7] = 1e12
    assert were_redone(target, arrays).tolist() == [[False, False], [True, False]]


@on_every_engine
def test_everything_dropped_gives_zeros(target):
    assert not any(x.any() for x in both_passes(target, *operands(), p=1))


def test_dropout_is_even_and_independent():
    rows, heads = np.arange(1024), np.arange(2)[:, None, None]

    def draw(seed):
        hashes = (
            dropout.hashes(np.array([seed]), heads, x, are_keys) for x, are_keys in ((rows[:, None], 0), (rows, 1))
        )
        return (dropout.keeps(*hashes, 0.25) - 0.75) / np.sqrt(0.25 * 0.75)

    x, y = draw(0), draw(1)
    assert max(abs(x.mean()), abs((x * y).mean()), abs((x[0] * x[1]).mean()), abs((x[0] * x[0].T).mean())) < 5e-3
    assert np.linalg.norm(x[0], 2) < 2.05 * 32  # of a matrix of independent entries, twice the root of its side
