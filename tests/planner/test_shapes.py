"""What the planner chooses by itself is right at every kind of shape, and costs no compile."""

import numpy as np
import pytest

import ape
from ape.cuda.runtime import device
from tests.support.contract import U
from tests.support.kits import CUPY
from tests.support.targets import CUBLAS, DEFAULT, HOPPER, PLANNED, STREAMED, on

SHAPES = [
    (1, 1, 1),
    (3, 5, 7),
    (64, 64, 64),
    (1, 4096, 4096),
    (16, 4096, 4096),
    (128, 2560, 2560),
    (8457, 35, 1760),
    (1024, 1024, 1024),
    (3000, 3000, 8),
    (2048, 2048, 2048),
    (1_000_000, 128, 128),
    (128, 128, 1_000_000),
]


@on(DEFAULT, PLANNED)
@pytest.mark.parametrize("kind", ["random", "standard_normal"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_the_contract_at_every_kind_of_shape(target, kind, shape):
    xp, (m, n, k) = target.xp, shape
    draw = getattr(xp.random.default_rng(0), kind)
    # The pool would keep several gigabytes in each of the processes that share the GPU.
    with xp.cuda.using_allocator(xp.cuda.MemoryPool().malloc):
        a, b = draw((m, k), dtype="float32"), draw((k, n), dtype="float32")
        wide_a, wide_b = a.astype("f8"), b.astype("f8")
        exact, bound = wide_a @ wide_b, (k + 22) * U * (abs(wide_a) @ abs(wide_b))
        del wide_a, wide_b
        for right in (b, xp.asfortranarray(b)):
            error = abs(target.call(ape.matmul, a, right) - exact)
            assert bool((error <= bound).all())
            if min(m, n) >= 64:
                ours, sgemm, size = (float((x * x).sum()) ** 0.5 for x in (error, a @ right - exact, exact))
                on_hopper = target.call(ape.explain, a, right).engine == "hopper"
                assert ours <= max(sgemm, (4e-7 if on_hopper else 3e-6) * size)


@on(DEFAULT, PLANNED)
def test_small_batches_are_streamed_and_large_squares_packed(target):
    x = target.xp.ones((4096, 4096), np.float32)
    for a, b in ((x[:16], x), (x, x[:35].T)):
        assert "streamed" in target.call(ape.explain, a, b).reason
    assert target.call(ape.explain, x, x).algo == "fp32f"


@on(HOPPER, STREAMED, CUBLAS)
@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_a_batch_is_one_set_of_launches(target, dtype):
    def launches(left, right):
        a, b = target.xp.ones((*left, 40, 64), dtype), target.xp.ones((*right, 64, 48), dtype)
        target.call(ape.matmul, a, b)
        stream = target.xp.cuda.get_current_stream()
        cuda = device.driver()
        device.check(cuda.cuStreamBeginCapture(stream.ptr, cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
        try:
            target.call(ape.matmul, a, b)
        finally:
            graph = device.check(cuda.cuStreamEndCapture(stream.ptr))
        *_, count = cuda.cuGraphGetNodes(graph)
        device.check(cuda.cuGraphDestroy(graph))
        return count

    with CUPY.side_stream():
        assert 0 < launches([200], [200]) <= launches([2], [2])
        if target.engine == "hopper":
            assert launches([7, 1], [30]) <= launches([2], [2])
