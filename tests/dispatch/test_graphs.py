"""A captured product is right for whatever values it is replayed on."""

import numpy as np
import pytest

import ape
from tests.support import data
from tests.support.contract import assert_contract
from tests.support.errors import refused
from tests.support.kits import CUPY, TORCH_CUDA, using
from tests.support.targets import CUBLAS, HOPPER, on, on_gpu_kernels, streamed, under

pytestmark = using(CUPY, TORCH_CUDA)


def check_replays(target, kit, algo, shape, kinds):
    a, b = data.operands("normal", *shape)
    with kit.side_stream():
        left, right = kit.put(a), kit.put(b)
        target.call(ape.matmul, left, right, algo=algo)
        result, replay = kit.capture(lambda: target.call(ape.matmul, left, right, algo=algo))
        for new_a, new_b in [(a * np.float32(1e10), b), *(data.operands(kind, *shape, seed=1) for kind in kinds)]:
            left[...], right[...] = kit.put(new_a), kit.put(new_b)
            replay()
            assert_contract(kit.get(result), new_a, new_b, algo=algo)


@on_gpu_kernels
@under("auto", "fp32b", "native")
@pytest.mark.parametrize("shape", [(301, 260, 203), (40, 50, 5000)], ids=str)
def test_replays_on_new_values(target, kit, algo, shape):
    check_replays(target, kit, algo, shape, ["opposite_scales", "special", "normal"])


@on(streamed(cluster_size=3, planes=2))
def test_replays_through_planes(target, kit):
    check_replays(target, kit, "auto", (40, 150, 5000), ["opposite_scales", "special", "normal"])


@on(HOPPER)
@pytest.mark.usefixtures("second_pass")
def test_replays_switch_to_the_fallback_and_back(target, kit):
    check_replays(target, kit, "auto", (2304, 2304, 256), ["lognormal8", "hidden_failures", "normal"])


@on_gpu_kernels
def test_a_shape_first_seen_during_the_capture(target, kit):
    (a, b), c = data.operands("normal", 173, 181, 191 + 2 * len(kit.name)), data.normal(173, 181)
    with kit.side_stream():
        left, right, out = map(kit.put, (a, b, c))
        target.call(ape.matmul, left[:100], right)
        _, replay = kit.capture(lambda: target.call(ape.gemm_fp32, left, right, out, beta=2, out=out))
        np.testing.assert_array_equal(kit.get(out), c)
        replay()
        assert_contract(kit.get(out), a, b, c, beta=2)


def check_later_allocations(target, kit, capturer):
    a, b = data.operands("normal", 300, 260, 2000)
    left, right, out = map(kit.put, (a, b, data.normal(300, 260)))
    workspace = target.call(ape.explain, left, right).workspace
    _, replay = capturer.capture(lambda: target.call(ape.matmul, left, right, out=out))
    later = [kit.put(np.full(workspace, 7, np.uint8)) for _ in range(4)]
    replay()
    assert_contract(kit.get(out), a, b)
    assert all((kit.get(x) == 7).all() for x in later)


@on(CUBLAS, HOPPER, streamed(cluster_size=1, planes=2))
def test_a_replay_leaves_later_allocations_alone(target, kit):
    with kit.side_stream():
        check_later_allocations(target, kit, capturer=kit)


@on(CUBLAS, HOPPER, streamed(cluster_size=1, planes=2))
def test_a_graph_of_another_framework_owns_its_workspace(target, kit):
    stream = TORCH_CUDA.torch.cuda.Stream()
    with TORCH_CUDA.torch.cuda.stream(stream), CUBLAS.xp.cuda.Stream.from_external(stream):
        check_later_allocations(target, kit, capturer=CUPY if kit is TORCH_CUDA else TORCH_CUDA)


@on_gpu_kernels
def test_explain_refuses_to_be_captured_and_spoils_nothing(target, kit):
    a = data.normal(64, 64)
    with kit.side_stream():
        x = kit.put(a)
        target.call(ape.matmul, x, x)

        def captured():
            with refused(ValueError, "CUDA graph"):
                target.call(ape.explain, x, x)
            return target.call(ape.matmul, x, x)

        result, replay = kit.capture(captured)
        replay()
        assert_contract(kit.get(result), a, a)
