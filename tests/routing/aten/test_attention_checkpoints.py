"""A checkpoint's second run of attention goes the way of its first, whatever has changed between them."""

import contextlib
import gc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import import_module

import pytest

import ape
from tests.support.process import run_python
from tests.support.pytorch import ape_torch, enabled, leaves, outcomes, torch
from tests.torch.test_attention_function import THEIRS

checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint
FlopCounterMode = pytest.importorskip("torch.utils.flop_counter").FlopCounterMode

checkpoints = import_module("ape.routing.aten.checkpoints")

SHAPES = (2, 4, 20, 16), (2, 4, 32, 16), (2, 4, 32, 16)
either_kind = pytest.mark.parametrize("reentrant", [False, True])


@pytest.fixture(autouse=True, params=["as in a new process", "after other calls"])
def _memory(request):
    if request.param == "as in a new process":
        checkpoints.CLAIMS.clear()
        gc.collect()
        ape.disable()


@contextlib.contextmanager
def disabled():
    gc.collect()
    ape.disable()
    yield


@contextlib.contextmanager
def under_a_low_limit():
    ape.set_workspace_limit(1 << 20)
    yield


CHANGES = {
    "nothing": contextlib.nullcontext,
    "disable": disabled,
    "limit": under_a_low_limit,
    "backend": partial(torch.nn.attention.sdpa_kernel, torch.nn.attention.SDPBackend.MATH),
    "mode": partial(FlopCounterMode, display=False),
}


def checkpointed(inputs, reentrant, p=0.5):
    """Two calls, so that the second depends on what the first took from the generator."""
    torch.manual_seed(1)
    return checkpoint(lambda *x: THEIRS(*x, dropout_p=p) + THEIRS(*x, dropout_p=p), *inputs, use_reentrant=reentrant)


def assert_one_pattern(result, v):
    """The result is linear in v, so this holds only if the gradient has the result's own pattern."""
    weights = torch.randn_like(result)
    v.grad = None
    result.backward(weights)
    expected = (weights * result).sum((-2, -1))
    torch.testing.assert_close((v * v.grad).sum((-2, -1)), expected, rtol=0, atol=2e-5 * expected.abs().max().item())


@either_kind
@pytest.mark.parametrize("p", [0, 0.5])
@pytest.mark.parametrize("change", CHANGES)
def test_a_call_that_was_taken(device, reentrant, change, p):
    inputs = leaves(device, *SHAPES)
    ape.enable("fp32f")
    result = checkpointed(inputs, reentrant, p)
    assert outcomes() == {"attention": None}
    with CHANGES[change]():
        assert_one_pattern(result, inputs[2])


@pytest.mark.gpu
@pytest.mark.hopper
@either_kind
@pytest.mark.parametrize("change", [*CHANGES, "flag"])
def test_a_call_that_auto_took(reentrant, change, flags):
    inputs = leaves("cuda", *[(2, 8, 1024, 64)] * 3)
    ape.enable()
    result = checkpointed(inputs, reentrant)
    assert outcomes() == {"attention": None}
    flags("tf32" if change == "flag" else "ieee")
    with CHANGES.get(change, contextlib.nullcontext)():
        ape.set_workspace_limit(1 << 20 if change == "limit" else None)
        assert_one_pattern(result, inputs[2])


@either_kind
@pytest.mark.parametrize("p", [0, 0.5])
def test_a_call_from_before_enable(device, reentrant, p):
    inputs = leaves(device, (2, 4, 21, 16), *SHAPES[1:])
    result = checkpointed(inputs, reentrant, p)
    with enabled("fp32f"):
        assert_one_pattern(result, inputs[2])


@either_kind
@pytest.mark.parametrize("order", [1, -1])
def test_two_calls_from_one_seed_that_went_different_ways(device, reentrant, order):
    inputs, results = leaves(device, *SHAPES), []
    for context in (enabled("fp32f"), contextlib.nullcontext())[::order]:
        with context:
            results.append(checkpointed(inputs, reentrant))
    assert not torch.equal(*results)
    for result in results:
        assert_one_pattern(result, inputs[2])


def biased(*inputs, p, is_learned=False):
    """A call that ape leaves, if it has dropout or the bias is learned."""
    bias = torch.linspace(0, 3, 4 * 20 * 32, device=inputs[0].device, requires_grad=is_learned).view(4, 20, 32)
    return THEIRS(*inputs, bias, p)


