"""A prepared operand stands in for its source, and owns all that it needs."""

import gc

import numpy as np
import pytest

import ape
from tests.support import data, integers
from tests.support.contract import assert_contract, assert_same_bits
from tests.support.errors import refused
from tests.support.kits import CUPY, NUMPY_KIT, TORCH_CPU, TORCH_CUDA, held, using
from tests.support.layouts import LAYOUTS, Framed
from tests.support.targets import (
    ALGOS,
    CUBLAS,
    DEFAULT,
    HOPPER,
    NUMPY,
    PLANNED,
    SCHEMES,
    STREAMED,
    on,
    on_every_engine,
    on_every_kernel,
    on_gpu_kernels,
    under,
)

A, B = data.operands("normal", 20, 30, 40)


def prepare(target, b, **options):
    """Prepare a copy of `b`, and then spoil that copy."""
    source = target.put(b)
    prepared = target.call(ape.prepare, source, **options)
    source[...] = 77
    return prepared


def shape_for(target):
    return (301, 403, 211) if target.on_gpu else (37, 45, 99)


@on_every_engine
def test_what_it_tells(target):
    prepared = prepare(target, B, algo="fp32b")
    assert isinstance(prepared, ape.Prepared)
    assert (prepared.shape, prepared.dtype, prepared.algo) == (B.shape, np.float32, "fp32b")
    with target.forced():
        explanation = ape.explain(target.put(A), prepared)
    assert (explanation.algo, explanation.engine) == ("fp32b", target.engine)


@on_every_kernel
@under(*ALGOS)
def test_every_kind_of_data(target, algo):
    for kind in data.KINDS:
        a, b = data.operands(kind, *shape_for(target))
        result = target.run(ape.matmul, a, prepare(target, b, algo=algo))
        assert_contract(result, a, b, algo=algo)
        if algo in SCHEMES:
            assert_same_bits(result, target.run(ape.matmul, a, b, algo=algo))


@on(PLANNED)
@pytest.mark.parametrize("shape", [(16, 4096, 256), (1024, 1024, 256), (2048, 4096, 256)], ids=str)
def test_it_does_not_change_the_kernel_of_a_named_scheme(target, shape):
    a, b = data.operands("normal", *shape)
    assert_same_bits(target.gemm(a, prepare(target, b, algo="fp32t")), target.gemm(a, b, algo="fp32t"))


@on(NUMPY, CUBLAS, HOPPER, STREAMED, PLANNED, DEFAULT)
@under("auto", "fp32f", "fp32t")
def test_one_operand_serves_any_a(target, algo):
    _, n, k = shape_for(target)
    _, b = data.needles(2, n, k, rows=[0], columns=[1, n - 1])
    prepared = prepare(target, b, algo=algo)
    for shape in ((1,), (16,), (2500 if target.on_gpu else 70,), (0,), (3, 5), (2, 1, 67)):
        a = data.normal(*shape, k)
        a[..., -1:, :], a[..., -1:, 0], a[..., -1:, -1] = 0, 2.0**60, 1.2345 * 2.0**-100
        assert_contract(target.run(ape.matmul, a, prepared), a, b)
    batch = data.normal(4, 9, k)
    result = target.call(ape.matmul, target.put(batch)[::-2, 1:], prepared)
    assert_contract(target.get(result), batch[::-2, 1:], b)
    assert_contract(target.run(ape.matmul, batch[0, 0], prepared)[None], batch[0, :1], b)


@on_every_kernel
@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_view_as_the_source_and_all_of_gemm(target, layout):
    m, n, k = shape_for(target)
    (a, b), c = data.needles(m, n, k, rows=[0, m - 1], columns=[n - 1]), data.normal(m, n)
    source, out = (Framed(target, x, LAYOUTS[layout]) for x in (b, c))
    prepared = target.call(ape.prepare, source.view)
    assert_same_bits(source.read(), b)
    source.view[...] = np.nan
    target.call(ape.gemm_fp32, target.put(a.T), prepared, out.view, alpha=-3, beta=0.5, trans_a=True, out=out.view)
    assert_contract(out.read(), a, b, c, alpha=-3, beta=0.5)
    assert target.explain(a, prepared).repaired == 2


@on(NUMPY, CUBLAS, HOPPER)
@under("auto", "auto_strict")
@pytest.mark.usefixtures("second_pass")
def test_the_fallback_leaves_it_fit_for_the_next_call(target, algo):
    shape = (2309, 2299, 256) if target.on_gpu else (48, 60, 256)
    hidden, b = data.operands("hidden_failures", *shape)
    (easy, _), (wide, _) = (data.operands(kind, *shape) for kind in ("normal", "lognormal8"))
    prepared = prepare(target, b, algo=algo)
    before = target.gemm(easy, prepared)
    for a in (hidden, wide):
        assert_contract(target.gemm(a, prepared), a, b)
    assert_same_bits(target.gemm(easy, prepared), before)
    assert "fp32b" in str(target.explain(hidden, prepared)) or target is CUBLAS


