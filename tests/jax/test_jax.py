"""`ape.jax`, and JAX under `enable`."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings

import ape
from ape.dispatch import gain
from ape.routing import verdict
from tests.api.test_einsum import contractions, small_integers
from tests.support import data
from tests.support.contract import assert_contract, assert_same_bits
from tests.support.errors import refused
from tests.support.process import run_python

jax = pytest.importorskip("jax", reason="JAX is not installed: it comes with the dev extra")

import jax.numpy as jnp  # noqa: E402
from jax.test_util import check_grads  # noqa: E402

import ape.jax  # noqa: E402
from ape.routing.jax.callback import Dot  # noqa: E402

A, B = data.operands("normal", 37, 45, 29)
matmul = partial(ape.jax.matmul, algo="fp32f")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    try:
        device = jax.devices(request.param)[0]
    except RuntimeError:
        pytest.skip("this build of JAX has no CUDA")
    with jax.default_device(device):
        yield device
    ape.disable()


def callbacks(function, *arguments):
    """How many products of the compiled program are ape's, and how many XLA's."""
    text = jax.jit(function).lower(*arguments).as_text()
    return text.count("xla_buffer_python"), text.count("stablehlo.dot_general")


@pytest.mark.parametrize("kind", ["normal", "opposite_scales", "lognormal4"])
@pytest.mark.parametrize("algo", ["auto", "fp32f", "fp32b"])
def test_the_contract_with_and_without_jit(device, kind, algo):
    a, b = data.operands(kind, 37, 45, 29)
    for function in ape.jax.matmul, jax.jit(ape.jax.matmul, static_argnames="algo"):
        result = function(jnp.asarray(a), jnp.asarray(b), algo=algo)
        assert result.devices() == {device}
        assert_contract(np.asarray(result), a, b, algo="native" if algo == "auto" else algo)


def test_each_algo_is_compiled_for_itself(device):
    for algo in "tf32", "fp32b", "tf32":
        expected = ape.matmul(jnp.asarray(A), jnp.asarray(B), algo=algo)
        assert_same_bits(np.asarray(ape.jax.matmul(A, B, algo=algo)), np.asarray(expected.tolist(), "float32"))


@pytest.mark.parametrize("scales", [(1e-37, 1e37), (1e-18, 1e-18), (1e37, 1e-3)])
def test_the_ends_of_the_range(device, scales):
    """XLA's threads on a CPU flush subnormal numbers, and the callback runs on them."""
    a, b = ((1 + abs(x)) * np.float32(scale) for x, scale in zip((A, B), scales, strict=True))
    assert_contract(np.asarray(matmul(a, b)), a, b, algo="fp32f")


@settings(max_examples=25)
@given(case=contractions())
def test_einsum(device, case):
    subscripts, shapes = case
    arrays = [small_integers(shape, seed=i) for i, shape in enumerate(shapes)]
    try:
        expected = jnp.einsum(subscripts, *arrays, precision="highest")
    except (ValueError, TypeError):  # JAX broadcasts less than NumPy does
        return
    np.testing.assert_array_equal(ape.jax.einsum(subscripts, *arrays, algo="fp32f"), expected, strict=True)


@pytest.mark.parametrize("subscripts", ["bqhd,bkhd->bhqk", "bhkq,bhkd->bhqd", "abcd,cbae->ed", "abcd,abcd->"])
def test_every_order_of_axes(device, subscripts):
    a, b = (small_integers((3, 3, 3, 3), "complex64", seed) for seed in (0, 1))
    function = partial(ape.jax.einsum, subscripts, algo="fp32f")
    assert callbacks(function, a, b) == (1, 0)
    np.testing.assert_array_equal(function(a, b), np.einsum(subscripts, a, b))


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_derivatives(device, dtype):
    a, b = small_integers((2, 3, 4), dtype), small_integers((4, 5), dtype)
    with jax.enable_x64():
        check_grads(partial(ape.jax.matmul, algo="fp64r"), (a, b), order=2)
        check_grads(jax.jit(partial(ape.jax.einsum, "bij,jk->kb", algo="fp64r")), (a, b), order=1)


def test_float64_that_is_allowed_only_while_tracing(device):
    @jax.jit
    def function(a, b):
        with jax.enable_x64():
            return ape.jax.matmul(a.astype("float64"), b.astype("float64"), algo="fp64r").astype("float32")

    np.testing.assert_array_equal(function(A, B), (A.astype(float) @ B).astype("float32"))


