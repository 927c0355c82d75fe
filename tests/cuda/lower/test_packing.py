import pytest
from hypothesis import given
from hypothesis import strategies as st

from ape.algos import FP32F
from ape.costs.cards import Card
from ape.cuda.lower import packing
from ape.cuda.runtime import Arena
from tests.support.problems import H100, dense

A100 = Card("A100", (8, 0), 108)


@pytest.mark.parametrize("card", [H100, A100], ids=lambda card: card.name)
@given(strips=st.integers(1, 2000), k=st.integers(1, 300) | st.integers(1, 10**7), k_major=st.booleans())
def test_strips_divide_the_rows_and_their_blocks_fit_a_cluster(card, strips, k, k_major):
    rows = strips * packing.MAX_STRIP
    strip, cluster_size = packing.share_out(dense(rows, k) if k_major else dense(k, rows).transposed(), rows, card)
    assert packing.MAX_STRIP % strip == 0
    assert cluster_size in ((1, 2, 4, 8) if card.has_clusters else (1,))


def test_neighbouring_rows_in_memory_are_packed_together():
    assert packing.share_out(dense(8192, 8192).transposed(), 8192, H100)[0] >= 8


def test_a_few_long_rows_are_shared_among_blocks():
    assert packing.share_out(dense(64, 1 << 20), 64, H100) == (1, 8)


@given(m=st.integers(1, 50000), n=st.integers(1, 50000), k=st.integers(1, 50000), b_by_rows=st.booleans())
def test_sharing_a_launch_leaves_a_block_its_share(m, n, k, b_by_rows):
    wanted = packing.Packing(FP32F, (128, 64), swizzled=True)
    matrices = dense(m, k), dense(k, n).transposed() if b_by_rows else dense(n, k)
    apart = [packing.operand(x, side, wanted.lines(k), wanted, H100, Arena()) for side, x in enumerate(matrices)]
    together = packing.in_one_cluster_size(*apart)
    assert len({x.cluster_size for x in together} - {1}) <= 1
    for before, after in zip(apart, together, strict=True):
        assert after.padded_rows % after.strip == 0
        growth = after.strip * before.cluster_size / (after.cluster_size * before.strip)
        assert growth in (1, 2) or after.strip == packing.MAX_STRIP
