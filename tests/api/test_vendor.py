"""Where `auto` hands a product to cuBLAS: what holds whatever the environment says, and where the vendor shows."""

import itertools

import numpy as np
import pytest

import ape
from tests.support import data
from tests.support.contract import U, assert_contract, exact, magnitude
from tests.support.process import run_python
from tests.support.targets import CUBLAS, DEFAULT, HOPPER, VENDOR, on

pytestmark = pytest.mark.gpu

# For these, cuBLAS has kernels that multiply an operand by alpha first.
SHAPES = [(1, 4, 3, 3), (2, 1, 3, 1), (7, 1, 4, 3), (3000, 40, 1, 1), (3000, 1, 50, 1), (1, 4, 3, 70)]
SCALES = [(1e-30, 1e10, 1e-21), (1e10, 1e-30, 1e-21), (1e-30, 1e30, -1e-21), (1e-44, 1e30, 0.3), (1e30, 1e-44, 0.3)]


def test_the_environment_cannot_lower_the_precision():
    code = """
        import itertools
        import cupy
        import numpy as np
        import ape
        from tests.support.targets import DEFAULT, VENDOR

        def error(result):
            return np.linalg.norm(result.get() - exact) / np.linalg.norm(exact)

        for dtype, shape in [("f", (64, 64)), ("f", (5, 64, 64)), ("F", (64, 64)), ("f", (1024, 1024))]:
            x = np.random.default_rng(0).standard_normal(shape).astype(dtype)
            exact, x = x.astype("D") @ x.astype("D"), cupy.asarray(x)
            assert error(x @ x) > 1e-5 or dtype == "F", "the variable should reach CuPy's own product"
            for target, algo in itertools.product((DEFAULT, VENDOR), ("auto", "auto_strict", "native")):
                assert error(target.call(ape.matmul, x, x, algo=algo)) < 1e-6, (dtype, shape, algo)

        # Fixed-point emulation keeps too few bits for opposite scales along k.
        scales = 2.0 ** np.random.default_rng(0).integers(-30, 30, 1024)
        a, b = np.random.default_rng(1).random((2, 1024, 1024))
        exact = a @ b
        assert error(ape.matmul(cupy.asarray(a * scales), cupy.asarray(b / scales[:, None]))) < 1e-14
        print("kept")
    """
    environment = {
        "NVIDIA_TF32_OVERRIDE": "1",
        "CUBLAS_EMULATE_SINGLE_PRECISION": "1",
        "CUBLAS_EMULATE_DOUBLE_PRECISION": "1",
        "CUBLAS_EMULATION_STRATEGY": "eager",
        "CUBLAS_FIXEDPOINT_EMULATION_MANTISSA_BIT_COUNT": "31",
    }
    assert run_python(code, **environment) == "kept\n"


@on(CUBLAS, HOPPER)
def test_switching_tf32_off_leaves_its_pieces_right(target):
    code = f"""
        from tests.support import data, contract, targets

        a, b = data.operands("normal", 300, 260, 200)
        contract.assert_contract(targets.{target.name.upper()}.gemm(a, b, algo="fp32t"), a, b)
        print("kept")
    """
    assert run_python(code, NVIDIA_TF32_OVERRIDE="0") == "kept\n"


def scaled_operands():
    rng = np.random.default_rng(0)
    for (batch, m, n, k), (x, y, alpha) in itertools.product(SHAPES, SCALES):
        yield (
            data.floats(x * rng.uniform(1, 2, (batch, m, k))),
            data.floats(y * rng.uniform(1, 2, (batch, k, n))),
            alpha,
        )


@on(VENDOR, DEFAULT)
@pytest.mark.parametrize("algo", ["auto", "auto_strict"])
def test_a_small_alpha_makes_no_operand_underflow(target, algo):
    for a, b, alpha in scaled_operands():
        assert_contract(target.run(ape.matmul, a, b, alpha=alpha, algo=algo), a, b, alpha=alpha)
        product = target.run(ape.matmul, a * 1j, b.astype(np.complex64), alpha=alpha, algo=algo)
        assert_contract(product.imag, a, b, alpha=alpha)
        assert not product.real.any()


@on(VENDOR)
def test_a_small_alpha_with_c_in_place_and_in_syrk(target):
    a, b = (
        data.floats(scale * (1 + x)) for scale, x in zip((1e-30, 1e30), data.operands("uniform", 4, 3, 3), strict=True)
    )
    c = data.floats(1e-21 * data.normal(4, 3))
    assert target.explain(a, b, c=c, alpha=1e-21).algo == "native"
    out = target.put(c)
    target.call(ape.gemm_fp32, target.put(a), target.put(b), out, alpha=1e-21, beta=-0.5, out=out)
    assert_contract(target.get(out), a, b, c, alpha=1e-21, beta=-0.5)
    x = data.floats([[1e-30, 0, 2e-30], [1e19, 1, 1e19], [0, 3, 1], [1, 1, 1]])
    assert_contract(target.run(ape.syrk, x, alpha=1e-21), x, x.T, alpha=1e-21)


@on(VENDOR)
def test_an_infinite_part_stays_in_its_own_entries_and_keeps_its_sign_when_emulated(target):
    a, b = np.ones((4, 4), np.complex64), np.full((4, 4), 1 - 2j, np.complex64)
    a[0, 0] = np.inf
    by_cublas = target.run(ape.matmul, a, b)
    assert not np.isfinite(by_cublas[0].view(np.float32)).any()
    np.testing.assert_array_equal(by_cublas[1:], a[1:] @ b)
    for emulated in (target.run(ape.matmul, a, b, algo="fp32f"), HOPPER.run(ape.matmul, a, b)):
        np.testing.assert_array_equal(emulated[0].view(np.float32), [np.inf, -np.inf] * 4)


@on(VENDOR)
def test_a_subnormal_float16_counts_as_the_least_normal_one_unless_it_is_emulated(target):
    rng = np.random.default_rng(0)
    a, b = (data.spread(rng, shape, -24, 3).astype(np.float16) for shape in ((512, 2), (2, 512)))
    raised = [np.where(x == 0, 0, np.maximum(np.abs(x), 2.0**-14)) for x in (a, b)]
    by_cublas = target.run(ape.matmul, a, b, out_dtype=np.float32)
    assert (np.abs(by_cublas - exact(a, b)) <= (2 * 2 + 22) * U * magnitude(*raised)).all()
    for emulated in (CUBLAS, HOPPER):
        assert_contract(emulated.run(ape.matmul, a, b, out_dtype=np.float32), a, b)