def test_derivatives_use_the_same_algo(device):
    gradients = jax.grad(lambda a, b: jnp.sin(matmul(a, b)).sum(), (0, 1))
    assert callbacks(gradients, A, B) == (3, 0)
    cosines = np.cos(A.astype(float) @ B)
    for ours, exact in zip(gradients(A, B), (cosines @ B.T, A.T @ cosines), strict=True):
        np.testing.assert_allclose(ours, exact, atol=5e-5)


def test_vmap_and_scan(device):
    a, b = small_integers((3, 6, 6)), small_integers((6, 3, 6))
    mapped = jax.vmap(matmul, (0, 1))
    assert callbacks(mapped, a, b) == (1, 0)
    np.testing.assert_array_equal(mapped(a, b), a @ b.swapaxes(0, 1))

    def chain(product, x):
        return jax.lax.scan(lambda y, w: (product(y, w), None), x, a)[0].sum()

    ours, theirs = (
        jax.value_and_grad(partial(chain, x))(a[0]) for x in (matmul, partial(jnp.dot, precision="highest"))
    )
    assert ours[0] == theirs[0]
    np.testing.assert_array_equal(ours[1], theirs[1])


def test_shard_map_on_one_device(device):
    mesh, rows = jax.sharding.Mesh([device], ["x"]), jax.P("x")
    function = jax.shard_map(matmul, mesh=mesh, in_specs=(rows, jax.P()), out_specs=rows)
    assert callbacks(function, A, B) == (1, 0)
    assert_contract(np.asarray(jax.jit(function)(A, B)), A, B, algo="fp32f")


def test_several_devices_and_a_later_import():
    code = """
        import numpy as np
        import ape

        ape.enable("fp32f")
        import jax
        import ape.jax

        jax.config.update("jax_num_cpu_devices", 2)  # which fails once a backend has started
        mesh, P = jax.sharding.Mesh(jax.devices(), ["k"]), jax.P
        a = np.arange(24, dtype="float32").reshape(4, 6)

        def local(x, y):
            return jax.lax.psum(ape.jax.matmul(x, y, algo="fp32b"), "k")

        product = jax.shard_map(local, mesh=mesh, in_specs=(P(None, "k"), P("k")), out_specs=P())
        assert (jax.jit(product)(a, a.T) == a @ a.T).all()
        assert (jax.grad(lambda x: product(x, a.T).sum())(a) == np.ones((4, 4)) @ a).all()
        print(ape.report().share)
        sharded = jax.device_put(a, jax.NamedSharding(mesh, P("k")))
        assert (sharded @ a.T == a @ a.T).all()
        print(ape.report().rows[-1].reason)
    """
    assert run_python(code, JAX_PLATFORMS="cpu") == f"1.0\n{verdict.SHARDED}\n"


def test_enable_and_disable_reach_a_function_that_is_compiled_already(device):
    function = jax.jit(lambda a, b: jnp.tanh(jnp.dot(a, b, precision="highest")))
    before = np.asarray(function(A, B))
    ape.enable("tf32")
    assert 1e-5 < abs(function(A, B) - before).max() < 1e-2
    assert ape.report().share == 1
    ape.disable()
    assert_same_bits(np.asarray(function(A, B)), before)


def test_disable_gives_jax_its_rule_back():
    code = """
        import jax, ape
        from jax._src.interpreters.mlir import _platform_specific_lowerings as rules

        def current():
            return [rules[platform].get(jax.lax.dot_general_p) for platform in ("cpu", "cuda")]

        before = current()
        ape.enable()
        during = current()
        ape.disable()
        print(before != during, before == current())
    """
    assert run_python(code, JAX_PLATFORMS="cpu") == "True True\n"


def test_a_jax_that_is_too_old_still_runs():
    code = """
        import warnings, jax, ape

        del jax.lax.DotAlgorithmPreset
        with warnings.catch_warnings(record=True, action="always") as caught:
            ape.enable("fp32f")
        print(caught[0].message, jax.numpy.ones(2) @ jax.numpy.ones(2))
        ape.disable()
    """
    assert run_python(code, JAX_PLATFORMS="cpu").endswith("'DotAlgorithmPreset'. Its calls stay with it. 2.0\n")


def test_what_enable_leaves(device):
    ape.enable("fp32f")
    half = partial(jnp.matmul, preferred_element_type="float32")
    for function, dtype in (jnp.matmul, "int32"), (jnp.matmul, "bfloat16"), (half, "float16"):
        assert callbacks(function, A.astype(dtype), B.astype(dtype)) == (0, 1)
    exported = jax.export.export(jax.jit(matmul), platforms=["cpu", "cuda"])(A, B)
    ape.disable()
    assert_contract(np.asarray(exported.call(A, B)), A, B, algo="native")


