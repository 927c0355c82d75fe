"""Every width, cluster size, load path and repair of the two streaming kernels."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import ape
from ape.costs.cards import MAX_CLUSTER_SIZE
from ape.cuda.engines.hopper import streamed_tiles as kernels
from tests.support import data, problems
from tests.support.contract import assert_contract
from tests.support.kits import CUPY
from tests.support.paths import check, check_unframed, with_failures
from tests.support.targets import HALF_PACKED, HOPPER, STREAMED, on, streamed, streaming, under

WIDTHS = {"streamed": (16, 32, 48, 64, 128), "half_packed": (32, 48, 64, 80, 96, 128)}
TILES = [(kernel, width) for kernel, widths in WIDTHS.items() for width in widths]
CLUSTER_SIZES = (1, 2, 3, 7, 8)
JUST_PAST_A_WAVE = (kernels.HEIGHT * 132 + 9, 96)
ORDERS = ("row_major", "column_major")

on_every_width = on(*(streamed(kernel, width=width) for kernel, width in TILES))
on_every_cut = on(
    *streaming(cluster_size=1, planes=1), *streaming(cluster_size=3, planes=1), *streaming(cluster_size=2, planes=3)
)
either_operand_long = pytest.mark.parametrize("long", ["a", "b"])


def sides(long, length, width):
    return (length, width) if long == "a" else (width, length)


def test_these_tests_reach_every_width_and_the_shape_that_they_ask_for():
    assert {name: form.widths for name, form in kernels.FORMS.items()} == WIDTHS
    assert max(CLUSTER_SIZES) == MAX_CLUSTER_SIZE
    for long, (kernel, width), cluster_size, planes in itertools.product("ab", TILES, CLUSTER_SIZES, (1, 5)):
        override = streamed(kernel, width=width, cluster_size=cluster_size, planes=planes).override
        problem = replace(problems.problem(*sides(long, 131, width), 3072), override=override)
        shape = kernels.choose(problem, [kernels.FORMS[kernel]], problems.H100)
        assert (shape.is_swapped, shape.width, shape.cluster_size, shape.planes) == (
            long == "b",
            width,
            cluster_size,
            planes,
        )


@on(STREAMED, HALF_PACKED)
@under("auto", "auto_strict", "fp32f", "fp32t")
@pytest.mark.parametrize("shape", [(1, 1, 1), (16, 700, 300), (700, 600, 500)], ids=str)
def test_the_override_picks_the_kernel(target, algo, shape):
    a, b = data.operands("normal", *shape)
    explanation = target.explain(a, b, algo=algo)
    scheme = "fp32t" if target is STREAMED else "fp32f"
    assert (explanation.algo, explanation.engine, explanation.repaired) == (scheme, "hopper", 0)
    assert "streamed" in explanation.reason
    assert "streamed" not in HOPPER.explain(a, b, algo=algo).reason


@on(STREAMED, HALF_PACKED)
def test_other_schemes_and_integers_stay_packed(target):
    a, b = data.operands("normal", 16, 300, 200)
    other = "fp32f" if target is STREAMED else "fp32t"
    explanations = [target.explain(a, b, algo=algo) for algo in ("fp16x2", "fp32b", other)]
    explanations.append(target.explain(a.astype(np.int16), b.astype(np.int16)))
    assert [x.algo for x in explanations] == ["fp16x2", "fp32b", other, "int16"]
    assert not any("streamed" in x.reason for x in explanations)


@on(
    *(
        streamed(kernel, width=width, cluster_size=cluster_size, planes=1)
        for kernel, width in TILES
        for cluster_size in CLUSTER_SIZES
    )
)
@either_operand_long
def test_each_width_and_cluster_size(target, long):
    width = target.override.width
    check(target, "auto", *with_failures(*sides(long, 261, width + 3), 2051))
    check(target, "auto", *data.operands("normal", *sides(long, 256, width), 2048), "column_major", "column_major")


@on(
    *(
        streamed(name, width=width, cluster_size=cluster_size, planes=planes)
        for name, width in TILES
        for cluster_size, planes in ((1, 2), (8, 5))
    )
)
@either_operand_long
def test_planes(target, long):
    a, b = with_failures(*sides(long, 131, target.override.width - 3), 9001)
    assert target.explain(a, b).workspace > 0
    for layout in ORDERS:
        check(target, "auto", a, b, layout, layout)


@on_every_width
@either_operand_long
@pytest.mark.parametrize("edge", [0, 4, 3], ids=["whole_tiles", "aligned_and_ragged", "unaligned"])
def test_each_order_of_each_matrix(target, long, edge):
    a, b = with_failures(*sides(long, 256 + edge, target.override.width - edge), 192 + edge)
    for left, right, out in itertools.product(ORDERS, repeat=3):
        check(target, "auto", a, b, (left, right), out)


@on_every_width
@either_operand_long
@pytest.mark.parametrize("layout", ["offset_by_one", "padded", "padded_columns", "reversed", "strided"])
def test_one_awkward_matrix_among_aligned_ones(target, long, layout):
    a, b = with_failures(*sides(long, 260, target.override.width), 196)
    check(target, "auto", a, b, (layout, "row_major"))
    check(target, "auto", a, b, ("row_major", layout))
    check(target, "auto", a, b, output=layout)


@on(*streaming(width=32), *streaming(width=128))
@either_operand_long
def test_aligned_rows_that_end_inside_a_load(target, long):
    """Padding of three makes these rows 16-byte aligned, with NaNs in the rest of their last 16 bytes."""
    a, b = data.operands("normal", *sides(long, 261, 13), 197)
    check(target, "auto", a, b, "padded", "padded")
    assert target.explain(a, b).repaired == 0


@on(
    *(
        x
        for cluster_size, planes in ((1, 1), (3, 1), (8, 1), (7, 4))
        for x in streaming(cluster_size=cluster_size, planes=planes)
    )
)
def test_every_short_k(target):
    """The pipeline is longer than k, or some blocks of a cluster would have nothing to do."""
    for k in (*range(1, 10), *(32 * steps + more for steps in (1, 2, 3, 4, 5, 7, 8, 9, 17, 29) for more in (-1, 0, 1))):
        check(target, "auto", *data.operands("normal", 130, 9, k))


@on_every_cut
@either_operand_long
@pytest.mark.parametrize("kind", data.KINDS)
def test_hard_data_however_k_is_cut(target, long, kind):
    check(target, "auto", *data.operands(kind, *sides(long, 133, 21), 1543))


@on_every_cut
@either_operand_long
@pytest.mark.parametrize("at", [0, 777, 1542])
def test_a_tiny_value_is_noticed_by_whichever_block_reads_it(target, long, at):
    """Its low piece underflows, and it is all that its row, or its column, holds."""
    a, b = (1 + x for x in data.operands("uniform", *sides(long, 133, 21), 1543))
    a[-1], b[:, 2] = 0, 0
    a[-1, at] = b[at, 2] = 1.2345678 * 2.0**-125
    np.testing.assert_allclose(target.gemm(a, b)[-1, 3:], a[-1, at] * b[at, 3:], rtol=2.0**-20)
    assert_contract(target.gemm(a, b, alpha=2.0**100), a, b, alpha=2.0**100)
    entries = len(a) + b.shape[1] - 1  # each plane counts its own, and knows the short operand's losses in all of them
    assert entries <= target.explain(a, b).repaired <= entries * target.override.planes


@on_every_cut
@pytest.mark.parametrize("kind", ["normal", "uniform", "relu", "small", "outlier_columns", "lognormal2"])
def test_ordinary_data_and_exact_zeros_need_no_repair(target, kind):
    a, b = data.operands(kind, 260, 40, 1543)
    a[7], b[:, 3] = 0, 0
    assert target.explain(a, b).repaired == 0


@on(*(streamed("half_packed", cluster_size=cluster_size, planes=1) for cluster_size in (1, 3)))
@either_operand_long
def test_each_step_of_the_long_operand_has_its_own_scale(target, long):
    """No one scale would hold its rows, and only their small part meets anything."""
    w, x = data.operands("normal", 133, 21, 1536)
    w[:, :768] *= 2.0**-40
    x[768:] = 0
    a, b = (w, x) if long == "a" else (x.T, w.T)
    assert_contract(target.gemm(a, b), a, b)
    assert target.explain(a, b).repaired < 20


@on(streamed("half_packed", cluster_size=2, planes=4))
@either_operand_long
def test_a_peak_in_one_plane_vouches_for_the_others_unless_it_meets_zeros(target, long):
    w, x = data.operands("normal", 133, 21, 4096)
    x *= 2.0**-40
    x[100] = 1
    a, b = (w, x) if long == "a" else (x.T, w.T)
    assert_contract(target.gemm(a, b), a, b)
    assert target.explain(a, b).repaired < 133 * 21 // 4
    w[:, 100] = 0
    assert_contract(target.gemm(a, b), a, b)
    assert target.explain(a, b).repaired == 133 * 21


@on(HALF_PACKED)
@either_operand_long
@pytest.mark.parametrize(
    "exponents", [(0, -60), (0, -135), (-100, 100), (100, -140), (115, -20), (-30, 120), (-70, -70)]
)
def test_the_short_operands_scale_is_undone_at_any_size(target, long, exponents):
    w, x = (np.ldexp(x, exponent) for x, exponent in zip(data.operands("normal", 133, 21, 300), exponents, strict=True))
    a, b = (w, x) if long == "a" else (x.T, w.T)
    for alpha in (1, 2.0 ** max(-sum(exponents) - 20, 0)):
        assert_contract(target.gemm(a, b, alpha=alpha), a, b, alpha=alpha)


@pytest.mark.parametrize(
    ("target", "shape"),
    [
        pytest.param(target, shape, marks=target.marks, id=target.name)
        for targets, shape in [
            ([streamed(width=16, cluster_size=8), streamed("half_packed", width=96, cluster_size=8)], (16, 7680, 4096)),
            (streaming(width=32, cluster_size=7), (32, 4099, 4099)),
            (streaming(width=64, cluster_size=3), (8457, 35, 4096)),
            (streaming(width=128, cluster_size=2), (128, 16384, 2048)),
            (streaming(width=128, cluster_size=1), (100_000, 128, 128)),
            (streaming(width=128, cluster_size=8, planes=16), (128, 128, 200_000)),
        ]
        for target in targets
    ],
)
def test_a_busy_chip_gives_the_same_bits_every_time(target, shape):
    """A race shows in a few tiles of a few runs."""
    xp, (m, n, k) = target.xp, shape
    rng = xp.random.default_rng(0)
    a, b = (rng.standard_normal(size, dtype="float32") for size in ((m, k), (k, n)))
    for left, right in ((a, b), (xp.asfortranarray(a), xp.asfortranarray(b))):
        first, *others = (target.call(ape.matmul, left, right) for _ in range(30))
        assert float(abs(first - a.astype("f8") @ b.astype("f8")).max()) < 1e-5 * k**0.5
        assert [int((other != first).sum()) for other in others] == [0] * 29


@on(*streaming(cluster_size=1, planes=1), *streaming(cluster_size=8, planes=1), *streaming(cluster_size=2, planes=4))
def test_each_product_of_a_chain_sees_the_one_before(target):
    """A launch may start before its predecessor ends. Permuting small integers is exact."""
    xp, n = target.xp, 2048
    x, shift = xp.arange(16 * n, dtype="f4").reshape(16, n), xp.roll(xp.eye(n, dtype="f4"), 129, axis=1)
    buffers = [x.copy(), xp.empty_like(x)]

    def chain():
        for step in range(20):
            target.call(ape.matmul, buffers[step % 2], shift, out=buffers[1 - step % 2])

    chain()
    xp.cuda.Device().synchronize()
    with CUPY.side_stream():
        _, replay = CUPY.capture(chain)
        replay()
    assert bool((buffers[0] == xp.roll(x, 40 * 129, axis=1)).all())


@pytest.mark.ragged
@on(
    streamed(width=16, cluster_size=8, planes=1),
    streamed("half_packed", width=80, cluster_size=8, planes=1),
    *streaming(width=32, cluster_size=3, planes=1),
    *streaming(width=64, cluster_size=1, planes=1),
    *streaming(width=128, cluster_size=2, planes=3),
)
@either_operand_long
@pytest.mark.parametrize("edge", [3, 4], ids=["unaligned", "aligned"])
def test_ragged(target, long, edge):
    a, b = with_failures(*sides(long, 128 + edge, target.override.width - edge), 1536 + edge)
    check_unframed(target, "auto", a, b)
    check_unframed(target, "auto", np.asfortranarray(a), np.asfortranarray(b))


@pytest.mark.parametrize("form", kernels.FORMS)
@either_operand_long
def test_tiles_just_past_a_wave_get_a_launch_of_their_own(form, long):
    problem = problems.problem(*sides(long, *JUST_PAST_A_WAVE), 2000)
    card = replace(problems.H100, counted_clusters=(132, 66, 39, 30, 22, 17, 15, 15))
    assert kernels.choose(problem, [kernels.FORMS[form]], card).tail == 1


@on(*streaming())
@either_operand_long
def test_both_launches_finish_and_repair_their_tiles(target, long):
    a, b = data.operands("normal", *sides(long, *JUST_PAST_A_WAVE), 2000)
    a[-1, -1], b[0, -1] = np.inf, 1e35
    assert_contract(target.gemm(a, b), a, b)


@on(
    *(
        streamed(kernel, width=width, cluster_size=cluster_size, planes=1)
        for kernel, width in TILES
        for cluster_size in (1, 3)
    )
)
@either_operand_long
def test_a_bias_is_added_to_the_same_sums(target, long):
    """Along either axis, or as a whole matrix in place, on ragged tiles in either layout."""
    m, n = sides(long, 261, target.override.width + 3)
    a, b = map(target.put, data.operands("normal", m, n, 200))
    xp, plain = target.xp, target.call(ape.gemm_fp32, a, b)
    for shape, order in itertools.product([(1, n), (m, 1), (m, n)], "CF"):
        c, out = xp.broadcast_to(target.put(data.normal(*shape)), (m, n)), xp.empty((m, n), np.float32, order)
        if shape == (m, n):
            out[...] = c
        target.call(ape.gemm_fp32, a, b, out if shape == (m, n) else c, out=out)
        np.testing.assert_array_equal(target.get(out), target.get(plain) + target.get(c))
