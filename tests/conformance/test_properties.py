import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import ape
from tests.support import data
from tests.support.contract import assert_contract, assert_same_bits
from tests.support.layouts import Framed, Layout
from tests.support.targets import ALGOS, EMULATED, on_every_target, under

rngs = st.integers(0, 2**32).map(np.random.default_rng)
steps = st.sampled_from([1, 1, 2, -1, -3])
layouts = st.builds(Layout, st.booleans(), st.tuples(steps, steps), st.integers(0, 4), st.integers(0, 4))
scalars = st.sampled_from([1.0, 0.0, -1.0, 0.3, -7.7, 2.0**-40, 1e12])
any_floats = st.floats(width=32)


def shapes(target):
    edges = [63, 64, 65, 127, 128, 129, 255, 256, 257] if target.on_gpu else [31, 32, 33]
    sides = st.integers(1, 20) | st.sampled_from(edges)
    return st.tuples(sides, sides, sides | st.integers(60, 1500 if target.on_gpu else 100))


@on_every_target
@under("auto", "fp32b", "fp32t", "native")
@given(draws=st.data(), rng=rngs, alpha=scalars, beta=scalars, trans=st.tuples(st.booleans(), st.booleans()))
def test_any_shape_stride_transpose_and_scalars(target, algo, draws, rng, alpha, beta, trans):
    m, n, k = draws.draw(shapes(target))
    a, b, c = (data.spread(rng, shape, -12, 12) for shape in ((m, k), (k, n), (m, n)))
    stored = [a.T if trans[0] else a, b.T if trans[1] else b, c]
    inputs = [Framed(target, x, draws.draw(layouts)) for x in stored]
    out = inputs[2] if draws.draw(st.booleans()) else Framed(target, np.full_like(c, np.nan), draws.draw(layouts))
    options = {"alpha": alpha, "beta": beta, "algo": algo}
    target.call(ape.gemm_fp32, *(x.view for x in inputs), trans_a=trans[0], trans_b=trans[1], out=out.view, **options)
    assert_contract(out.read(), a, b, c, **options)
    for framed, x in zip(inputs, stored, strict=True):
        if framed is not out:
            assert_same_bits(framed.read(), x)


@on_every_target
@given(draws=st.data(), rng=rngs, algo=st.sampled_from(EMULATED), density=st.sampled_from([1, 0.3, 0.05]))
def test_any_spread_of_exponents(target, draws, rng, algo, density):
    m, n, k = draws.draw(shapes(target))
    spans = st.tuples(st.integers(-149, 127), st.integers(-149, 127)).map(sorted)
    a, b = (data.spread(rng, shape, *draws.draw(spans)) * (rng.random(shape) < density) for shape in ((m, k), (k, n)))
    assert_contract(target.gemm(a, b, algo=algo), a, b)


@on_every_target
@under(*EMULATED)
@given(draws=st.data(), shape=st.tuples(*[st.integers(1, 4)] * 3), alpha=scalars, beta=scalars)
def test_any_values_at_all(target, algo, draws, shape, alpha, beta):
    m, n, k = shape
    a, b, c = (draws.draw(arrays(np.float32, shape, elements=any_floats)) for shape in ((m, k), (k, n), (m, n)))
    assert_contract(target.gemm(a, b, c, alpha=alpha, beta=beta, algo=algo), a, b, c, alpha=alpha, beta=beta)


@on_every_target
@given(draws=st.data(), rng=rngs, algo=st.sampled_from(ALGOS), count=st.integers(1, 6))
def test_special_values_among_ordinary_ones(target, draws, rng, algo, count):
    m, n, k = draws.draw(shapes(target))
    values = [np.inf, -np.inf, np.nan, 0.0, -0.0, 65520.0, 2.0**-30]
    a, b = (data.sprinkle(rng, data.spread(rng, shape, -2, 2), values, count) for shape in ((m, k), (k, n)))
    assert_contract(target.gemm(a, b, algo=algo), a, b, algo=algo)


@on_every_target
@given(draws=st.data(), rng=rngs, algo=st.sampled_from(EMULATED), width=st.integers(0, 15))
def test_scaling_rows_and_columns_by_powers_of_two_is_exact(target, draws, rng, algo, width):
    m, n, k = draws.draw(shapes(target))
    a, b = (data.spread(rng, shape, -width, width) for shape in ((m, k), (k, n)))
    low, high = (10, 24) if target.is_streamed else (70, 100)  # the totals of these kernels are not scaled
    rows, columns = rng.integers(low, high, (m, 1)), rng.integers(-high, -low, (1, n))
    if draws.draw(st.booleans()):
        rows, columns = -rows, -columns
    scaled = target.gemm(np.ldexp(a, rows), np.ldexp(b, columns), algo=algo)
    assert_same_bits(scaled, np.ldexp(target.gemm(a, b, algo=algo), rows + columns))
