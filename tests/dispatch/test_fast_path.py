"""A repeated call takes the short path, and nothing that the general path would notice slips through it."""

import weakref
from functools import partial

import numpy as np
import pytest

import ape
from ape.arrays import view_of
from ape.dispatch.cache import CACHE
from ape.dispatch.execute import PlannedCall
from tests.support import data
from tests.support.contract import assert_contract, assert_same_bits
from tests.support.errors import refused
from tests.support.functions import READERS, WRITERS
from tests.support.kits import CUPY, TORCH_CPU, TORCH_CUDA, using
from tests.support.process import run_python

X, Y = data.operands("normal", 8, 8, 8)
CALLS = {name: call for name, call in {**READERS, **WRITERS}.items() if name not in ("prepare", "apeGemmFP32")}

on_both = using(CUPY, TORCH_CUDA)


@pytest.fixture
def general_calls(monkeypatch):
    calls, create = [], PlannedCall.__init__
    monkeypatch.setattr(PlannedCall, "__init__", lambda *arguments: calls.append(1) or create(*arguments))
    CACHE.forget()
    return calls


def twice(function):
    function()
    return function()


@on_both
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_a_repeat_on_other_arrays_skips_the_general_path_and_gives_its_bits(kit, call, general_calls):
    def result(x, y):
        return kit.get(call(kit.put(x), kit.put(y), lambda z: z))

    expected = result(X, Y)
    assert (result(Y, X) != expected).any()
    assert_same_bits(result(X, Y), expected)
    assert len(general_calls) == 1


@on_both
def test_every_option_and_geometry_is_part_of_the_key(kit):
    x, y, c = map(kit.put, (X, Y, X))
    for _ in range(2):
        assert_contract(kit.get(ape.gemm_fp32(x, y)), X, Y)
        assert_contract(kit.get(ape.gemm_fp32(x.T, y)), X.T, Y)
        assert_contract(kit.get(ape.gemm_fp32(x[:5], y)), X[:5], Y)
        assert_contract(kit.get(ape.gemm_fp32(x, y, trans_b=True)), X, Y.T)
        for alpha, beta in [(1, 1), (0.5, 1), (np.array(0.25), 2), (1, 0), (0, 3)]:
            assert_contract(kit.get(ape.gemm_fp32(x, y, c, alpha=alpha, beta=beta)), X, Y, X, alpha=alpha, beta=beta)
        with refused(TypeError, "`trans_b`"):
            ape.gemm_fp32(x, y, trans_b=1.0)
    twice(lambda: ape.matmul(x, y, algo="fp32f"))
    ape.set_workspace_limit(100)
    with refused(MemoryError, "set_workspace_limit"):
        ape.matmul(x, y, algo="fp32f")


@on_both
@pytest.mark.parametrize("algo", ["auto", "fp32f", "native"])
def test_an_out_that_overlaps_only_in_a_later_call(kit, algo):
    a, b = data.operands("normal", 700, 700, 700)
    x, y, out = map(kit.put, (a, b, a))
    twice(lambda: ape.matmul(x, y, algo=algo, out=out))
    assert_contract(kit.get(ape.matmul(x, y, algo=algo, out=x)), a, b, algo=algo)


@using(TORCH_CPU, TORCH_CUDA)
@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_a_matcher_takes_only_tensors_like_its_own(kit):
    torch, x = kit.torch, kit.put(X)
    view, other = view_of(x, "a"), kit.put(data.normal(2, 8, 8)).clone()[1]
    match = view.framework.matcher(view)
    assert (match(x), match(other)) == (x.data_ptr(), other.data_ptr())
    zeros = torch._efficientzerotensor((2, 8, 8), device=x.device)[1]
    odd = [x.T, x[:7], x.view(torch.int32), x.to("meta"), x.to_sparse(), torch._neg_view(x), zeros, X, None]
    assert not any(map(match, [*odd, torch.nn.Parameter(x, False), x.clone().requires_grad_()]))
    make_fx, seen = pytest.importorskip("torch.fx.experimental.proxy_tensor").make_fx, []
    tracers = [make_fx, partial(make_fx, pre_dispatch=True)]
    if hasattr(torch.jit, "trace"):
        tracers.append(lambda f: partial(torch.jit.trace, f, check_trace=False))
    for tracer in tracers:
        tracer(lambda y: seen.append(match(y)) or y + 1)(x)
    with torch.autograd.forward_ad.dual_level():
        seen.append(match(torch.autograd.forward_ad.make_dual(x, x)))
    assert seen == [0] * (len(tracers) + 1)
    other.untyped_storage().resize_(2 * 8 * 8 * 4 - 4)
    assert not match(other)
    with torch.no_grad():
        weight = torch.nn.Parameter(x)
        match = view.framework.matcher(view_of(weight, "a"))
        assert match(weight)
    assert not match(weight)