@pytest.mark.parametrize("platforms", [("tpu",), ("rocm",), ("cpu", "tpu")], ids="+".join)
@pytest.mark.parametrize("dtype", ["float32", "complex64", "float64", "complex128"])
def test_other_platforms_get_jaxs_own_product_at_the_highest_precision(platforms, dtype):
    def lowered(product):
        def both_passes(a, b):
            result, backward = jax.vjp(product, a, b)
            return result, backward(result)

        traced = jax.jit(both_passes).trace(A.astype(dtype), B.astype(dtype))
        return traced.lower(lowering_platforms=platforms).as_text()

    with jax.enable_x64():
        assert lowered(ape.jax.matmul) == lowered(partial(jnp.matmul, precision="highest"))


@pytest.mark.parametrize(
    ("algo", "dtype", "precision", "is_taken"),
    [
        *(("auto", "float64", x, False) for x in ("TF32_TF32_F32", "F32_F32_F32", "BF16_BF16_F32_X6")),
        ("auto", "float64", jax.lax.DotAlgorithm("float32", "float32", "float32"), False),
        *(("auto", "float64", x, True) for x in (None, "highest", "DEFAULT", "F64_F64_F64")),
        *(("auto", "float32", x, False) for x in (None, "TF32_TF32_F32", "F64_F64_F64")),
        *(("auto", "float32", x, True) for x in ("highest", "F32_F32_F32")),
        ("fp32f", "float32", "TF32_TF32_F32", True),
        ("fp32f", "float32", "F64_F64_F64", False),
        ("fp32f", "float32", jax.lax.DotAlgorithm("float64", "float64", "float64"), False),
    ],
    ids=str,
)
def test_presets_on_a_gpu_where_every_product_gains(monkeypatch, algo, dtype, precision, is_taken):
    monkeypatch.setattr(gain, "of_product", lambda *_: gain.Gain(1))
    monkeypatch.setattr(gain, "limit_for", lambda _: 1 << 30)  # which would ask the card for its memory
    monkeypatch.setattr(Dot, "through_ape", lambda *_: jnp.add)
    x = jax.ShapeDtypeStruct((512, 512), dtype)
    ape.enable(algo)
    try:
        with jax.enable_x64():
            traced = jax.jit(partial(jnp.matmul, precision=precision)).trace(x, x)
            assert ("dot_general" not in traced.lower(lowering_platforms=("cuda",)).as_text()) == is_taken
    finally:
        ape.disable()


@pytest.mark.gpu
@pytest.mark.hopper
def test_auto_takes_only_large_products_at_full_precision():
    a = jnp.asarray(data.normal(2048, 2048))
    highest = partial(jnp.matmul, precision="highest")
    ape.enable()
    try:
        assert callbacks(jnp.matmul, a, a) == callbacks(highest, a[:64], a[:, :64]) == (0, 1)
        assert callbacks(highest, a, a) == callbacks(ape.jax.matmul, a, a) == (1, 0)
        assert {row.reason for row in ape.report().rows} == {None, verdict.TF32_ALLOWED, verdict.TOO_SMALL}
        chained = jax.jit(lambda x: highest(highest(x + 1, x) / 64 - 1, x))(a)
    finally:
        ape.disable()
    x = np.asarray(a, float)
    exact = ((x[:8] + 1) @ x / 64 - 1) @ x
    assert np.linalg.norm(chained[:8] - exact) < 1e-6 * np.linalg.norm(exact)


def test_other_types_and_wrong_arguments():
    integers = small_integers((3, 3), "int32")
    np.testing.assert_array_equal(ape.jax.matmul(integers, integers), integers @ integers)
    for kind, message, call in [
        (TypeError, "these are int32", lambda: matmul(integers, integers)),
        (TypeError, "`b` must be a JAX or NumPy array, not list", lambda: matmul(A, [1])),
        (ValueError, "'fp64r' cannot multiply float32", lambda: ape.jax.matmul(A, B, algo="fp64r")),
        (TypeError, "string of `subscripts`", lambda: ape.jax.einsum(A, [0, 1])),
    ]:
        with refused(kind, message):
            call()


def test_a_convolution_has_a_row_that_says_that_it_was_left(device):
    images, weight = jnp.ones((2, 3, 8, 8)), jnp.ones((4, 3, 3, 3))
    ape.enable()
    try:
        assert (jax.lax.conv(images, weight, (1, 1), "VALID") == 27).all()
    finally:
        ape.disable()
    (row,) = (row for row in ape.report().rows if row.operation == "conv_general_dilated")
    assert (row.reason in (verdict.ON_THE_CPU, verdict.NO_ROUTE), row.flops) == (True, 2 * 2 * 4 * 36 * 27)
