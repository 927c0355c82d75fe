"""Each part of a complex entry is a real sum of 2k terms, and keeps the contract as one."""

import ml_dtypes
import numpy as np
import pytest

import ape
from tests.support import data
from tests.support.contract import assert_contract, assert_same_bits
from tests.support.errors import refused
from tests.support.kits import CUPY, TORCH_CPU, TORCH_CUDA, using
from tests.support.layouts import LAYOUTS, Framed
from tests.support.paths import unpooled
from tests.support.targets import ALGOS, DEFAULT, NUMPY, on, on_every_engine, on_every_kernel, on_gpu_kernels, under


def operands(kind="normal", m=131, n=77, k=50):
    pairs = zip(data.operands(kind, m, n, k), data.operands(kind, m, n, k, seed=1), strict=True)
    return [np.stack(parts, axis=-1).view(np.complex64)[..., 0] for parts in pairs]


def check(result, a, b, **options):
    assert result.dtype == np.complex64
    a, b = (x.astype(np.complex64) for x in (a, b))
    left = np.concatenate([a.real, a.imag], axis=-1)
    assert_contract(result.real, left, np.concatenate([b.real, -b.imag], axis=-2), **options)
    assert_contract(result.imag, left, np.concatenate([b.imag, b.real], axis=-2), **options)


@on_every_kernel
@under(*ALGOS)
def test_every_algo(target, algo):
    a, b = operands()
    check(target.run(ape.matmul, a, b, algo=algo, alpha=-2.5), a, b, algo=algo, alpha=-2.5)


@on_every_kernel
@pytest.mark.parametrize("kind", data.KINDS)
def test_any_values(target, kind):
    a, b = operands(kind)
    check(target.run(ape.matmul, a, b), a, b)


@on_every_kernel
@under("auto", "native")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_views(target, algo, layout):
    a, b = operands()
    *inputs, out = (Framed(target, x, LAYOUTS[layout]) for x in (a, b, np.zeros((131, 77), np.complex64)))
    target.call(ape.matmul, *(x.view for x in inputs), algo=algo, out=out.view)
    check(out.read(), a, b, algo=algo)
    if algo == "auto" and target.on_gpu:
        assert_same_bits(out.read(), target.run(ape.matmul, a, b))


@on_every_kernel
@under("auto", "native")
@pytest.mark.parametrize(
    "shapes",
    [((3, 1, 5, 7), (4, 7, 6)), ((5, 7), (2, 7, 1)), ((7,), (7,)), ((4, 7), (7,)), ((4, 0), (0, 3)), ((0, 2), (2, 3))],
    ids=str,
)
def test_numpys_shapes(target, algo, shapes):
    a, b = (data.normal(*shape, 2, seed=i).view(np.complex64)[..., 0] for i, shape in enumerate(shapes))
    np.testing.assert_allclose(target.run(ape.matmul, a, b, algo=algo), a @ b, atol=1e-5, strict=True)


@on_every_engine
@under("auto", "native")
@pytest.mark.parametrize("other", [np.float16, ml_dtypes.bfloat16, np.float32])
def test_a_real_operand(target, algo, other):
    a, b = operands()
    for left, right in ((a.real.astype(other), b), (a, b.real.astype(other))):
        check(target.run(ape.matmul, left, right, algo=algo), left, right, algo=algo)


@on_every_engine
@pytest.mark.parametrize("types", [("c16", "c16"), ("c8", "c16"), ("f8", "c8"), ("c16", "f4"), ("f8", "f8")], ids=str)
def test_doubles_are_native(target, types):
    a, b = ((x if "c" in dtype else x.real).astype(dtype) for x, dtype in zip(operands(), types, strict=True))
    np.testing.assert_allclose(target.run(ape.matmul, a, b), a @ b, atol=1e-12, strict=True)
    assert target.explain(a, b).algo == "native"


@using(TORCH_CPU, TORCH_CUDA)
@under("auto", "fp32f")
def test_conjugate_views(kit, algo):
    a, b = operands()
    left, right, out = kit.put(a.T).mH, kit.put(b).conj(), kit.put(np.zeros((131, 77), np.complex64)).conj()
    assert ape.matmul(left, right, algo=algo, out=out) is out
    assert out.is_conj()
    check(kit.get(out.resolve_conj()), a.conj(), b.conj())


@on_every_kernel
def test_panels_a_prepared_real_b_and_host_arrays(target):
    a, b = operands(m=600, n=500)
    check(target.call(ape.matmul, a, b), a, b)
    real = np.ascontiguousarray(b.real)
    check(target.run(ape.matmul, a, target.call(ape.prepare, target.put(real))), a, real)
    ape.set_workspace_limit(400_000)
    assert "panels" in target.explain(a, b).reason
    check(target.run(ape.matmul, a, b), a, b)


@on_every_kernel
def test_batch_invariance(target):
    a, b = operands(m=300)
    whole, alone = (target.run(ape.matmul, x, b, batch_invariant=True) for x in (a, a[7:8]))
    assert_same_bits(alone, whole[7:8])


@on_gpu_kernels
@using(CUPY)
def test_replays_on_new_values(target, kit):
    with kit.side_stream():
        left, right = map(kit.put, operands())
        target.call(ape.matmul, left, right)
        result, replay = kit.capture(lambda: target.call(ape.matmul, left, right))
        left[...], right[...] = map(kit.put, operands("opposite_scales"))
        replay()
        check(kit.get(result), *operands("opposite_scales"))


@pytest.mark.ragged
@on_gpu_kernels
def test_no_step_outside_an_array(target):
    a, b = operands("special")
    with unpooled(target):
        check(target.run(ape.matmul, a, b), a, b)
        check(target.run(ape.matmul, np.asfortranarray(a), np.asfortranarray(b)), a, b)


@on(NUMPY, DEFAULT)
@pytest.mark.parametrize(
    ("error", "pattern", "dtype", "options"),
    [
        (TypeError, "complex64 product takes no `activation`", "c8", {"activation": "relu"}),
        (TypeError, "`alpha` must be a real number", "f4", {"alpha": 1j}),
        (TypeError, "`out_dtype` is float32", "c8", {"out_dtype": "float32"}),
        (TypeError, "`out_dtype` 'tf32'", "c8", {"out_dtype": "tf32"}),
        (ValueError, "cannot multiply complex64", "c8", {"algo": "int16"}),
        (ValueError, "cannot multiply complex128", "c16", {"algo": "fp32f"}),
        (ValueError, "`batch_invariant` needs", "c16", {"batch_invariant": True}),
    ],
)
def test_what_is_refused(target, error, pattern, dtype, options):
    with refused(error, pattern):
        target.run(ape.matmul, np.ones((2, 2), dtype), np.ones((2, 2), dtype), **options)


@on_every_engine
def test_an_alpha_whose_imaginary_part_alone_is_nan_gives_nans(target):
    z = np.ones((3, 3), np.complex64)
    assert np.isnan(target.gemm(z, z, alpha=complex(0, np.nan))).all()
