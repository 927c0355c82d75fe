"""`ape.attention`'s arguments, results and errors."""

import tracemalloc

import numpy as np
import pytest

import ape
from tests.support.attention import assert_close, exact, normal
from tests.support.errors import refused
from tests.support.kits import CUPY, TORCH_CUDA, using
from tests.support.layouts import LAYOUTS, Framed
from tests.support.targets import CUBLAS, NUMPY, PLANNED, on, on_every_engine

Q, K, V = normal((2, 4, 70, 16), (2, 2, 90, 16), (2, 2, 90, 24))


@on_every_engine
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_strides(target, layout):
    q, k, v, mask = Q[0, 0], K[0, 0], V[0, 0], *normal((70, 90))
    *inputs, bias, out = (Framed(target, x, LAYOUTS[layout]) for x in (q, k, v, mask, np.zeros((70, 24), np.float32)))
    assert target.call(ape.attention, *(x.view for x in inputs), mask=bias.view, out=out.view) is out.view
    assert_close(out.read(), exact(q[None], k[None], v[None], mask=mask)[0])


@on_every_engine
@pytest.mark.parametrize(
    "shapes",
    [
        [(3, 1, 2, 9, 8), (4, 2, 5, 8), (1, 1, 5, 3)],
        [(9, 8), (3, 5, 8), (3, 5, 8)],
        [(2, 3, 2, 2, 2, 9, 8), (2, 1, 2, 1, 1, 5, 8), (5, 8)],
        [(2, 9, 200), (2, 5, 200), (2, 5, 129)],
    ],
    ids=["broadcast", "one head for all", "many axes", "wide"],
)
def test_shapes(target, shapes):
    arrays = normal(*shapes)
    batch = np.broadcast_shapes(*(x.shape[:-2] for x in arrays))
    expected = exact(*(np.broadcast_to(x, (*batch, *x.shape[-2:])) for x in arrays))
    assert_close(target.run(ape.attention, *arrays), expected)


@on_every_engine
def test_empty_arrays(target):
    assert target.run(ape.attention, Q[:0], K[:0], V[:0]).shape == (0, 4, 70, 24)
    assert target.run(ape.attention, Q[:, :, :0], K, V).shape == (2, 4, 0, 24)
    assert target.run(ape.attention, Q, K, V[..., :0]).shape == (2, 4, 70, 0)
    np.testing.assert_array_equal(target.run(ape.attention, Q, K[:, :, :0], V[:, :, :0]), np.zeros((2, 4, 70, 24)))
    assert_close(target.run(ape.attention, Q[..., :0], K[..., :0], V), exact(Q, K, V, scale=0))


@on_every_engine
@pytest.mark.parametrize("factor", [1, 1e-12])
def test_out_may_be_an_input(target, factor):
    (host,) = normal((3, 150, 16))
    host[..., 0] *= factor
    x = target.put(host)
    target.call(ape.attention, x, x, x, out=x)
    assert_close(target.get(x), exact(host, host, host))


@on(NUMPY, PLANNED)
def test_a_repeated_call_sees_its_own_arguments(target):
    mask = np.tri(70, 90, dtype=bool)
    for options in 2 * [{}, {"causal": True}, {"scale": 0.5}, {"mask": mask}, {"mask": mask.astype(np.float32)}]:
        for v in V, V[..., :8], np.asfortranarray(V), 2 * V:
            assert_close(target.run(ape.attention, Q, K, v, **options), exact(Q, K, v, **options))


@pytest.mark.gpu
@pytest.mark.parametrize("engine", ["cublas", None])
def test_host_arrays_with_a_gpu_present(engine):
    assert_close(ape.attention(Q, K, V, engine=engine), exact(Q, K, V))


def test_memory_is_bounded():
    (x,) = normal((4096, 8))
    ape.set_workspace_limit(8 << 20)
    tracemalloc.start()
    try:
        ape.attention(x, x, x, causal=True)
        assert tracemalloc.get_traced_memory()[1] < 8 << 20  # whole scores would take 64 MiB
    finally:
        tracemalloc.stop()


@using(CUPY, TORCH_CUDA)
@on(PLANNED)
def test_a_graph_replays_on_new_values_hard_ones_too(target, kit):
    with kit.side_stream():
        q, k, v = map(kit.put, (Q, K, V))
        ape.attention(q, k, v, causal=True)
        result, replay = kit.capture(lambda: ape.attention(q, k, v, causal=True))
        for values in V * np.float32(1e36), -V:
            v[...] = kit.put(values)
            replay()
            assert_close(kit.get(result), exact(Q, K, values, causal=True))


@using(CUPY)
@on(CUBLAS)
def test_a_graph_that_cannot_own_temporaries_is_refused(target, kit):
    def captured():
        with refused(ValueError, "temporary arrays"):
            target.call(ape.attention, q, k, v, out=out)

    with kit.side_stream():
        q, k, v, out = map(kit.put, (Q, K, V, np.zeros((2, 4, 70, 24), np.float32)))
        kit.capture(captured)


@pytest.mark.parametrize(
    ("changes", "builtin", "message"),
    [
        ({"q": Q[0, 0, 0]}, ValueError, r"`q` has shape \(16,\)"),
        ({"k": K[..., :8]}, ValueError, "`k` has a width of 8 and `q` of 16"),
        ({"v": V[:, :, :5]}, ValueError, "`v` has a length of 5 and `k` of 90"),
        ({"q": Q[:, :3]}, ValueError, "`k` has 2 heads, which do not divide the 3 of `q`"),
        ({"v": V.repeat(2, 1)}, ValueError, "`v` has 4 heads and `k` 2"),
        ({"q": Q.repeat(2, 0)}, ValueError, "batch axes do not broadcast: `q`"),
        ({"mask": np.ones((90, 70), bool)}, ValueError, r"`mask` has shape \(90, 70\).*\(2, 4, 70, 90\)"),
        ({"mask": np.ones((3, 1, 1, 1, 90), bool)}, ValueError, "`mask` has shape"),
        ({"mask": np.ones(90, np.int32)}, TypeError, "`mask` is int32"),
        ({"k": K.astype(float)}, TypeError, "attention takes float32, but `k` is float64"),
        ({"v": [[1.0]]}, TypeError, "`v`"),
        ({"out": np.zeros((2, 4, 70, 16), np.float32)}, ValueError, "`out` has shape"),
        ({"out": np.zeros((2, 4, 70, 24))}, TypeError, "`out` is float64"),
        ({"scale": np.nan}, ValueError, "`scale` must be finite"),
        ({"scale": "1"}, TypeError, "`scale` must be a real number"),
        ({"causal": "no"}, TypeError, "`causal`"),
        ({"algo": "int16"}, ValueError, "`algo` 'int16'"),
        ({"engine": "flash"}, ValueError, "`engine`"),
    ],
)
def test_errors_name_the_argument(changes, builtin, message):
    with refused(builtin, message):
        ape.attention(**{"q": Q, "k": K, "v": V} | changes)


@using(CUPY)
@on(PLANNED)
def test_a_graph_owns_the_temporary_of_an_out_that_is_an_input(target, kit):
    with kit.side_stream():
        q, k = kit.put(Q), kit.put(K)
        _, replay = kit.capture(lambda: target.call(ape.attention, q, k, k, out=q))
        replay()
        assert_close(kit.get(q), exact(Q, K, K))
