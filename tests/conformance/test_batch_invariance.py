"""Under `batch_invariant`, a row's bits depend on that row and on `b`, and on nothing else."""

import numpy as np
import pytest

import ape
from tests.support import data, integers
from tests.support.contract import assert_contract, assert_same_bits
from tests.support.errors import refused
from tests.support.targets import CUBLAS, DEFAULT, EMULATED, NUMPY, PLANNED, on, under

everywhere = on(NUMPY, CUBLAS, PLANNED, DEFAULT)


def product(target, a, b, algo="auto"):
    return target.run(ape.matmul, a, b, algo=algo, batch_invariant=True)


@everywhere
@under(*EMULATED)
def test_a_row_alone_and_among_299_of_which_one_is_huge(target, algo):
    a, b = data.operands("normal", 300, *((260, 1000) if target.on_gpu else (40, 100)))
    a[7] *= 1e20
    together = product(target, a, b, algo)
    assert_contract(together, a, b)
    for row in (0, 7, 150, 299):
        assert_same_bits(product(target, a[row : row + 1], b, algo)[0], together[row])


@everywhere
@under("auto", "auto_strict", "fp32b")
@pytest.mark.parametrize("kind", data.KINDS)
def test_any_data_in_any_company(target, algo, kind):
    m, n, k = (150, 133, 331) if target.on_gpu else (24, 21, 99)
    a, b = data.operands(kind, m, n, k)
    together = product(target, a, b, algo)
    assert_contract(together, a, b)
    for rows in (m - 1, np.s_[3:4], np.s_[5:22], np.random.default_rng(0).permutation(m)):
        assert_same_bits(product(target, a[rows], b, algo), together[rows])
    assert_same_bits(product(target, np.asfortranarray(a), b, algo), together)
    assert_same_bits(product(target, a.reshape(3, -1, k), b, algo), together.reshape(3, -1, n))
    assert_same_bits(product(target, a.reshape(2, -1, k), np.stack([b, b]), algo), together.reshape(2, -1, n))
    for company in ("normal", "all_nan"):
        others, _ = data.operands(company, m, n, k)
        others[::7] = a[::7]
        assert_same_bits(product(target, others, b, algo)[::7], together[::7])


@everywhere
@under("auto", "fp32b", "fp32t")
def test_a_repair_is_the_same_alone_and_among_many(target, algo):
    a, b = data.operands("normal", 70, 131, 331)
    a *= np.float32(2.0**-100)
    a[:, 0], b[0, [2, 77]] = 2.0**60, 0
    a[:, 1:3], b[2] = 2.0**-60, -b[1]  # these terms cancel, so the order of even an FP64 sum shows
    together = product(target, a, b, algo)
    assert_contract(together, a, b)
    for row in (0, 69):
        assert_same_bits(product(target, a[row], b, algo), together[row])


@on(CUBLAS, PLANNED, DEFAULT)
@under("auto", "fp32b", "fp32t")
@pytest.mark.parametrize(("n", "k"), [(1, 300), (35, 9001), (2304, 512)])
def test_any_number_of_rows(target, algo, n, k):
    """Without the option, these would differ in kernel, tile and cuts along k."""
    xp = target.xp
    rng = xp.random.default_rng(0)
    a, b = (rng.standard_normal(shape, dtype="float32") for shape in ((5000, k), (k, n)))
    a[1::2] = xp.exp(4 * a[1::2])
    together = target.call(ape.matmul, a, b, algo=algo, batch_invariant=True)
    for m in (1, 2, 16, 17, 64, 129, 1000):
        alone = target.call(ape.matmul, a[-m:], b, algo=algo, batch_invariant=True)
        assert_same_bits(alone.get(), together[-m:].get())


@on(NUMPY, CUBLAS, PLANNED)
@under("auto", "fp32b")
def test_with_a_prepared_operand(target, algo):
    a, b = data.operands("hidden_failures", 150, 133, 331)
    prepared = target.call(ape.prepare, target.put(b), algo=algo)
    together = product(target, a, prepared, algo)
    assert_contract(together, a, b)
    assert_same_bits(product(target, a[77], prepared, algo), together[77])


@on(NUMPY, CUBLAS, PLANNED)
def test_rows_enough_to_need_panels(target):
    a, b = data.operands("normal", *((300, 512, 16384) if target.on_gpu else (60, 100, 200)))
    ape.set_workspace_limit(target.explain(a, b, batch_invariant=True).workspace // 3 or None)
    assert_same_bits(product(target, a[5], b), product(target, a, b)[5])


def test_host_arrays_with_no_engine_named():
    a, b = data.operands("normal", 300, 70, 500)
    assert ape.explain(a, b, batch_invariant=True).algo != "native"
    assert_same_bits(ape.matmul(a[5], b, batch_invariant=True), ape.matmul(a, b, batch_invariant=True)[5])


@everywhere
def test_integers_are_invariant_anyway(target):
    a, b = integers.draw("i2", 3, 9, 40), integers.draw("i2", 40, 7)
    integers.assert_identical(product(target, a, b), a @ b)


@everywhere
@pytest.mark.parametrize(("dtype", "algo"), [("f4", "native"), ("f8", "auto")])
def test_the_vendors_gemm_cannot_promise_it(target, dtype, algo):
    x = np.ones((3, 3), dtype)
    with refused(ValueError, "batch_invariant"):
        product(target, x, x, algo)
