"""Memory that queued kernels will use is neither freed nor read too soon, whoever owns it."""

import gc
import threading
import time
import weakref

import numpy as np
import pytest

import ape
from ape.cuda.runtime import background
from tests.support import data
from tests.support.contract import assert_contract, assert_same_bits
from tests.support.errors import refused
from tests.support.functions import READERS, WRITERS
from tests.support.kits import CUPY, TORCH_CUDA, Foreign, held, using
from tests.support.targets import CUBLAS, on_gpu_kernels

pytestmark = pytest.mark.gpu

X, Y = data.operands("normal", 8, 8, 8)


def delay(stream):
    """Keep a stream busy for a tenth of a second."""
    torch = TORCH_CUDA.torch
    with torch.cuda.stream(torch.cuda.ExternalStream(stream)):
        torch.cuda._sleep(200_000_000)


def is_freed_soon(reference):
    deadline = time.monotonic() + 30
    while reference() is not None and time.monotonic() < deadline:
        time.sleep(0.001)
    return reference() is None


@pytest.mark.parametrize("call", READERS.values(), ids=READERS)
def test_a_foreign_operand_lives_until_its_stream_has_passed_and_no_longer(call):
    def exported(tensor):
        export = Foreign(tensor)
        references.append(weakref.ref(export))
        return export

    references, y = [], TORCH_CUDA.put(Y)
    with CUPY.side_stream() as stream:
        x = CUPY.put(X)
        expected = CUPY.get(call(x, y, Foreign))
        with held(stream):
            result = call(x, y, exported)
            gc.collect()
            assert references[0]() is not None
        assert_same_bits(CUPY.get(result), expected)
    assert is_freed_soon(references[0])


@on_gpu_kernels
@using(CUPY, TORCH_CUDA)
def test_a_prepared_operand_dropped_while_a_second_stream_needs_it(target, kit):
    a, b = data.operands("normal", 300, 260, 200)
    left, right, zeros = kit.put(a), kit.put(b), kit.put(np.zeros_like(b))
    first, second = kit.new_stream(), kit.new_stream()
    with first():
        prepared = target.call(ape.prepare, right)
    with second() as stream:
        target.call(ape.matmul, left, prepared)
        delay(stream)
        result = target.call(ape.matmul, left, prepared)
    with first():
        del prepared
        successors = [target.call(ape.prepare, zeros) for _ in range(3)]  # which would take its memory
    with second():
        assert_contract(kit.get(result), a, b)
        assert not kit.get(target.call(ape.matmul, left, successors[0])).any()


@using(CUPY, TORCH_CUDA)
def test_a_second_stream_waits_for_a_prepared_operand(kit):
    a, b = data.operands("normal", 300, 260, 200)
    left, right, zeros = kit.put(a), kit.put(b), kit.put(np.zeros_like(b))
    first, second = kit.new_stream(), kit.new_stream()
    for values in (zeros, right):  # the first round loads the kernels, which waits for the device
        with first() as stream:
            delay(stream)
            prepared = ape.prepare(values, algo="fp32f")
        with second():
            result = kit.get(ape.matmul(left, prepared))
    assert_contract(result, a, b)


@using(CUPY, TORCH_CUDA)
def test_keeping_an_operand_alive_spoils_no_capture(kit):
    x, prepared = kit.put(X), ape.prepare(kit.put(Y))
    with kit.side_stream() as stream:
        ape.matmul(x, prepared)
        delay(stream)
        ape.matmul(x, prepared)
        ape.matmul(x, prepared)

        def captured():
            time.sleep(0.3)  # in which the other thread waits, and lets go
            return ape.matmul(x, prepared)

        result, replay = kit.capture(captured)
        replay()
        assert_contract(kit.get(result), X, Y)


@using(TORCH_CUDA)  # whose captures, unlike CuPy's, forbid every thread to free memory
def test_freeing_a_foreign_operand_spoils_no_capture(kit):
    """No pool keeps this operand's memory, so the thread that lets it go gives it back to the driver."""
    cuda, x = CUBLAS.xp.cuda, kit.put(X)
    with cuda.using_allocator(lambda n_bytes: cuda.MemoryPointer(cuda.Memory(n_bytes), 0)):
        export = Foreign(CUPY.put(Y))
    reference, has_begun = weakref.ref(export), threading.Event()
    with kit.side_stream():
        ape.matmul(x, x)
        background.start(has_begun.wait, 30, threads=1)  # which holds that thread up
        ape.matmul(x, export)
        del export

        def captured():
            was_kept = reference() is not None
            has_begun.set()
            background.start(int, threads=1)()
            assert was_kept and reference() is None
            return ape.matmul(x, x)

        result, replay = kit.capture(captured)
        replay()
        assert_contract(kit.get(result), X, X)


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
@pytest.mark.parametrize("export", [Foreign, lambda x: x], ids=["dlpack", "tensor"])
def test_an_out_of_another_framework_is_read_at_once_on_its_own_stream(write, export):
    x, expected = CUPY.put(X), CUPY.put(np.zeros_like(X))
    write(x, expected, lambda y: y)
    with CUPY.side_stream() as stream, TORCH_CUDA.side_stream():
        for _ in range(2):
            out = TORCH_CUDA.put(np.zeros_like(X))
            delay(stream)
            write(x, out, export)
            result = TORCH_CUDA.get(out)
    assert_same_bits(result, CUPY.get(expected))


@pytest.mark.parametrize("flag", ["conj", "_neg_view"])
def test_the_flag_of_another_frameworks_out_is_applied_after_the_product(flag):
    z, torch = np.rint(9 * X) + 1j * np.rint(9 * Y), TORCH_CUDA.torch
    with CUPY.side_stream() as stream, TORCH_CUDA.side_stream():
        for _ in range(2):
            x, out = CUPY.put(z), getattr(torch, flag)(TORCH_CUDA.put(np.zeros_like(z)))
            delay(stream)
            result = TORCH_CUDA.get(ape.matmul(x, x, out=out).resolve_conj())
    np.testing.assert_array_equal(result, z @ z)


def test_pytorchs_own_graph_takes_its_workspace_from_pytorch():
    x, out, cuda = TORCH_CUDA.put(data.normal(512, 512)), TORCH_CUDA.put(data.normal(512, 512)), TORCH_CUDA.torch.cuda
    workspace = ape.explain(x, x, algo="fp32f").workspace
    cuda.reset_peak_memory_stats()
    TORCH_CUDA.capture(lambda: ape.matmul(x, x, algo="fp32f", out=out))
    assert cuda.max_memory_allocated() - cuda.memory_allocated() >= workspace


def test_a_conjugate_view_is_captured_only_where_its_copy_stays_with_the_graph():
    z, stream = np.rint(9 * X) + 1j * np.rint(9 * Y), TORCH_CUDA.torch.cuda.Stream()
    with TORCH_CUDA.torch.cuda.stream(stream), CUBLAS.xp.cuda.Stream.from_external(stream):
        x = TORCH_CUDA.put(z)
        ape.matmul(x.conj(), x)
        with refused(ValueError, "lazily conjugated.*torch.cuda.graph"):
            CUPY.capture(lambda: ape.matmul(x.conj(), x))
        result, replay = TORCH_CUDA.capture(lambda: ape.matmul(x.conj(), x))
        replay()
        np.testing.assert_array_equal(TORCH_CUDA.get(result), z.conj() @ z)
