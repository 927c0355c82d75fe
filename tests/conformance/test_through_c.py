"""The conformance suite through ape.h: every test whose calls BLAS can express, and then what only C has."""

import itertools
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ape
from tests.conformance import test_cases, test_complex, test_contract, test_doubles, test_properties
from tests.support import data
from tests.support.integers import assert_identical, draw
from tests.support.kits import CUPY, held
from tests.support.targets import DEFAULT, on, under
from tests.support.through_c import THROUGH_C, gemm, new_handle

pytestmark = on(THROUGH_C)

# The modules, and the endings of the tests to take from each. An empty ending takes all.
SUITE = {test_contract: "", test_cases: "", test_properties: "", test_doubles: ""}
SUITE |= {test_complex: ("every_algo", "alone_is_nan_gives_nans")}
FOR_A_NAMED_KERNEL = test_properties.test_scaling_rows_and_columns_by_powers_of_two_is_exact


def again(test):
    """Return a copy of a test, without the mark that gives its targets."""
    copy = types.FunctionType(test.__code__, test.__globals__, test.__name__, test.__defaults__, test.__closure__)
    copy.__kwdefaults__ = test.__kwdefaults__
    vars(copy).update(vars(test), pytestmark=[x for x in getattr(test, "pytestmark", ()) if x.args[:1] != ("target",)])
    return copy


def takes_a_target(module, test):
    marks = *getattr(test, "pytestmark", ()), getattr(module, "pytestmark", None)
    return any(x and x.args[:1] == ("target",) for x in marks)


globals().update(
    (f"{module.__name__.rpartition('.')[2]}_{name.removeprefix('test_')}", again(test))
    for module, endings in SUITE.items()
    for name, test in vars(module).items()
    if name.startswith("test_")
    and name.endswith(endings)
    and takes_a_target(module, test)
    and test is not FOR_A_NAMED_KERNEL
)


class TestWhatIsNotRead:
    pytestmark = test_cases.TestWhatIsNotRead.pytestmark[:2]
    test_c = test_cases.TestWhatIsNotRead.test_c_when_beta_is_zero
    test_the_operands = test_cases.TestWhatIsNotRead.test_the_operands_when_alpha_is_zero


@pytest.mark.parametrize("kind", data.KINDS)
def test_complex_any_values(target, kind):
    """At this size `auto` is cuBLAS's product, which has its own way with complex infinities."""
    a, b = test_complex.operands(kind)
    test_complex.check(target.run(ape.matmul, a, b, algo="fp32f"), a, b)


def normal(dtype, *shape, seed=0):
    real, imaginary = np.random.default_rng([seed, *shape]).standard_normal((2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def assert_close(result, expected, k):
    assert np.abs(result - expected).max() <= 200 * np.finfo(result.dtype).eps * k**0.5


@pytest.mark.parametrize("dtype", "fdFD")
@pytest.mark.parametrize("is_emulated", [False, True])
@pytest.mark.parametrize("shape", [(1, 5, 3), (33, 1, 70), (130, 70, 90), (400, 300, 260)], ids=str)
def test_batches_with_every_operation_and_padding(target, dtype, is_emulated, shape):
    (m, n, k), algo = shape, ("fp32f" if dtype in "fF" else "fp64r") if is_emulated else "auto"
    scalars = [(1, 0), (-1, 0.5)] + [(0.5 - 0.25j, 0.5j)] * (dtype in "FD")
    for operations, (alpha, beta) in zip(itertools.product(range(3), repeat=2), itertools.cycle(scalars)):
        a, b, c = normal(dtype, 3, m, k), normal(dtype, 1, k, n, seed=1), normal(dtype, 3, m + 1, n + 3, seed=2)
        stored = ((x, x.mT, x.mT.conj())[operation] for x, operation in zip((a, b), operations, strict=True))
        left, right = (target.put(np.ascontiguousarray(x)) for x in stored)
        right, out = target.xp.broadcast_to(right, (3, *right.shape[1:])), target.put(c)
        with new_handle(algo) as handle:
            gemm(handle, left, right, out[:, :m, :n], alpha, beta, operations)
        result = target.get(out)
        assert_close(result[:, :m, :n], alpha * (a.astype("D") @ b) + beta * c[:, :m, :n], k)
        result[:, :m, :n] = c[:, :m, :n]
        assert_identical(result, c)


@under("auto", "auto_strict", "int16")
def test_int16_is_exact_and_an_overflow_writes_nothing(target, algo):
    a, b, c = draw("i2", 300, 70, low=-99, high=99), draw("i2", 70, 270), draw("i4", 300, 270, low=-999, high=999)
    exact, out = a.astype("i8") @ b, target.put(c)
    with new_handle(algo) as handle:
        gemm(handle, target.put(a), target.put(b.T.copy()), out, -3, 7, (0, 1))
        assert_identical(before := target.get(out), (7 * c - 3 * exact).astype("i4"))
        if algo == "int16":
            gemm(handle, target.put(a), target.put(b), out, 30000)
        else:
            with pytest.raises(OverflowError, match="APE_ALGO_INT16"):
                gemm(handle, target.put(a), target.put(b), out, 30000)
    assert_identical(target.get(out), (30000 * exact).astype("i4") if algo == "int16" else before)


@pytest.mark.parametrize(("dtype", "n"), [("f", 2048), ("F", 1024), ("D", 2048), ("d", 1000)])
def test_a_large_call_has_the_bits_of_pythons(target, dtype, n):
    a, b = normal(dtype, n, n), normal(dtype, n, n, seed=1)
    assert_identical(target.run(ape.matmul, a, b), DEFAULT.run(ape.matmul, a, b))


@pytest.mark.parametrize(("dtype", "n"), [("f", 40), ("f", 700), ("f", 2048), ("d", 700)])
def test_a_call_waits_for_nothing_and_can_be_captured(target, dtype, n):
    with CUPY.side_stream() as stream, new_handle(stream=stream) as handle:
        a, b, c = (target.put(normal(dtype, n, n, seed=seed)) for seed in range(3))
        _, replay = CUPY.capture(lambda: gemm(handle, a, b, c))
        gemm(handle, a, b, c)
        with held(stream):
            gemm(handle, a, b, c)
        a[...] = target.put(normal(dtype, n, n, seed=3))
        replay()
        assert_close(target.get(c), target.get(a).astype("d") @ target.get(b), n)


def test_threads_with_and_without_a_stream_of_their_own(target):
    a, b = target.put(normal("f", 1500, 1500)), target.put(normal("f", 1500, 1500, seed=1))
    expected = target.call(ape.matmul, a, b, algo="fp32f").get()
    results = target.xp.zeros((4, 5, 1500, 1500), "f")
    streams = [target.xp.cuda.Stream() for _ in range(2)]

    def work(thread):
        with new_handle("fp32f", streams[thread].ptr if thread < 2 else 0) as handle:
            for out in outs[thread]:
                gemm(handle, a, b, out)

    outs = [list(x) for x in results]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    target.xp.cuda.Device().synchronize()
    assert (results.get() == expected).all()
