"""Integer products against Python's integers, with the extremes drawn often."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ape
from tests.support.errors import refused
from tests.support.integers import TYPES, assert_identical, draw, fits, unbounded, wrapped
from tests.support.layouts import LAYOUTS, Framed
from tests.support.targets import on_every_engine, under

shapes = st.tuples(st.integers(1, 20), st.integers(1, 40), st.integers(0, 5) | st.integers(1, 300))
layouts = st.sampled_from(list(LAYOUTS.values()))
scalars = st.sampled_from([1, 1, 0, -1, 2, 2**20, 2**63 - 1, -(2**63)]) | st.integers(-1000, 1000)


@st.composite
def matrices(pick, dtype, *shape):
    """Over the type's whole range, or over a part of it, which may need fewer pieces."""
    limits = np.iinfo(dtype)
    edges = [x for bits in range(7, 64, 8) for x in (2**bits - 1, 2**bits, -(2**bits), 2 ** (bits + 1))]
    ends = st.sampled_from([x for x in (limits.min, limits.max, 0, 1, -1, *edges) if limits.min <= x <= limits.max])
    low, high = pick(st.just((limits.min, limits.max)) | st.tuples(ends, ends).map(sorted))
    return draw(dtype, *shape, seed=pick(st.integers(0, 99)), low=low, high=high)


@on_every_engine
@under("auto", "auto_strict", "int16")
@settings(max_examples=80)
@given(data=st.data(), shape=shapes, alpha=scalars, beta=scalars, result=st.sampled_from(["i4", "i8"]))
def test_gemm_int16_is_exact_or_wraps_or_raises(target, algo, data, shape, alpha, beta, result):
    m, n, k = shape
    a, b = data.draw(matrices("i2", m, k)), data.draw(matrices("i2", k, n))
    c = data.draw(st.none() | st.sampled_from(TYPES).flatmap(lambda dtype: matrices(dtype, m, n)))
    trans_a, trans_b = data.draw(st.booleans()), data.draw(st.booleans())
    stored = a.T if trans_a else a, b.T if trans_b else b, c
    views = [x if x is None else Framed(target, x, data.draw(layouts)).view for x in stored]
    before = draw(result, m, n)
    out = Framed(target, before, data.draw(layouts))
    options = {"alpha": alpha, "beta": beta, "trans_a": trans_a, "trans_b": trans_b, "algo": algo, "out": out.view}
    exact = alpha * unbounded(a, b) + (0 if c is None else beta * c.astype(object))
    if algo == "int16" or fits(exact, result):
        target.call(ape.gemm_int16, *views, **options)
        assert_identical(out.read(), wrapped(exact, result))
    else:
        with refused(OverflowError, f"does not fit {np.dtype(result)}"):
            target.call(ape.gemm_int16, *views, **options)
        assert_identical(out.read(), before)


@on_every_engine
@under("auto", "auto_strict", "int16")
@settings(max_examples=150)
@given(data=st.data(), shape=shapes, types=st.tuples(*[st.sampled_from(TYPES)] * 2))
def test_matmul_to_any_wide_enough_type(target, algo, data, shape, types):
    m, n, k = shape
    a, b = data.draw(matrices(types[0], m, k)), data.draw(matrices(types[1], k, n))
    result = data.draw(st.sampled_from([x for x in TYPES if x.itemsize >= np.result_type(a, b).itemsize]))
    views, exact = [Framed(target, x, data.draw(layouts)).view for x in (a, b)], unbounded(a, b)
    if algo != "auto_strict" or fits(exact, result):
        product = target.call(ape.matmul, *views, algo=algo, out_dtype=result)
        assert_identical(target.get(product), wrapped(exact, result))
    else:
        with refused(OverflowError, "does not fit"):
            target.call(ape.matmul, *views, algo=algo, out_dtype=result)


@on_every_engine
@pytest.mark.parametrize("left", TYPES, ids=str)
def test_matmul_gives_numpys_dtype_and_bits(target, left):
    for right in TYPES:
        # uint64 times a signed type is float64, whose sums have one right answer only while they are exact.
        high = 100 if np.result_type(left, right).kind == "f" else None
        a, b = (
            draw(dtype, *shape, high=high, low=high and -high * (dtype.kind == "i"))
            for dtype, shape in ((left, (67, 131)), (right, (131, 70)))
        )
        assert_identical(target.run(ape.matmul, a, b), a @ b)


@given(data=st.data(), shape=shapes, types=st.tuples(*[st.sampled_from(TYPES)] * 2))
@settings(max_examples=150)
def test_the_hosts_sixteen_bit_digits(data, shape, types):
    m, n, k = shape
    a, b = data.draw(matrices(types[0], m, k)), data.draw(matrices(types[1], k, n))
    exact = unbounded(a, b)
    assert_identical(ape.matmul(a, b, out_dtype="i8"), wrapped(exact, "i8"))
    if fits(exact, "i8"):
        assert_identical(ape.matmul(a, b, out_dtype="i8", algo="auto_strict"), exact.astype("i8"))
    else:
        with refused(OverflowError, "does not fit int64"):
            ape.matmul(a, b, out_dtype="i8", algo="auto_strict")