@on_both
def test_a_shortcut_keeps_no_array_alive(kit):
    x, out = kit.put(X), kit.put(Y)
    twice(partial(ape.matmul, x, x, out=out))
    references = weakref.ref(x), weakref.ref(out)
    del x, out
    assert [reference() is None for reference in references] == [True, True]


@using(TORCH_CUDA)
def test_a_tensor_that_turns_odd_after_the_first_call(kit):
    torch, x, y = kit.torch, kit.put(X), kit.put(Y)
    twice(lambda: ape.matmul(x, y))
    assert_contract(kit.get(ape.matmul(x, torch._neg_view(y))), X, -Y)
    assert not ape.matmul(x, torch._efficientzerotensor((2, 8, 8), device="cuda")[1]).any()
    for odd in (y.clone().requires_grad_(), y.to_sparse()):
        with refused(TypeError, "`b`"):
            ape.matmul(x, odd)
    with refused(ValueError, "`b` is on the host"):
        ape.matmul(x, y.cpu())
    with torch.autograd.forward_ad.dual_level(), refused(TypeError, "`b` requires a gradient"):
        ape.matmul(x, torch.autograd.forward_ad.make_dual(y, x))
    with refused(TypeError, "`b`"):
        torch.vmap(lambda z: ape.matmul(x, z))(torch.stack([y, y]))
    with refused(TypeError, "traced"):
        torch.fx.experimental.proxy_tensor.make_fx(lambda z: ape.matmul(x, z))(y)
    for kept in (8 * 8 * 4 - 4, 0):
        y.untyped_storage().resize_(kept)
        with refused(ValueError, "`b` reaches 256 bytes"):
            ape.matmul(x, y)


@using(TORCH_CUDA)
def test_autograd_notices_every_write(kit):
    x, out = kit.put(X), kit.put(Y)
    versions = [ape.matmul(x, x, out=out)._version for _ in range(3)]
    assert versions == sorted(set(versions))


@on_both
@pytest.mark.parametrize("options", [{"algo": "fp32t"}, {"engine": "hopper"}, {"batch_invariant": True}], ids=str)
@pytest.mark.parametrize("n", [8, 300, 700])
@pytest.mark.hopper
def test_naming_anything_gives_a_capture_the_bits_of_a_plain_call(kit, options, n):
    with kit.side_stream():
        x = kit.put(data.normal(n, n))
        plain = twice(lambda: ape.matmul(x, x, **options))
        captured, replay = kit.capture(lambda: ape.matmul(x, x, **options))
        replay()
        assert_same_bits(kit.get(captured), kit.get(plain))


@on_both
def test_a_capture_may_be_the_first_call_of_cublas(kit):
    code = f"""
        import ape
        from tests.support import contract, data, kits

        kit = kits.{"CUPY" if kit is CUPY else "TORCH_CUDA"}
        with kit.side_stream():
            for shape in [(64, 64, 64), (1, 300, 300), (1, 1, 500)]:
                a, b = data.operands("normal", *shape)
                x, y = kit.put(a), kit.put(b)
                ape.matmul(x, y)
                result, replay = kit.capture(lambda: ape.matmul(x, y))
                replay()
                contract.assert_contract(kit.get(result), a, b)
        print("replayed")
    """
    assert run_python(code) == "replayed\n"
