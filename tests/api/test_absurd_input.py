"""Absurd input gets a quick refusal or NumPy's result, and the advice in an error works."""

from functools import partial

import numpy as np
import pytest

import ape
from ape.arrays import view_of
from ape.dispatch import plans
from tests.support import data
from tests.support.contract import assert_contract
from tests.support.errors import refused
from tests.support.kits import CUPY, NUMPY_KIT, TORCH_CPU, TORCH_CUDA, using
from tests.support.process import run_python
from tests.support.targets import on_every_engine

X = data.normal(4, 4)
Z = (X + 1j * X.T).astype(np.complex64)


def ones(*shape, dtype=np.int8):
    return np.broadcast_to(np.ones((), dtype), shape)


@pytest.mark.parametrize(
    "call",
    [
        lambda: ape.matmul(ones(1, 2**60), ones(2**60, 1)),
        lambda: ape.matmul(ones(2**36 + 1), ones(2**36 + 1), algo="auto_strict"),
        lambda: ape.gemm_int16(ones(2, 2**50, dtype="i2"), ones(2**50, 2, dtype="i2"), algo="int16"),
        lambda: ape.syrk(ones(2, 2**50, dtype="f")),
        lambda: ape.explain(ones(2, 2**50, dtype="d"), ones(2**50, 2, dtype="d")),
        lambda: ape.conv2d(ones(1, 2**25, 2**25, dtype="f"), ones(1, 1, 2**25, 2**25, dtype="f")),
        lambda: ape.einsum("ij->", ones(2**25, 2**25)),
        lambda: ape.tensordot(ones(2**25, 2**25), ones(2**25, 2**25, dtype="f")),
    ],
)
def test_an_endless_sum(call):
    with refused(ValueError, f"k = .* the most is {2**36}"):
        call()


def test_an_endless_sum_that_nothing_reads():
    assert ape.matmul(ones(0, 2**60), ones(2**60, 1)).shape == (0, 1)
    assert ape.matmul(ones(1, 2**60), ones(2**60, 1), alpha=0) == 0


ABSURD = {
    **{
        f"{dtype} {algo}": (dtype, partial(ape.matmul, algo=algo), [(10**7, 8), (8, 10**7)])
        for dtype, algos in [("d", "auto fp64r native"), ("D", "fp64r"), ("f", "auto fp32b"), ("h", "auto int16")]
        for algo in algos.split()
    },
    "syrk": ("d", partial(ape.syrk, algo="fp64r"), [(10**7, 8)]),
    "explain": ("d", partial(ape.explain, algo="fp64r"), [(10**7, 8), (8, 10**7)]),
    "conv2d": ("f", ape.conv2d, [(1, 10**7, 10**7), (1, 1, 3, 3)]),
    "einsum": ("d", partial(ape.einsum, "ij,jk", algo="fp64r"), [(10**7, 8), (8, 10**7)]),
    "attention": ("f", ape.attention, [(10**7, 10**7, 8), (10**7, 8, 8), (10**7, 8, 8)]),
    "cholesky": ("f", ape.linalg.cholesky, [(10**7, 10**7)]),
    "solve": ("d", ape.linalg.solve, [(10**7, 10**7), (10**7,)]),
    "solve, many sides": ("f", ape.linalg.solve, [(2, 2), (10**7, 2, 10**7)]),
    "solve_triangular": ("f", ape.linalg.solve_triangular, [(10**7, 10**7, 2, 2), (2,)]),
}


@using(NUMPY_KIT, TORCH_CPU, CUPY, TORCH_CUDA)
@pytest.mark.parametrize("name", ABSURD)
def test_an_absurd_size_is_refused_before_it_is_planned(kit, name, monkeypatch):
    dtype, function, shapes = ABSURD[name]
    one = kit.put(np.ones(1, dtype))
    arrays = [view_of(one, "x").framework.library.broadcast_to(one, shape) for shape in shapes]
    monkeypatch.setattr(plans, "plan", lambda *_: pytest.fail("it was planned"))
    with refused(MemoryError, "Out of memory"):
        function(*arrays)


def test_an_intermediate_that_no_memory_holds():
    with refused(MemoryError, "larger than any memory"):
        ape.einsum("ij,j->i", ones(2**31, 2**31), ones(2**31, dtype="d"))


def test_a_plain_copy_needs_no_workspace():
    ape.set_workspace_limit(1000)
    assert ape.prepare(ones(3000, 3000, dtype="i2")).shape == (3000, 3000)


def test_preparing_an_endless_operand():
    with refused(MemoryError, "Out of memory"):
        ape.prepare(ones(2**60, 1))


