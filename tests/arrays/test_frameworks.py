import sys
from types import SimpleNamespace

import numpy as np
import pytest

import ape
from tests.support import data
from tests.support.contract import assert_contract, assert_same_bits
from tests.support.errors import refused
from tests.support.kits import CUPY, NUMPY_KIT, TORCH_CPU, TORCH_CUDA, Foreign, using
from tests.support.targets import under

(A, B), C = data.operands("normal", 37, 45, 29), data.normal(37, 45)

using_every_kit = using(NUMPY_KIT, TORCH_CPU, CUPY, TORCH_CUDA)
using_torch = using(TORCH_CPU, TORCH_CUDA)


@using_every_kit
@under("auto", "fp32f", "native")
def test_the_result_is_of_the_operands_kind(kit, algo):
    result = ape.gemm_fp32(kit.put(A), kit.put(B.T).T, kit.put(C), algo=algo)
    assert kit.owns(result)
    assert_contract(kit.get(result), A, B, C, algo=algo)


@using_every_kit
def test_out_is_returned_and_only_it_is_written(kit):
    whole = kit.put(np.zeros((37, 90), np.float32))
    out = whole[:, 1::2]
    assert ape.matmul(kit.put(A), kit.put(B), algo="fp32b", out=out) is out
    assert_contract(kit.get(whole)[:, 1::2], A, B)
    assert not kit.get(whole)[:, ::2].any()


@using_every_kit
def test_empty_operands(kit):
    assert_same_bits(kit.get(ape.gemm_fp32(kit.put(A[:, :0]), kit.put(B[:0]), kit.put(C), algo="fp32f")), C)
    assert tuple(ape.matmul(kit.put(A[:0]), kit.put(B)).shape) == (0, 45)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        pytest.param(*pair, marks=[pytest.mark.gpu] * pair[0].on_gpu, id=pair[0].name)
        for pair in [(NUMPY_KIT, TORCH_CPU), (TORCH_CPU, NUMPY_KIT), (CUPY, TORCH_CUDA), (TORCH_CUDA, CUPY)]
    ],
)
def test_with_mixed_frameworks_the_first_operand_decides(first, second):
    result = ape.gemm_fp32(first.put(A), second.put(B), second.put(C), algo="fp32f")
    assert first.owns(result)
    assert_contract(first.get(result), A, B, C)


@using_every_kit
def test_any_dlpack_array_is_read(kit):
    result = ape.matmul(Foreign(kit.put(A)), Foreign(kit.put(B.T).T), algo="fp32f")
    plain = CUPY if kit.on_gpu else NUMPY_KIT
    assert plain.owns(result)
    assert_contract(plain.get(result), A, B)


@using_every_kit
def test_a_dlpack_out_is_written_and_returned(kit):
    memory = kit.put(C)
    out = Foreign(memory)
    returned = ape.matmul(kit.put(A), kit.put(B), algo="fp32f", out=out)
    assert_contract(kit.get(memory), A, B)
    assert returned is out


def test_a_dlpack_array_on_another_kind_of_device():
    with refused(ValueError, "`b` is on DLPack device type 10"):
        ape.matmul(A, SimpleNamespace(__dlpack_device__=lambda: (10, 0)))


def test_a_foreign_gpu_array_needs_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with refused(RuntimeError, "`a`.*CuPy.*cu13"):
        ape.matmul(SimpleNamespace(__dlpack_device__=lambda: (2, 0)), B)


@under("fp32f", "native")
def test_numpy_arrays_that_are_read_only_swapped_or_unaligned(algo):
    swapped = A.astype(A.dtype.newbyteorder())
    unaligned = np.frombuffer(b"\0" + B.tobytes(), np.float32, offset=1).reshape(B.shape)
    assert_contract(ape.matmul(swapped, unaligned, algo=algo), A, B, algo=algo)


@using_torch
def test_a_tensor_that_requires_a_gradient(kit):
    a, b = kit.put(A), kit.put(B).requires_grad_()
    with refused(TypeError, r"`b`.*ape\.torch"):
        ape.matmul(a, b)
    with kit.torch.no_grad():
        assert_contract(kit.get(ape.matmul(a, b)), A, B)


@using_torch
def test_the_negative_bit_is_honoured(kit):
    def lazily_negated(x):
        tensor = kit.put((-1j * x).astype(np.complex64)).conj().imag
        assert tensor.is_neg()
        return tensor

    c = lazily_negated(C)
    ape.gemm_fp32(lazily_negated(A), kit.put(B).conj(), c, algo="fp32f", out=c)
    assert_contract(kit.get(c), A, B, C)


@using_torch
def test_autograd_notices_an_overwritten_tensor(kit):
    saved = kit.put(C)
    loss = (kit.put(C).requires_grad_() * saved).sum()
    ape.matmul(kit.put(A), kit.put(B), out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@using_torch
def test_inference_mode(kit):
    with kit.torch.inference_mode():
        assert_contract(kit.get(ape.matmul(kit.put(A), kit.put(B), out=kit.put(C))), A, B)


@using(TORCH_CPU)
def test_tensors_that_cannot_be_read(kit):
    a, b = kit.put(A), kit.put(B)
    for wrong, error in [(b.to("meta"), ValueError), (b.to_sparse(), TypeError), (b.bool(), TypeError)]:
        with refused(error, "`b`"):
            ape.matmul(a, wrong)