@on_every_engine
@under("auto", "fp32b")
def test_panels(target, algo):
    m, n, k = (1101, 903, 200) if target.on_gpu else (111, 93, 20)
    a, b = data.needles(m, n, k, rows=[0, m - 1], columns=[0, n // 2, n - 1])
    prepared = prepare(target, b, algo=algo)
    ape.set_workspace_limit(100 << 20)  # under which cuBLAS gets little scratch
    limit = target.explain(a, prepared).workspace // 2
    ape.set_workspace_limit(limit)
    explanation = target.explain(a, prepared)
    assert "panels" in explanation.reason
    assert (explanation.workspace <= limit, explanation.repaired) == (True, 6)
    assert_contract(target.gemm(a, prepared), a, b)


@on_every_engine
@pytest.mark.parametrize("dtype", integers.TYPES, ids=str)
def test_integers(target, dtype):
    a, b = integers.draw(dtype, 3, 23, 70), integers.draw(dtype, 70, 37)
    prepared = prepare(target, b)
    assert prepared.dtype == dtype
    integers.assert_identical(target.run(ape.matmul, a, prepared), a @ b)
    narrow = integers.draw("i1", 23, 70)
    if dtype != np.uint64:
        integers.assert_identical(target.run(ape.matmul, narrow, prepared), narrow @ b)
    if dtype == np.int16:
        integers.assert_identical(target.run(ape.gemm_int16, a[0], prepared), a[0].astype("i8") @ b)


@on_every_engine
@pytest.mark.parametrize("shape", [(3, 0, 4), (3, 4, 0)], ids=str)
def test_an_empty_operand(target, shape):
    a, b = data.operands("normal", *shape)
    assert_same_bits(target.run(ape.matmul, a, prepare(target, b)), np.zeros(shape[:2], np.float32))


@on_gpu_kernels
def test_host_arrays_on_a_gpu_engine(target):
    source = B.copy()
    prepared = target.call(ape.prepare, source)
    source[...] = 77
    assert_contract(target.call(ape.matmul, A, prepared), A, B)


@using(NUMPY_KIT, TORCH_CPU, CUPY, TORCH_CUDA)
@under("auto", "fp32f")
def test_it_outlives_its_source(kit, algo):
    prepared = ape.prepare(kit.put(B.T).T, algo=algo)
    gc.collect(0)
    later = [kit.put(np.full(size, np.nan, np.float32)) for size in (B.size, 4 * B.size, 1 << 16) for _ in range(3)]
    result = ape.matmul(kit.put(A), prepared)
    assert kit.owns(result)
    assert_contract(kit.get(result), A, B)
    assert all(np.isnan(kit.get(x)).all() for x in later)


@on_gpu_kernels
@using(CUPY, TORCH_CUDA)
def test_graphs(target, kit):
    a, b = data.operands("hidden_failures", 301, 260, 203)
    with kit.side_stream():
        left, prepared = kit.put(data.normal(*a.shape)), target.call(ape.prepare, kit.put(b))
        target.call(ape.matmul, left, prepared)
        result, replay = kit.capture(lambda: target.call(ape.matmul, left, prepared))
        for new in (a, data.operands("special", 301, 260, 203)[0], a * np.float32(1e10)):
            left[...] = kit.put(new)
            replay()
            assert_contract(kit.get(result), new, b)


@on_gpu_kernels
def test_the_host_does_not_wait(target):
    with CUPY.side_stream() as stream:
        a, b = target.put(A), target.put(B)
        target.call(ape.matmul, a, target.call(ape.prepare, b))
        with held(stream):
            result = target.call(ape.matmul, a, target.call(ape.prepare, b))
        assert_contract(target.get(result), A, B)


@pytest.mark.parametrize(
    ("b", "options", "error"),
    [
        (B[0], {}, ValueError),
        (B[None], {}, ValueError),
        (B.astype(bool), {}, TypeError),
        (B.tolist(), {}, TypeError),
        (B, {"algo": "best"}, ValueError),
        (B, {"engine": "best"}, ValueError),
    ],
)
def test_what_cannot_be_prepared(b, options, error):
    with refused(error, f"`{next(iter(options), 'b')}`"):
        ape.prepare(b, **options)


@pytest.mark.parametrize("options", [{"algo": "fp32b"}, {"engine": "cublas"}, {"trans_b": True}], ids=str)
def test_options_that_contradict_it(options):
    x = data.normal(4, 4)
    with refused(ValueError, next(iter(options))):
        ape.gemm_fp32(x, ape.prepare(x, algo="fp32f", engine="numpy"), **options)


def test_operands_that_do_not_go_with_it():
    prepared = ape.prepare(B)
    with refused(TypeError, "`a`"):
        ape.matmul(prepared, B.T)
    with refused(ValueError, "`[ab]`"):
        ape.matmul(A.T, prepared)
    with refused(TypeError, "`b`"):
        ape.gemm_int16(A.astype(np.int16), prepared)


@on(CUBLAS)
def test_an_operand_on_another_device(target):
    with refused(ValueError, "host"):
        ape.matmul(A, prepare(target, B))