def in_a_block(*inputs, p):
    with ape_torch.precision("fp32f"):
        return THEIRS(*inputs, None, p)


@either_kind
@pytest.mark.parametrize("inner", [None, False, True], ids=["flat", "hooks inside", "reentrant inside"])
@pytest.mark.parametrize("p", [0, 0.5])
@pytest.mark.parametrize(
    "other", [biased, partial(biased, is_learned=True), in_a_block], ids=["bias", "learned", "block"]
)
@pytest.mark.parametrize("order", [1, -1])
def test_calls_of_one_shape_that_go_different_ways(device, reentrant, inner, p, other, order):
    def layers(*inputs):
        calls = [partial(other, p=p), partial(THEIRS, dropout_p=p)][::order] * 5
        return sum(f(*inputs) if inner is None else checkpoint(f, *inputs, use_reentrant=inner) for f in calls)

    inputs = leaves(device, *SHAPES)
    with contextlib.nullcontext() if other is in_a_block else enabled("fp32f"):
        before = gradients_taken()
        assert_one_pattern(checkpoint(layers, *inputs, use_reentrant=reentrant), inputs[2])
    assert gradients_taken() - before >= 5


@either_kind
@pytest.mark.parametrize("inner", [False, True])
@pytest.mark.parametrize("is_threaded", [False, True])
def test_earlier_steps_from_the_same_seed_have_no_say(device, reentrant, inner, is_threaded):
    """On a GPU the backward pass has a thread of its own, whose nodes have numbers of their own."""

    def layers(*inputs):
        return sum(checkpoint(partial(THEIRS, dropout_p=0.5), *inputs, use_reentrant=inner) for _ in range(3))

    inputs = leaves(device, *SHAPES)
    with ThreadPoolExecutor(1) as pool:
        for algo in ["fp32f", "auto"] * 3:
            ape.enable(algo)
            torch.manual_seed(1)
            check = partial(assert_one_pattern, checkpoint(layers, *inputs, use_reentrant=reentrant), inputs[2])
            pool.submit(check).result() if is_threaded else check()


def gradients_taken():
    return sum(row.calls for row in ape.report().rows if row[:2] == ("attention gradients", None))


def test_two_calls_from_one_state_in_one_checkpoint(device):
    def layers(*inputs):
        with torch.random.fork_rng():
            first = THEIRS(*inputs, None, 0.5)
        return first + biased(*inputs, p=0.5)

    inputs = leaves(device, *SHAPES)
    with enabled("fp32f"):
        assert_one_pattern(checkpoint(layers, *inputs, use_reentrant=True), inputs[2])


@either_kind
def test_a_call_in_a_block(device, reentrant):
    inputs = leaves(device, *SHAPES)
    with ape_torch.precision("fp32f"):
        result = checkpointed(inputs, reentrant)
    with disabled():
        assert_one_pattern(result, inputs[2])


def test_a_checkpoint_that_does_not_restore_the_generator_still_runs(device):
    inputs = leaves(device, *SHAPES)
    with enabled("fp32f"):
        dropping = partial(THEIRS, dropout_p=0.5)
        checkpoint(dropping, *inputs, use_reentrant=False, preserve_rng_state=False).sum().backward()
    assert outcomes() == {"attention": None, "attention gradients": None}


def test_after_disable_a_new_call_is_pytorchs(device):
    inputs = leaves(device, *SHAPES)
    before = checkpointed(inputs, True)
    with enabled("fp32f"):
        assert not torch.equal(checkpointed(inputs, True), before)
    assert torch.equal(checkpointed(inputs, True), before)


def test_the_kernels_go_with_the_last_graph_that_needs_them():
    code = """
        import torch, ape

        def table():
            return torch._C._dispatch_dump_table("aten::scaled_dot_product_attention")

        before, x = table(), torch.ones(1, 1, 8, 8, requires_grad=True)
        ape.enable("fp32f")
        result = torch.nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=0.5)
        ape.disable()
        print(table() == before)
        del result
        ape.disable()
        print(table() == before)
    """
    assert run_python(code).split() == ["False", "True"]


def test_a_mode_counts_attention_with_dropout(device):
    inputs = leaves(device, *SHAPES)

    def flops():
        with FlopCounterMode(display=False) as counter:
            THEIRS(*inputs, dropout_p=0.5).sum().backward()
        return counter.get_total_flops()

    expected = flops()
    with enabled("fp32f"):
        assert flops() == expected > 0
