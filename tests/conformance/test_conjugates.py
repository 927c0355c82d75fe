"""A product that is told to conjugate an operand gives what it gives for that operand's conjugate."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import ape
from ape.algos import NATIVE, Algo
from ape.arrays import Geometry
from ape.cuda.lower import table
from ape.cuda.lower.product import residues
from ape.cuda.runtime.program import Gemms
from ape.dispatch.checks.signatures import MATMUL, SYRK
from ape.dispatch.products import planned, views_of
from ape.planner.choice import CUBLAS as CUBLAS_ENGINE
from ape.problem import Product
from tests.support import data, doubles
from tests.support.contract import assert_same_bits
from tests.support.problems import H100
from tests.support.targets import CUBLAS, HALF_PACKED, HOPPER, NUMPY, STREAMED, VENDOR, on, on_every_engine

CONJUGATES = (True, False), (False, True), (True, True)
ORDERS = ["".join(x) for x in itertools.product("rc", repeat=3)]  # of a, b and out, by the letters of `placed`
SCALARS = (1, 0), (-2.5, 0), (0.3, 0), (1, 1), (2 - 3j, 0.5j), (0.25j, -2 + 1j)
SIDES_OF_ONE = [shape for shape in itertools.product((1, 5), (1, 6), (1, 7)) if 1 in shape]

both_types = pytest.mark.parametrize("dtype", [np.complex64, np.complex128])


def every_way(test):
    """Run a test on both types: emulated on every engine, and native on the host and in cuBLAS."""
    ways = [(NUMPY, False), (CUBLAS, False), (HOPPER, False), (NUMPY, True), (CUBLAS, True)]
    cases = [pytest.param(x, is_native, id=x.name + "-native" * is_native, marks=x.marks) for x, is_native in ways]
    return both_types(pytest.mark.parametrize(("target", "is_native"), cases)(test))


def emulated(dtype):
    return "auto" if dtype is np.complex64 else "fp64r"


def algo_of(dtype, is_native):
    return "native" if is_native else emulated(dtype)


def normal(dtype, *shapes):
    return [
        data.normal(*shape, 2, seed=i).astype(float).view(complex)[..., 0].astype(dtype)
        for i, shape in enumerate(shapes)
    ]


def of_parts(real, imaginary):
    return np.stack((real, imaginary), axis=-1).view(np.result_type(real, np.complex64))[..., 0]


def placed(target, x, order):
    """A copy on the target: by rows (r) or columns (c), with gaps between them (R, C), or with no unit stride (s)."""
    if order in "cC":
        return placed(target, x.swapaxes(-1, -2), "r" if order == "c" else "R").swapaxes(-1, -2)
    width, step = x.shape[-1], 2 if order == "s" else 1
    frame = np.full((*x.shape[:-1], step * width + 3 * (order == "R")), np.nan, x.dtype)
    frame[..., : step * width : step] = x
    return target.put(frame)[..., : step * width : step]


def run(target, a, b, c, conjugates, orders="rrr", **options):
    """Return alpha * a @ b + beta * c, which overwrites a copy of c, with the plan and the entries it repaired."""
    a, b, out = (placed(target, x, order) for x, order in zip((a, b, c), orders, strict=True))
    options, log = {"beta": 0, **options}, []
    call = target.call(planned, MATMUL, views_of(a, b, out, out), conjugates=conjugates, **options)
    call.execute(log)
    return np.ascontiguousarray(target.get(out)), call.plan, sum(outcome.repaired for outcome in log)


def conjugated(a, b, conjugates):
    return [x.conj() if is_conjugated else x for x, is_conjugated in zip((a, b), conjugates, strict=True)]


def assert_near(result, a, b, c, alpha=1, beta=0):
    """Check the contract's bound for 2k terms, on each entry's modulus. That leaves room for the reference's error."""
    a, b, c = (x.astype(np.complex128) for x in (a, b, c))
    size = abs(alpha) * (abs(a) @ abs(b)) + abs(beta) * abs(c)
    bound = 2 * (2 * a.shape[-1] + 22) * np.finfo(result.dtype).eps * size
    assert (abs(result - (alpha * (a @ b) + beta * c)) <= bound).all()


def assert_same_parts(result, expected):
    assert_same_bits(result.view(result.real.dtype), expected.view(expected.real.dtype))


