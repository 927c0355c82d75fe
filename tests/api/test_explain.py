import re

import numpy as np
import pytest

import ape
from ape.cuda.runtime import compiler, device
from tests.support import data
from tests.support.contract import assert_same_bits
from tests.support.convolution import in_every_form
from tests.support.errors import refused
from tests.support.paper import array
from tests.support.targets import CUBLAS, NUMPY, PLANNED, SCHEMES, on, on_every_engine, under

A, B = data.operands("uniform", 20, 30, 40)


@on_every_engine
@under(*SCHEMES, "native")
def test_a_named_algo_and_engine_are_what_runs(target, algo):
    explanation = target.explain(A, B, algo=algo)
    assert (explanation.algo, explanation.engine, explanation.repaired) == (algo, target.engine, 0)


@on_every_engine
def test_auto_on_a_named_engine_emulates_even_a_tiny_product(target):
    assert target.explain(A[:1, :1], B[:1, :1]).algo == "fp32f"


@on_every_engine
def test_no_argument_is_written(target):
    before = data.normal(20, 30)
    c = target.put(before)
    target.call(ape.explain, target.put(A), target.put(B), c=c, out=c)
    assert_same_bits(target.get(c), before)


@on_every_engine
def test_it_prints_all_that_it_knows(target):
    explanation = target.explain(*data.needles(20, 30, 40, rows=[1], columns=[2, 3, 4]), algo="fp32f")
    for part in ("fp32f", target.engine, explanation.reason, "entries: 3", str(explanation.workspace)):
        assert part in str(explanation)


@on_every_engine
def test_nothing_to_multiply(target):
    assert "nothing to multiply" in target.explain(A, B, alpha=0).reason
    assert "empty" in target.explain(A[:0], B).reason


def test_small_host_arrays_stay_on_the_host():
    explanation = ape.explain(A, B)
    assert (explanation.algo, explanation.engine) == ("native", "numpy")


@on(CUBLAS)
@pytest.mark.hopper
def test_the_default_on_hopper_is_one_launch_when_small_sgemm_for_a_large_vector_product_and_else_packed(target):
    small, large = (ape.explain(x, x) for x in (target.put(data.normal(n, n)) for n in (64, 2048)))
    assert (small.algo, small.engine) == ("fp32t", "hopper"), device.card(0)
    assert ("streamed" in small.reason, "streamed" in large.reason) == (True, False)
    x = target.xp.ones((8192, 8192), np.float32)
    assert ape.explain(x, x[0]).engine == "cublas"
    assert (large.algo, large.engine) == ("fp32f", "hopper"), device.card(0)


def test_an_unknown_option():
    with refused(TypeError, "`transa`"):
        ape.explain(A, B, transa=True)


@on_every_engine
@pytest.mark.parametrize("function", [ape.matmul, ape.gemm_fp32])
def test_a_product_may_be_given_with_its_function(target, function):
    assert target.explain(function, A, B, algo="fp32b") == target.explain(A, B, algo="fp32b")


@on_every_engine
@pytest.mark.parametrize("trans", [False, True])
def test_syrk(target, trans):
    side = A.shape[trans]
    out = target.put(np.zeros((side, side), np.float32))
    explanation = target.call(ape.explain, ape.syrk, target.put(A), out, trans=trans, algo="fp32b", out=out)
    assert (explanation.algo, explanation.engine, explanation.products) == ("fp32b", target.engine, 6)
    assert not out.any()


@on_every_engine
@in_every_form
def test_convolutions(target, layer):
    out = target.put(np.zeros((layer.images, layer.groups * layer.outputs, *layer.size), np.float32))
    easy = target.explain(ape.conv, *layer.operands(), algo="fp32f", **layer.options)
    assert (easy.algo, easy.engine, easy.products, easy.repaired) == ("fp32f", target.engine, 3, 0)
    hard = map(target.put, layer.operands("opposite_scales"))
    assert target.call(ape.explain, ape.conv, *hard, algo="fp32f", out=out, **layer.options).repaired > 0
    assert not out.any()


def test_a_convolutions_arrays_may_be_named():
    assert ape.explain(ape.conv, x=A, weight=A[None]) == ape.explain(ape.conv, A, A[None])


@pytest.mark.parametrize(
    ("pattern", "arguments", "options"),
    [
        ("put the function first", (A, B), {"stride": 2}),
        ("two arrays and then options", (A, B, A), {}),
        ("explain takes ape's matmul", (ape.prepare, A), {}),
        ("not the arguments of conv: missing", (ape.conv, A), {}),
        ("not the arguments of conv2d", (ape.conv2d, A, B), {"transposed": True}),
    ],
)
def test_a_wrong_way_to_name_the_call(pattern, arguments, options):
    with refused(TypeError, pattern):
        ape.explain(*arguments, **options)


HEADS = data.normal(3, 2, 4, 70, 32)


@on(NUMPY, CUBLAS)
def test_composed_attention_is_explained_by_its_products(target):
    q, k, v = map(target.put, HEADS)
    explanation = target.call(ape.explain, ape.attention, q, k, v, causal=True, algo="fp32b", out=q)
    assert (explanation.algo, explanation.engine, explanation.products) == ("fp32b", target.engine, 6)
    assert "composed of products" in explanation.reason
    assert_same_bits(target.get(q), HEADS[0])


def test_attention_with_nothing_to_do_or_a_wrong_argument():
    q, k, v = HEADS
    assert ape.explain(ape.attention, q, k[:, :, :0], v[:, :, :0]).products == 0
    with refused(ValueError, "`k` has a width of 31"):
        ape.explain(ape.attention, q, k[..., 1:], v)
    with refused(TypeError, "not the arguments of attention"):
        ape.explain(ape.attention, q, k)


@on(PLANNED)
@pytest.mark.parametrize("limit", [None, 400_000])
def test_fused_attention_counts_the_entries_of_its_hard_heads(target, limit):
    ape.set_workspace_limit(limit)
    q, k, v = HEADS.copy()
    plain = target.explain(ape.attention, q, k, v)
    assert (plain.algo, plain.engine, plain.products, plain.repaired) == ("fp32f", "hopper", 3, 0)
    assert ("panels" in plain.reason) == bool(limit)
    v[0, 1, 5, 5] = v[1, 3, 0, 0] = np.inf
    assert target.explain(ape.attention, q, k, v).repaired == 2 * 70 * 32
    assert target.explain(ape.attention, q[..., :8], k[..., :8], v).algo == "native"


def test_the_hard_heads_are_read_from_where_the_kernels_mark_them(paper):
    """A head's scan is 13 words, the first of which says that it is hard."""
    source = compiler._sources()["attention/heads.cuh"].decode()
    fields = re.findall(r"u32 (\w+)(?:\[(\d)\])?;", source.partition("struct HeadScan {")[2].partition("};")[0])
    assert (fields[0][0], sum(int(count or 1) for _, count in fields)) == ("is_hard", 13)
    paper.words[8 * 13] = [word for head in range(8) for word in (head in (2, 7), *[99] * 12)]
    q = array(2, 4, 70, 32)
    assert ape.explain(ape.attention, q, q, q).repaired == 2 * 70 * 32