@pytest.mark.parametrize(
    ("limit", "call"),
    [
        (1000, lambda: ape.matmul(ones(3000, 1, dtype="f"), ones(1, 3000, dtype="f"))),
        (1000, lambda: ape.matmul(ones(3000, 4), ones(4, 3000))),
        (1000, lambda: ape.matmul(ones(10**6, 2, 2, dtype="d"), ones(10**6, 2, 2, dtype="d"))),
        (1000, lambda: ape.syrk(ones(3000, 2, dtype="f"))),
        (1000, lambda: ape.conv2d(ones(1, 3000, 3000, dtype="f"), ones(1, 1, 1, 1, dtype="f"))),
        (10**6, lambda: ape.matmul(ones(2**36), ones(2**36))),
    ],
)
def test_a_limit_that_would_make_countless_tiny_panels(limit, call):
    ape.set_workspace_limit(limit)
    with refused(MemoryError, "small panels, and the most is 65536.*set_workspace_limit"):
        call()


@on_every_engine
@pytest.mark.parametrize("axes", [33, 35, 64])
def test_many_axes(target, axes):
    a, b = data.normal(2, *[1] * (axes - 3), 3, 4), data.normal(3, *[1] * (axes - 5), 4, 5)
    result = target.call(ape.matmul, a, b)
    assert result.shape == np.matmul(a, b).shape
    assert_contract(result.reshape(2, 3, 3, 5), a.reshape(2, 1, 3, 4), b.reshape(3, 4, 5))
    np.testing.assert_array_equal(target.call(ape.matmul, a, b, bias=np.float32(0), out=np.empty_like(result)), result)


@using(TORCH_CPU)
def test_more_axes_than_numpy_has(kit):
    x = kit.put(X).view(*[1] * 70, 4, 4)
    assert_contract(kit.get(ape.matmul(x, x, out=x.clone()).view(4, 4)), X, X)


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda: ape.syrk(X, Z), r"Cast all the arrays to complex64, and call ape\.syrk"),
        (lambda: ape.gemm_fp32(X, Z), r"Cast all the arrays to complex64, and call ape\.gemm_fp32"),
        (lambda: ape.conv2d(Z[None], X[None, None]), "real and imaginary parts apart"),
        (lambda: ape.gemm_fp32(X, X, out=X.astype("d")), "pass an array of float32"),
        (lambda: ape.conv2d(X[None], X[None, None], out=np.zeros((1, 1, 1), "e")), "pass an array of float32"),
    ],
)
def test_no_cast_is_advised_that_would_lose_data(call, advice):
    with refused(TypeError, rf"^(?!.*astype).*{advice}"):
        call()


def test_a_cast_that_rounds_comes_second():
    with refused(TypeError, r"Call ape\.gemm_fp64, which takes float64\. Or, if .*astype"):
        ape.gemm_fp32(X.astype("d"), X)


@using(TORCH_CPU)
@pytest.mark.parametrize("values", [Z, X.astype("d"), X.astype("i8")], ids=lambda x: x.dtype.name)
def test_nor_does_ape_torch_advise_one(kit, values):
    with refused(TypeError, r"^(?!.*float\(\)).*PyTorch's own function"):
        pytest.importorskip("ape.torch").linear(kit.put(values), kit.put(X))


@using(NUMPY_KIT, CUPY)
@pytest.mark.parametrize("dtype", [np.uint64, np.int64])
def test_the_advice_on_an_overflow_of_the_widest_types_works(kit, dtype):
    x = kit.put(np.full((2, 2), 2**40 + 1, dtype))
    with refused(OverflowError, "^(?!.*an int64 result).*float64.*algo='int16'"):
        ape.matmul(x, x, algo="auto_strict")
    assert (kit.get(ape.matmul(x, x, algo="int16")) == 2 * (2**40 + 1) ** 2 % 2**64).all()
    np.testing.assert_allclose(kit.get(ape.matmul(x.astype("d"), x.astype("d"))), 2.0 * (2**40 + 1) ** 2)


@pytest.mark.parametrize("arrays", ["numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("early", ["import ape", ""], ids=["imported", "not_imported"])
def test_a_first_call_from_a_thread_that_outlives_the_main_one(arrays, early):
    code = f"""
        import threading
        import {arrays} as xp
        {early}

        def work():
            threading.main_thread().join()
            import ape
            from tests.support.kits import Foreign

            x = xp.ones((2048, 2048), "f")
            print(ape.matmul(x, Foreign(x))[0, 0])

        threading.Thread(target=work).start()
    """
    assert run_python(code) == "2048.0\n"


def test_work_for_other_threads_is_done_even_after_the_main_one_has_ended():
    code = """
        import threading
        from ape.cuda.runtime import background

        def work():
            threading.main_thread().join()
            print(background.start(pow, 2, 4)())

        print(background.start(pow, 2, 3)())
        threading.Thread(target=work).start()
    """
    assert run_python(code) == "8\n16\n"
