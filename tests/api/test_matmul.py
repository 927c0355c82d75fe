"""`matmul` follows NumPy's rules for vectors and batches."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import ape
from tests.support import data, integers
from tests.support.contract import assert_contract, assert_same_bits
from tests.support.errors import refused
from tests.support.kits import CUPY, NUMPY_KIT, TORCH_CPU, TORCH_CUDA, using
from tests.support.targets import (
    CUBLAS,
    HOPPER,
    NUMPY,
    on,
    on_every_engine,
    on_every_kernel,
    on_gpu_kernels,
    streamed,
    streaming,
    under,
)

SHAPES = [
    ((5,), (5,)),
    ((5,), (5, 3)),
    ((4, 5), (5,)),
    ((5,), (2, 3, 5, 4)),
    ((2, 3, 4, 5), (5,)),
    ((3, 4, 5), (5, 6)),
    ((4, 5), (3, 5, 6)),
    ((1, 4, 5), (1, 5, 6)),
    ((3, 67, 45), (3, 45, 131)),
    ((3, 1, 4, 5), (2, 5, 6)),
    ((2, 1, 3, 1, 2, 4, 5), (3, 1, 2, 1, 5, 6)),
    ((0,), (0,)),
    ((0, 4, 5), (5, 6)),
    ((1, 4, 5), (0, 5, 6)),
    ((2, 0, 5), (2, 5, 6)),
    ((2, 4, 0), (3, 1, 0, 6)),
]

every_way = pytest.mark.parametrize(
    ("dtype", "algo"),
    [("f4", "auto"), ("f4", "fp32b"), ("f4", "native"), ("f8", "auto"), ("i2", "auto"), ("i8", "auto")],
)


def draw(dtype, shape, seed=0):
    if np.dtype(dtype).kind == "f":
        return data.normal(*shape, seed=seed).astype(dtype)
    return integers.draw(dtype, *shape, seed=seed)


@np.errstate(invalid="ignore")
def assert_product(result, a, b, algo="auto"):
    result, expected = np.asarray(result), np.asarray(a @ b)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    if result.dtype == np.float32:
        a, b = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
        assert_contract(result.reshape((a @ b).shape), a, b, algo=algo)
    elif result.dtype == np.float64:
        np.testing.assert_allclose(result, expected, rtol=0, atol=1e-12)
    else:
        integers.assert_identical(result, expected)


@on_every_kernel
@every_way
def test_vectors_and_batches(target, dtype, algo):
    for left, right in SHAPES:
        a, b = draw(dtype, left), draw(dtype, right, seed=1)
        assert_product(target.run(ape.matmul, a, b, algo=algo), a, b, algo)
        out = target.put(np.full(np.shape(a @ b), 77, dtype))
        assert target.call(ape.matmul, target.put(a), target.put(b), algo=algo, out=out) is out
        assert_product(target.get(out), a, b, algo)


def scattered(draws, target, x):
    """A copy of `x` with its axes in any order and with any steps, and the array that it is a view of."""
    order = draws.draw(st.permutations(range(x.ndim)))
    steps = [draws.draw(st.sampled_from([1, 1, 2, -1])) for _ in order]

    def view(base):
        return base[(*(np.s_[::step] for step in steps), ...)].transpose(tuple(np.argsort(order).tolist()))

    base = np.full([x.shape[axis] * abs(step) for axis, step in zip(order, steps, strict=True)], 77, x.dtype)
    view(base)[...] = x
    base = target.put(base)
    return view(base), base


@on_every_kernel
@every_way
@given(draws=st.data(), shapes=mutually_broadcastable_shapes(signature=np.matmul.signature, max_dims=4, max_side=4))
def test_any_shapes_and_strides(target, dtype, algo, draws, shapes):
    a, b = (draw(dtype, shape, seed) for seed, shape in enumerate(shapes.input_shapes))
    (left, _), (right, _) = (scattered(draws, target, x) for x in (a, b))
    out, around = scattered(draws, target, np.zeros(shapes.result_shape, dtype))
    target.call(ape.matmul, left, right, algo=algo, out=out)
    assert_product(target.get(out), a, b, algo)
    out[...] = 77
    assert (target.get(around) == 77).all()


@on_every_kernel
@every_way
def test_batches_that_are_broadcast_views(target, dtype, algo):
    a, b, xp = draw(dtype, (3, 1, 9, 20)), draw(dtype, (20, 7)), target.xp
    views = xp.broadcast_to(target.put(a), (3, 4, 9, 20)), xp.broadcast_to(target.put(b), (4, 20, 7))
    assert_product(target.get(target.call(ape.matmul, *views, algo=algo)), a, np.stack([b] * 4), algo)


@on_every_kernel
@every_way
def test_out_may_be_an_operand_in_another_order(target, dtype, algo):
    a, b = draw(dtype, (5, 33, 33)), draw(dtype, (5, 33, 33), seed=1)
    left = target.put(a)
    target.call(ape.matmul, left, target.put(b), algo=algo, out=left[::-1])
    assert_product(target.get(left)[::-1], a, b, algo)


@on(NUMPY, CUBLAS, HOPPER, streamed(cluster_size=1), *streaming(cluster_size=3), *streaming(cluster_size=2, planes=2))
@under("auto", "auto_strict", "fp32b")
def test_each_matrix_of_a_batch_has_its_own_scales_and_repairs(target, algo):
    shape = (131, 37, 803) if target.on_gpu else (19, 21, 75)
    a, b = map(np.stack, zip(*(data.operands(kind, *shape) for kind in data.KINDS), strict=True))
    for left, right in ((a, b), (a, b[0]), (a[0], b), (a[-6:, None], b[-6:-3])):
        assert_contract(target.run(ape.matmul, left, right, algo=algo), left, right)


@on(HOPPER)
@pytest.mark.usefixtures("second_pass")
def test_the_fallback_in_a_batch(target):
    kinds = ("normal", "lognormal8", "hidden_failures")
    a, b = map(np.stack, zip(*(data.operands(kind, 1283, 1285, 256) for kind in kinds), strict=True))
    assert_contract(target.run(ape.matmul, a, b), a, b)


@on_every_kernel
def test_explain_counts_the_repairs_of_a_whole_batch(target):
    a, b = data.needles(20, 30, 40, rows=[1], columns=[2, 3])
    assert target.explain(np.stack([a] * 3), np.stack([b] * 3), algo="fp32t").repaired == 6
    assert target.explain(a[1], b, algo="fp32t").repaired == 2


@on_every_kernel
@every_way
def test_more_matrices_than_a_grid_dimension_holds(target, dtype, algo):
    count = 70000 if target.on_gpu else 700
    a, b = draw(dtype, (count, 2, 3)), draw(dtype, (count, 3, 2), seed=1)
    if dtype == "f4":
        a[-1, -1, -1] = np.inf
    assert_product(target.run(ape.matmul, a, b, algo=algo), a, b, algo)


@on_every_engine
@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_a_batch_past_the_workspace_limit(target, dtype):
    a, b = draw(dtype, (3, 1, 140, 90)), draw(dtype, (4, 90, 150), seed=1)
    limit = target.explain(a, b).workspace // 3
    ape.set_workspace_limit(limit)
    assert target.explain(a, b).workspace <= limit
    assert_product(target.run(ape.matmul, a, b), a, b)


@on_every_engine
def test_an_overflow_in_the_last_matrix_leaves_out_alone(target):
    a, out = np.ones((5, 3, 3), np.int16), target.put(np.zeros((5, 3, 3), np.int16))
    a[-1, -1, -1] = 200
    with refused(OverflowError, "int16"):
        target.call(ape.matmul, target.put(a), target.put(a), algo="auto_strict", out=out)
    assert not target.get(out).any()
    integers.assert_identical(target.run(ape.matmul, a, a, out_dtype="i4"), a.astype("i4") @ a)


@on_gpu_kernels
def test_a_batch_of_host_arrays(target):
    a, b = data.normal(3, 2, 40, 50)[::-1, :, ::2], data.normal(2, 30, 50).swapaxes(1, 2)
    assert_product(target.call(ape.matmul, a, b), a, b)


@on_gpu_kernels
@using(CUPY, TORCH_CUDA)
def test_a_batch_in_a_graph(target, kit):
    a, b = data.normal(3, 1, 40, 50), data.normal(2, 50, 30)
    with kit.side_stream():
        left, right = kit.put(a), kit.put(b)
        target.call(ape.matmul, left, right)
        result, replay = kit.capture(lambda: target.call(ape.matmul, left, right))
        a[1] *= 1e10
        a[2, 0, 3, 4] = np.inf
        left[...] = kit.put(a)
        replay()
        assert_contract(kit.get(result), a, b)


@using(NUMPY_KIT, TORCH_CPU, CUPY, TORCH_CUDA)
@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
def test_the_result_is_of_the_first_operands_kind(kit, dtype):
    x, batch = draw(dtype, (7,)), draw(dtype, (2, 3, 7))
    dot, rows = ape.matmul(kit.put(x), kit.put(x)), ape.matmul(kit.put(batch), kit.put(x))
    assert type(dot) is type(x @ x) if kit is NUMPY_KIT else kit.owns(dot)
    assert kit.owns(rows)
    assert_product(kit.get(dot), x, x, "native")
    assert_product(kit.get(rows), batch, x, "native")


@on_every_engine
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((), (3,)),
        ((3, 3), ()),
        ((3,), (4,)),
        ((1,), (3, 3)),
        ((2, 3, 4), (3,)),
        ((2, 3, 4), (3, 4, 5)),
        ((0, 1, 1), (2, 1, 1)),
    ],
    ids=str,
)
def test_shapes_that_numpy_refuses(target, left, right):
    for function in (ape.matmul, ape.explain):
        with refused(ValueError, "`[ab]`"):
            target.call(function, target.xp.ones(left, "f4"), target.xp.ones(right, "f4"))


@on_every_engine
@pytest.mark.parametrize("shape", [(3, 5), (1, 3, 5), (2, 5, 3), (30,)], ids=str)
def test_an_out_of_the_wrong_shape(target, shape):
    xp = target.xp
    out = xp.zeros(shape, "f4")
    with refused(ValueError, "`out`"):
        target.call(ape.matmul, xp.ones((2, 3, 4), "f4"), xp.ones((4, 5), "f4"), out=out)
    assert not target.get(out).any()


def test_an_out_whose_matrices_share_memory():
    out = np.lib.stride_tricks.as_strided(np.zeros(9, np.float32), (2, 3, 3), (0, 12, 4))
    with refused(ValueError, "`out`"):
        ape.matmul(data.normal(2, 3, 3), data.normal(3, 3), out=out)
    assert_same_bits(out, np.zeros((2, 3, 3), np.float32))
