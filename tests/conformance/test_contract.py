import numpy as np
import pytest

import ape
from ape.reference import floats as engine
from tests.support import data
from tests.support.contract import U, assert_contract, assert_same_bits, exact, frobenius_error, magnitude
from tests.support.targets import ALGOS, EMULATED, NUMPY, on_every_kernel, on_every_target, under


def shape_for(target):
    """Ragged, and longer along k than the certificate's partial bound reads. A GPU gets several tiles each way."""
    return (301, 403, 211) if target.on_gpu else (37, 45, 99)


@on_every_target
@under(*ALGOS)
@pytest.mark.parametrize("kind", data.KINDS)
def test_every_entry_is_within_bound(target, algo, kind):
    a, b = data.operands(kind, *shape_for(target))
    assert_contract(target.gemm(a, b, algo=algo), a, b, algo=algo)


@on_every_target
@under(*ALGOS)
@pytest.mark.parametrize(
    ("kind", "alpha", "beta"),
    [("normal", -0.3, 1.7), ("special", -2.5, 1), ("hidden_failures", 1e9, -1), ("subnormal_results", 1e30, 1e-12)],
)
def test_the_bound_holds_with_alpha_and_beta(target, algo, kind, alpha, beta):
    m, n, k = shape_for(target)
    (a, b), c = data.operands(kind, m, n, k), data.normal(m, n)
    c[1, :3] = np.inf, -np.inf, np.nan
    options = {"alpha": alpha, "beta": beta, "algo": algo}
    assert_contract(target.gemm(a, b, c, **options), a, b, c, **options)


@under(*EMULATED)
@pytest.mark.parametrize("k", [1, 2, 99])
def test_splitting_alone_costs_at_most_16u(algo, k, monkeypatch):
    def exact_sum(a, b, scheme, _):
        return sum(term.weight * exact(a[term.a], b[term.b].T) for term in scheme.terms)

    monkeypatch.setattr(engine, "sum_terms", exact_sum)
    for kind in sorted(data.KINDS.keys() - {"special", "all_nan"}):
        a, b = data.operands(kind, 60, 70, k)
        result, expected = NUMPY.gemm(a, b, algo=algo), exact(a, b)
        last_rounding = np.maximum(U * np.abs(result).astype(np.float64), 2.0**-150)
        assert (np.abs(result - expected) <= 16 * U * magnitude(a, b) + last_rounding).all(), kind


@on_every_target
@under(*EMULATED)
@pytest.mark.parametrize("kind", ["uniform", "normal"])
def test_as_good_as_sgemm(target, algo, kind):
    gpu_shapes = [(64, 64, 64), (64, 64, 16384), (256, 256, 4096), (1100, 1100, 1024)]
    for shape in gpu_shapes if target.on_gpu else [(64, 64, 400)]:
        a, b = data.operands(kind, *shape)
        ours, sgemm = (frobenius_error(target.gemm(a, b, algo=name), a, b) for name in (algo, "native"))
        assert ours <= max(sgemm, 3e-6 if target.engine == "cublas" else 4e-7), shape


@on_every_target
@under(*ALGOS)
def test_infinities_and_nans_reach_their_own_entries_only(target, algo):
    m, n, k = shape_for(target)
    a, b = (1 + x for x in data.operands("uniform", m, n, k))
    a[3, -1], a[-1, 0], b[5, 7], b[-1, -1] = np.inf, np.nan, -np.inf, 0
    expected = np.zeros((m, n), np.float32)
    expected[3], expected[:, 7] = np.inf, -np.inf
    expected[-1] = expected[3, 7] = expected[3, -1] = np.nan
    result = target.gemm(a, b, algo=algo)
    np.testing.assert_array_equal(np.where(np.isfinite(result), 0, result), expected)


@on_every_target
@under(*ALGOS)
def test_a_sum_beyond_the_range_is_infinite(target, algo):
    result = target.gemm(data.floats([[3e38, 3e38], [-3e38, -3e38], [1, 1]]), data.floats([[1], [1]]), algo=algo)
    np.testing.assert_array_equal(result, [[np.inf], [-np.inf], [2]])


@on_every_kernel
@under("auto", "fp32f")
@pytest.mark.parametrize("side", [1, 256])
def test_c_can_bring_a_product_back_into_range(target, algo, side):
    a, c = np.full((side, 1), 2.0**60, np.float32), np.full((side, side), -1.5 * 2.0**127, np.float32)
    np.testing.assert_array_equal(target.gemm(a, a.T.copy(), c=c, alpha=256, algo=algo), np.float32(2.0**126))


@on_every_kernel
@pytest.mark.parametrize("n", [390, 392])
def test_an_update_in_place_has_the_bits_of_one_out_of_place(target, n):
    """A subnormal in `c` survives where the product is zero. Only rows of whole vectors are added in the cache."""
    (a, b), c = data.operands("normal", 515, n, 40), data.normal(515, n)
    a[5], c[::5, ::3] = 0, 1e-40
    expected, both = target.gemm(a, b, c=c, alpha=-1), target.put(c)
    target.call(ape.gemm_fp32, target.put(a), target.put(b), c=both, alpha=-1, out=both)
    assert_same_bits(target.get(both), expected)
    assert_same_bits(expected[5], c[5])
    assert_contract(expected, a, b, c, alpha=-1)


@on_every_target
@under(*ALGOS)
@pytest.mark.parametrize("kind", ["normal", "sparse_and_wide"])
def test_the_same_call_gives_the_same_bits(target, algo, kind):
    for shape in [shape_for(target), (9, 11, 5000)]:
        a, b = data.operands(kind, *shape)
        first = target.gemm(a, b, algo=algo)
        target.gemm(*data.operands("special", *shape), algo=algo)  # leaves other contents in the workspace
        assert_same_bits(target.gemm(a, b, algo=algo), first)
