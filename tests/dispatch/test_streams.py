"""Work goes on the caller's stream, the host never waits, and callers do not disturb each other."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ape
from tests.support import data
from tests.support.contract import assert_contract, assert_same_bits
from tests.support.kits import CUPY, NUMPY_KIT, TORCH_CUDA, held, using
from tests.support.targets import CUBLAS, HOPPER, NUMPY, STREAMED, on_gpu_kernels, under

THREADS = 4


@on_gpu_kernels
@using(CUPY, TORCH_CUDA)
@under("auto", "native")
def test_work_queues_behind_the_current_stream_and_the_host_goes_on(target, kit, algo):
    a, b = data.operands("hidden_failures", 300, 260, 200)
    with kit.side_stream() as stream:
        late, right, out = kit.put(np.zeros_like(a)), kit.put(b), kit.put(data.normal(300, 260))
        zeros, values = kit.put(np.zeros_like(a)), kit.put(a)

        def multiply(source):
            late[...] = source
            target.call(ape.matmul, late, right, algo=algo, out=out)

        multiply(zeros)
        assert not kit.get(out).any()
        with held(stream):
            multiply(values)
        assert_contract(kit.get(out), a, b, algo=algo)


@on_gpu_kernels
@pytest.mark.parametrize(("first", "second"), [(CUPY, TORCH_CUDA), (TORCH_CUDA, CUPY)], ids=lambda kit: kit.name)
def test_the_streams_of_two_frameworks_are_ordered(target, first, second):
    a, b = data.operands("normal", 300, 260, 200)
    with first.side_stream(), second.side_stream() as stream:
        left, late, out = first.put(a), second.put(np.zeros_like(b)), second.put(data.normal(300, 260))
        zeros, values, copy = second.put(np.zeros_like(b)), second.put(b), second.put(data.normal(300, 260))

        def multiply(source):
            late[...] = source
            target.call(ape.matmul, left, late, out=out)
            copy[...] = out

        multiply(zeros)
        assert not second.get(copy).any()
        with held(stream):
            multiply(values)
        assert_contract(second.get(copy), a, b)


@pytest.mark.parametrize(
    ("target", "kit"),
    [
        pytest.param(target, kit, marks=target.marks, id=f"{target}-{kit.name}")
        for target in (NUMPY, CUBLAS, HOPPER, STREAMED)
        for kit in (NUMPY_KIT, CUPY, TORCH_CUDA)
        if target.on_gpu or not kit.on_gpu
    ],
)
@under("auto", "native")
def test_several_threads_and_streams_at_once(target, kit, algo):
    kinds = ("normal", "hidden_failures", "special", "lognormal4")
    operands = [data.operands(kind, 150, 140, 130) for kind in kinds]
    kit.put(operands[0][0])  # any skip happens here, outside the threads
    start = threading.Barrier(THREADS, timeout=120)

    def work(pair):
        start.wait()
        with kit.side_stream():
            a, b = map(kit.put, pair)
            results = [target.call(ape.matmul, a, b, algo=algo) for _ in range(10)]
            return [kit.get(result) for result in results]

    with target.forced(), ThreadPoolExecutor(THREADS) as pool:
        for (a, b), (first, *others) in zip(operands, pool.map(work, operands), strict=True):
            assert_contract(first, a, b, algo=algo)
            for other in others:
                assert_same_bits(other, first)