def check(target, a, b, orders="rrr", alpha=1, beta=0, **options):
    """Try each choice of conjugates. Only a BLAS's own product may add in another order for it."""
    (c,) = normal(np.result_type(a, b), (a @ b).shape)
    for conjugates in CONJUGATES:
        explicit, scalars = conjugated(a, b, conjugates), {"alpha": alpha, "beta": beta}
        result, plan, _ = run(target, a, b, c, conjugates, orders, **scalars, **options)
        assert_near(result, *explicit, c, **scalars)
        if plan.algo != "native":
            assert_same_parts(result, run(target, *explicit, c, (False, False), orders, **scalars, **options)[0])


@every_way
def test_any_layout(target, is_native, dtype):
    a, b = normal(dtype, (35, 50), (50, 21))
    for orders in (*ORDERS, "RCC", "CRR", "sss", "scr", "rsc", "ccs"):
        check(target, a, b, orders, algo=algo_of(dtype, is_native))


@every_way
def test_any_scalars(target, is_native, dtype):
    a, b = normal(dtype, (35, 50), (50, 21))
    for (alpha, beta), orders in itertools.product(SCALARS, ("crr", "rcc")):
        check(target, a, b, orders, alpha, beta, algo=algo_of(dtype, is_native))


@on(VENDOR)
def test_where_auto_takes_cublas_and_applies_a_small_alpha_itself(target):
    a, b = normal(np.complex64, (35, 50), (50, 21))
    for (alpha, beta), orders in itertools.product(((0.3, 0), (0.25j, -2 + 1j)), ORDERS):
        check(target, a, b, orders, alpha, beta)


@every_way
def test_batches(target, is_native, dtype):
    for shapes in ((3, 9, 20), (3, 20, 7)), ((9, 20), (3, 20, 7)), ((3, 9, 20), (20, 7)), ((2, 1, 9, 20), (3, 20, 7)):
        for orders in "rrr", "ccr", "RCC":
            check(target, *normal(dtype, *shapes), orders, 2 - 3j, 0.5j, algo=algo_of(dtype, is_native))


@every_way
def test_sides_of_one(target, is_native, dtype):
    for (m, n, k), orders in itertools.product(SIDES_OF_ONE, ("rrr", "ccc", "RRC", "CCC", "CCR", "RCR")):
        check(target, *normal(dtype, (m, k), (k, n)), orders, algo=algo_of(dtype, is_native))


@every_way
def test_operands_of_other_types(target, is_native, dtype):
    a, b = normal(dtype, (35, 50), (50, 21))
    for left, right in (a.real, b), (a, b.real), (a.astype(np.complex64), b), (a, b.astype(np.complex64)):
        for orders in "rrr", "ccr":
            check(target, left, right, orders, algo=algo_of(dtype, is_native))


@on(STREAMED, HALF_PACKED)
def test_the_streaming_kernels(target):
    for (m, n), orders in itertools.product(((5, 300), (300, 5)), ("rrr", "ccr")):
        check(target, *normal(np.complex64, (m, 130), (130, n)), orders)


@on(CUBLAS, HOPPER)
def test_a_b_that_is_packed_in_parts(target, monkeypatch):
    monkeypatch.setattr(residues, "_PART_ENTRIES", 0)
    monkeypatch.setattr(residues, "_LEAST_PART", 256)
    a, b, c = normal(np.complex128, (20, 9), (9, 1100), (20, 1100))
    for conjugates in CONJUGATES:
        result, plan, _ = run(target, a, b, c, conjugates, algo="fp64r")
        assert sum(launch.kernel.name == "pack_residues" for launch in plan.program.launches()) > 1
        assert_near(result, *conjugated(a, b, conjugates), c)


@every_way
def test_panels(target, is_native, dtype):
    a, b, c = normal(dtype, (300, 40), (40, 280), (300, 280))
    limit = 12 << 20 if dtype is np.complex128 and not is_native else 400_000
    options = {"alpha": 2 - 3j, "beta": 0.5j, "algo": algo_of(dtype, is_native), "limit": limit}
    for conjugates, orders in itertools.product(CONJUGATES, ("rrr", "ccr")):
        result, plan, _ = run(target, a, b, c, conjugates, orders, **options)
        assert plan.panels > 1
        assert plan.workspace <= limit
        assert_near(result, *conjugated(a, b, conjugates), c, 2 - 3j, 0.5j)


def hard(kind, dtype, m=70, n=45, k=51):
    if kind == "wide" and dtype is np.complex128:
        return doubles.draw("lognormal30", m, n, k, dtype)
    if kind == "wide":
        parts = [data.needles(m, n, k, [3, m - 1], [0, n - 1])] * 2
        return [of_parts(real, -0.75 * imaginary) for real, imaginary in zip(*parts, strict=True)]
    if kind == "special":
        parts = [data.operands("special", m, n, k, seed) for seed in range(2)]
        return [of_parts(*x).astype(dtype) for x in zip(*parts, strict=True)]
    a, b = (x * np.finfo(dtype).smallest_normal ** 0.75 for x in normal(dtype, (m, k), (k, n)))  # every term underflows
    a[0, 0], a[1], a[2], b[:, 1], b[:, 2] = np.inf, 0, complex(-0.0, -0.0), 0, complex(-0.0, 0)
    return a, b


