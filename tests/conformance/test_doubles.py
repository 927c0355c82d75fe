"""The FP64 contract under `fp64r`, entry by entry, on every engine."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ape
from tests.support.doubles import assert_contract, draw, exact
from tests.support.layouts import LAYOUTS, Framed
from tests.support.targets import on_every_engine

pytestmark = on_every_engine
both_types = pytest.mark.parametrize("dtype", [np.float64, np.complex128])


def gemm(target, *arguments, **options):
    return target.run(ape.gemm_fp64, *arguments, algo="fp64r", **options)


def redone(target, a, b):
    return target.explain(a, b, algo="fp64r").repaired


def check(target, a, b, most=None, **options):
    assert_contract(gemm(target, a, b, **options), a, b, most=most, **options)


@both_types
@pytest.mark.parametrize("kind", ["normal", "uniform"])
@pytest.mark.parametrize("shape", [(70, 90, 1000), (9, 7, 40000), (3, 2, 140000)], ids=str)
def test_ordinary_data_is_emulated_and_better_than_dgemm(target, dtype, kind, shape):
    a, b = draw(kind, *shape, dtype)
    result, wide = gemm(target, a, b), np.dot(a.astype(np.clongdouble), b)
    assert redone(target, a, b) == 0
    assert np.linalg.norm(result - wide) <= 4e-16 * np.linalg.norm(wide)
    assert_contract(result[:2, :2], a[:2], b[:, :2], most=2)


@both_types
@pytest.mark.ragged
@pytest.mark.parametrize("kind", ["normal", "sparse", "lognormal1", "lognormal8"])
@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 300, 2), (259, 131, 67), (130, 5, 515)], ids=str)
def test_any_shape(target, dtype, kind, shape):
    (a, b), c = draw(kind, *shape, dtype), draw("normal", shape[0], 1, shape[1], dtype)[0]
    check(target, a, b, alpha=-0.3, beta=1.7, c=c)


@both_types
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", ["normal", "lognormal8"])
def test_any_strides(target, dtype, kind, layout):
    (a, b), c = draw(kind, 45, 37, 150, dtype), draw("normal", 45, 1, 37, dtype)[0]
    left, right, out = (Framed(target, x, LAYOUTS[layout]) for x in (a, b, c))
    target.call(ape.gemm_fp64, left.view, right.view, out.view, beta=-2, out=out.view, algo="fp64r")
    assert_contract(target.get(out.view), a, b, beta=-2, c=c)
    if dtype is np.float64:
        out.read()


@both_types
@given(
    *[st.sampled_from([0, 1, 3, 10, 30, 100, 250])] * 3,
    st.integers(-400, 0),
    st.sampled_from([1, 5, 64, 200]),
    st.floats(0, 1),
)
def test_any_spread_of_exponents(target, dtype, within, of_rows, along_k, centre, k, density):
    generator, (a, b) = np.random.default_rng(k), draw("normal", 9, 11, k, dtype)

    def powers(spread, *shape):
        return 2.0 ** generator.integers(-spread, spread // 2 + 1, shape)

    inner = powers(along_k // 2, k)
    a *= powers(within, 9, k) * powers(of_rows, 9, 1) * inner * (generator.random(a.shape) < density) * 2.0**centre
    check(target, a, b * powers(within, k, 11) * powers(of_rows, 1, 11) / inner[:, None])


@both_types
@pytest.mark.parametrize(
    ("of_a", "of_b", "alpha"),
    [
        (1e300, 1e-300, 1),
        (1e-310, 1e305, 1),
        (4e307, 1e-320, 1),
        (1e-160, 1e-155, 1),
        (1e200, 1e200, 1e-250),
        (1e-200, 1e-200, 1e300),
    ],
)
def test_the_ends_of_the_range_are_emulated(target, dtype, of_a, of_b, alpha):
    a, b = draw("uniform", 20, 30, 100, dtype)
    a, b = a * of_a, b * of_b
    assert redone(target, a, b) == 0
    check(target, a, b, most=4, alpha=alpha)


def test_overflow_gives_infinities(target):
    a, b = draw("uniform", 4, 5, 50)
    np.testing.assert_array_equal(gemm(target, a * 1e200, b * -1e200), np.full((4, 5), -np.inf))


@both_types
@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
def test_infinities_and_nans_reach_only_their_entries(target, dtype, value):
    a, b = draw("normal", 300, 280, 40, dtype)
    a.real[5, 7], b.real[3, 270], b[7, 9] = value, value, 0
    result = gemm(target, a, b, alpha=2)
    with np.errstate(all="ignore"):
        x, y = a.real[:, :, None], a.imag[:, :, None]
        real = x * b.real - y * b.imag if dtype is np.complex128 else x * b.real
        np.testing.assert_allclose(result.real, 2 * real.sum(1), atol=1e-12)
        if dtype is np.complex128:
            np.testing.assert_allclose(result.imag, 2 * (x * b.imag + y * b.real).sum(1), atol=1e-12)


@both_types
@pytest.mark.parametrize("bits", [(1, 1), (20, 24), (44, 1)])
def test_whole_numbers_are_exact_and_emulated(target, dtype, bits):
    a, b = (np.rint(x * 2**count) for x, count in zip(draw("uniform", 13, 11, 128, dtype), bits, strict=True))
    b[::2] *= -1
    assert redone(target, a, b) == 0
    np.testing.assert_array_equal(gemm(target, a, b), a @ b)


@pytest.mark.parametrize("k", [4096, 40000])
def test_a_selection_of_very_large_whole_numbers_is_exact(target, k):
    a = np.random.default_rng(0).integers(2**52, 2**53, (5, k)).astype(float)
    a[:, -200:] *= 256
    np.testing.assert_array_equal(gemm(target, a, np.eye(k, 4)), a[:, :4])


@pytest.mark.parametrize("ratio", [0, 1e-3, 1e-12, 1e-200])
@pytest.mark.parametrize("turn", [1, 1j])
def test_a_far_smaller_part_keeps_its_own_bound(target, ratio, turn):
    a, b = (x.real + 1j * ratio * x.imag for x in draw("normal", 20, 30, 200, np.complex128))
    check(target, a * turn, b)
    assert ratio or redone(target, a * turn, b) == 0


def test_only_the_squares_with_hard_data_are_redone(target):
    a, b = draw("normal", 520, 300, 64)
    a[300, 0], b[0, :] = 1e30, 1e-30
    assert 300 <= redone(target, a, b) <= 256 * 256 + 44
    check(target, a, b)


@both_types
@pytest.mark.ragged
@pytest.mark.parametrize("layout", ["row_major", "column_major"])
def test_single_entries_are_repaired_singly_and_in_place(target, dtype, layout):
    (a, b), c = draw("normal", 300, 520, 130, dtype), draw("normal", 300, 1, 520, dtype)[0]
    a[:, 0], b[0] = 0, 1
    a[[3, 290], 0], b[0, [0, 200, 519]] = 1e12 + 1e12j if dtype is np.complex128 else 1e12, 1e-12
    assert redone(target, a, b) == 6
    out = Framed(target, c, LAYOUTS[layout])
    target.call(ape.gemm_fp64, *map(target.put, (a, b)), out.view, alpha=3, beta=-2, out=out.view, algo="fp64r")
    assert_contract(target.get(out.view), a, b, 3, -2, c)


@both_types
def test_an_entry_with_no_terms_is_an_exact_zero_and_costs_nothing(target, dtype):
    a, b = draw("normal", 300, 280, 600, dtype)
    a[:150, 0::2], a[150:, 1::2], b[0::2, :99], b[1::2, 99:] = 0, 0, 0, 0
    assert redone(target, a, b) == 0
    np.testing.assert_array_equal(gemm(target, a, b) == 0, a @ b == 0)
    check(target, a, b)


@both_types
@pytest.mark.parametrize("size", [1e-30, 1e-200, 1e-320])
def test_one_term_that_rounding_loses_is_still_a_term(target, dtype, size):
    a, b = draw("normal", 20, 30, 200, dtype)
    a[:, 100:], b[:100] = 0, 0
    a[4, 177] = size
    assert gemm(target, a, b)[4].all()
    check(target, a, b)


@both_types
@pytest.mark.parametrize("kind", ["softmax", "kernels", "triangular"])
def test_data_of_real_computations_is_certified_but_for_a_few_entries(target, dtype, kind):
    (a, b), (x, y, z) = draw("normal", 260, 260, 4096, dtype), np.random.default_rng(0).standard_normal((3, 4096, 4))
    if kind == "softmax":
        a = np.exp(4 * a.real).astype(dtype)
    elif kind == "kernels":
        a, b = (w * np.exp(-np.square(p[:, None] - q).sum(-1) / 2) for w, p, q in ((a, x[:260], z), (b, z, y[:260])))
    else:
        a, b = np.triu(a), np.tril(b)
    if target.engine != "cublas" or kind == "triangular":  # which takes no further modulus
        assert redone(target, a, b) <= 260**2 / 500
    check(target, a, b)


@both_types
def test_one_more_modulus_is_taken_only_where_the_values_need_it(target, dtype):
    easy, hard = (target.explain(*draw(x, 64, 64, 2048, dtype), algo="fp64r") for x in ("normal", "lognormal2.5"))
    extra = 0 if target.engine == "cublas" else 1 + (dtype is np.complex128)
    assert (easy.products, hard.products) == (15 if dtype is np.float64 else 32, easy.products + extra)


def test_a_triangle_is_certified_by_all_of_k_where_a_sample_misses(target):
    a, b = draw("normal", 256, 256, 2048)
    a[:, :128], a[:, 1024:1152] = 0, 0
    assert redone(target, a, b) == 0


# These follow the constructions in the "Grading the BLAS" tests of the LAPACK project.
@pytest.mark.parametrize("span", [0, 20, 300])
def test_complementary_patterns_give_exact_zeros_and_keep_a_lone_product(target, span):
    a, b = draw("normal", 40, 50, 64)
    in_a = np.random.default_rng(0).random(64) < 0.5
    a, b = a * in_a * 2.0**span, b * ~in_a[:, None] * 2.0**span
    a[3], b[:, 4] = 0, 0
    assert not gemm(target, a, b).any()
    a[:, 9], b[9] = 1.1 * 2.0**-span, 1.3 * 2.0**-span
    np.testing.assert_allclose(gemm(target, a, b), a[0, 9] * b[9, 0], rtol=86 * 2.0**-53)


@pytest.mark.parametrize("span", [1, 4, 8, 16, 30, 60, 400])
@pytest.mark.parametrize("form", ["repeated", "rotated", "signed"])
def test_opposite_powers_of_two_along_k(target, span, form):
    generator, n = np.random.default_rng(span), 96
    x, d = 1 + generator.random(n), 2.0 ** generator.permutation(np.linspace(-span, span, n).round())
    shifts = np.arange(n) * (form != "repeated")
    a, b = (np.array([np.roll(row, i) for i in shifts]) for row in (x * d, x / d))
    a *= generator.choice([-1, 1], a.shape) if form == "signed" else 1
    for _ in range(2):
        order = generator.permutation(n)
        check(target, a[:, order], b.T[order])


def test_scaled_rows_and_columns_change_only_the_exponents(target):
    (a, b), generator = draw("uniform", 40, 50, 100), np.random.default_rng(0)
    rows, columns = (2.0 ** generator.integers(-400, 400, shape) for shape in ((40, 1), 50))
    np.testing.assert_array_equal(gemm(target, a * rows, b * columns), gemm(target, a, b) * rows * columns)


def test_the_reference_is_exact_and_the_check_can_fail(target):
    a, b = draw("normal", 4, 4, 64)
    assert exact(np.array([[2.0**-1074, 2.0**60]]), np.array([[3.0], [-1.0]]))[0][0, 0] * 2**1074 == 3 - 2**1134
    with pytest.raises(AssertionError):
        assert_contract(gemm(target, a, b) * (1 + 2.0**-42), a, b)