@on_every_engine
@both_types
@pytest.mark.parametrize("kind", ["wide", "special", "zeros"])
def test_values_that_need_repairs(target, dtype, kind):
    a, b = hard(kind, dtype)
    c, algo = np.zeros((len(a), b.shape[1]), dtype), emulated(dtype)
    for conjugates, orders in itertools.product(CONJUGATES, ("rrr", "ccr")):
        result, _, repaired = run(target, a, b, c, conjugates, orders, algo=algo)
        assert repaired > 0 or kind != "wide"
        assert_same_parts(result, run(target, *conjugated(a, b, conjugates), c, (False, False), orders, algo=algo)[0])


@on(NUMPY, CUBLAS)
@both_types
def test_native_infinities_and_nans_reach_only_their_entries(target, dtype):
    a, b, c = normal(dtype, (35, 50), (50, 21), (35, 21))
    a.imag[3, 4], b.imag[5, 6] = np.inf, np.nan
    expected = np.ones(c.shape, bool)
    expected[3], expected[:, 6] = False, False
    for conjugates, orders in itertools.product(CONJUGATES, ("rrr", "ccr")):
        result = run(target, a, b, c, conjugates, orders, algo="native")[0]
        np.testing.assert_array_equal(np.isfinite(result), expected)


@on_every_engine
def test_a_prepared_b(target):
    a, b = normal(np.complex128, (35, 50), (50, 21))
    views = views_of(target.put(a), target.call(ape.prepare, target.put(b), algo="fp64r"), None, None)
    for conjugates in CONJUGATES:
        result = target.get(target.call(planned, MATMUL, views, conjugates=conjugates).execute())
        assert_near(result, *conjugated(a, b, conjugates), np.zeros(result.shape))


@both_types
def test_one_conjugate_makes_a_product_with_the_transpose_hermitian(dtype):
    (a,) = normal(dtype, (35, 50))
    result = planned(SYRK, views_of(a, a, None, None, True), trans_b=True, conjugates=(False, True)).execute()
    assert_near(result, a, a.conj().T, np.zeros(result.shape))


def test_what_has_no_conjugate_is_planned_without_one():
    a, b = normal(np.complex64, (3, 4), (4, 5))

    def kept(a, b, **options):
        return planned(MATMUL, views_of(a, b, None, None), conjugates=(True, True), **options).plan.problem.conjugates

    assert (kept(a, b), kept(a.real, b), kept(a, b.real)) == ((True, True), (False, True), (True, False))
    assert kept(a.real, b.real) == kept(a, b, alpha=0) == kept(a[:, :0], b[:0]) == (False, False)


def on_paper(shape, orders, **others):
    m, n, k = shape
    arrays = (placed(NUMPY, np.zeros(x, complex), y) for x, y in zip(((m, k), (k, n), (m, n)), orders, strict=True))
    a, b, out = (Geometry(x.shape, x.strides, x.dtype, 0) for x in arrays)
    return Product(a, b, None, out, Algo.NATIVE, **others)


def gemms_in(step):
    if isinstance(step, Gemms):
        return [call.gemm for call in step.calls]
    return [gemm for inner in getattr(step, "steps", ()) for gemm in gemms_in(inner)]


@pytest.mark.parametrize("shape", [(5, 6, 7), *SIDES_OF_ONE], ids=str)
@pytest.mark.parametrize("adds", [False, True])
def test_cublas_conjugates_all_that_it_transposes_and_the_rest_is_copied(shape, adds):
    for conjugates, orders in itertools.product(CONJUGATES, itertools.product("rcRCs", repeat=3)):
        problem = on_paper(shape, orders, conjugates=conjugates)
        program = table.lower(
            replace(problem, c=problem.out) if adds else problem, NATIVE, H100, CUBLAS_ENGINE
        ).program()
        (gemm,) = gemms_in(program)
        copies = sum(getattr(launch.args, "is_conjugated", 0) for launch in program.launches())
        assert copies + gemm.a.conjugated + gemm.b.conjugated == sum(conjugates)
        assert all(x.transposed != gemm.out.transposed for x in (gemm.a, gemm.b) if x.conjugated)
        if all({x.lower(), orders[2].lower()} == {"r", "c"} for x in itertools.compress(orders, conjugates)):
            assert copies == 0
