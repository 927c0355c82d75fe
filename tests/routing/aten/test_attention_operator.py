"""PyTorch's fused operator and its backward, where compiled code and ring attention arrive.

A CPU has no such operator, so there ape's kernels for it are called directly.
"""

import math
from functools import partial
from importlib import import_module

import pytest

import ape
from ape.routing import verdict
from tests.support.pytorch import agree, doubles, enabled, leaves, outcomes, torch
from tests.torch.test_attention_function import THEIRS, written_out

fused_attention = import_module("ape.routing.aten.fused_attention")

WANTED = [True, True, True, False]
TAKEN = {"attention": None, "attention gradients": None}


def operators(device):
    if device == "cuda":
        return [getattr(torch.ops.aten, name) for name in fused_attention.KERNELS]
    return kernels(device)


def kernels(device):
    return [make(lambda *_: "left", None, device == "cuda") for make in fused_attention.KERNELS.values()]


def operands(device, key_heads=4):
    """q, k, v and the output's gradient."""
    sides = (20, 4), (64, key_heads), (64, key_heads), (20, 4)
    return [torch.randn(2, *side, 32, device=device).transpose(1, 2) for side in sides]


def in_fp64(q, k, v, grad, mask=None, **options):
    inputs = doubles([q, k, v])
    out = written_out(*inputs, attn_mask=None if mask is None else mask.double(), **options)
    return [out, *torch.autograd.grad(out, inputs, grad.double())]


@pytest.mark.parametrize("low", [-30, -1e9, torch.finfo(torch.float32).min, -math.inf])
def test_both_passes_and_the_sums_between_them(device, low):
    (q, k, v, grad), (forward, backward) = operands(device), operators(device)
    mask = q.new_zeros(2, 1, 20, 64).expand(2, 4, 20, 64)
    mask[:, 0, 3], q[:, :, 3] = low, 0  # whose scores that mask would round away
    with enabled("fp32f"):
        out, log_sums, *seeds = forward(q, k, v, mask, True)
        gradients = backward(grad, q, k, v, mask, out, log_sums, *seeds, 0.0, WANTED)
    assert outcomes() == TAKEN
    expected = (q @ k.mT / math.sqrt(32) + mask).logsumexp(-1).nan_to_num(neginf=0)
    torch.testing.assert_close(log_sums, torch.nn.functional.pad(expected, (0, 12), value=math.inf))
    if device == "cuda" and low != torch.finfo(torch.float32).min:  # which overflows in PyTorch's kernel
        torch.testing.assert_close(log_sums, forward(q, k, v, mask, True)[1])
    agree([out, *gradients[:3]], in_fp64(q, k, v, grad, mask))


@pytest.mark.parametrize("algo", ["fp32f", "fp32b"])
@pytest.mark.parametrize("feature", ["plain", "sink", "hard", "masked"])
def test_backward_on_each_half_of_the_keys(device, algo, feature):
    (q, k, v, grad), (forward, backward), mask = operands(device), operators(device), None
    if feature == "sink":
        q[..., 0], k[..., 0], k[..., 0, 0] = 4, 0, 8
    elif feature == "hard":
        v[..., 0] *= 1e-12
    elif feature == "masked":
        mask = q.new_zeros(2, 1, 20, 64).expand(2, 4, 20, 64)
        mask[:, 0, 3], mask[:, 0, 4, :32] = -math.inf, -math.inf
    with enabled(algo):
        out, log_sums, *seeds = forward(q, k, v, mask, True)
        halves = zip(k.chunk(2, 2), v.chunk(2, 2), [None] * 2 if mask is None else mask.chunk(2, 3), strict=True)
        dq, dk, dv, _ = zip(*(backward(grad, q, *x, out, log_sums, *seeds, 0.0, WANTED) for x in halves), strict=True)
    assert outcomes()["attention gradients"] is None
    agree([out, sum(dq), torch.cat(dk, 2), torch.cat(dv, 2)], in_fp64(q, k, v, grad, mask))


@pytest.mark.gpu
@pytest.mark.hopper
@pytest.mark.parametrize(("sharpness", "sink"), [(1, 0), (25, 0), (1, 8), (1, 12), (1, 20)])
@pytest.mark.parametrize("width", [64, 128])
def test_the_rule_holds_with_only_the_sums_between_the_passes(width, sharpness, sink):
    q, k, v, grad = torch.randn(4, 2, 4, 320, width, device="cuda", generator=torch.Generator("cuda").manual_seed(0))
    q *= sharpness
    if sink:
        q[..., 0], k[..., 0], k[..., 0, 0] = 4, 0, sink * math.sqrt(width) / 4
    expected, (forward, backward) = in_fp64(q, k, v, grad, is_causal=True), operators("cuda")

    def errors():
        out, *saved = forward(q, k, v, None, True, 0.0, True)
        results = out, *backward(grad, q, k, v, None, out, *saved, 0.0, WANTED, True)[:3]
        return torch.stack(
            [(x - y).norm(dim=(2, 3)) / y.norm(dim=(2, 3)) for x, y in zip(results, expected, strict=True)]
        )

    allowed = (2 * errors()).clamp(min=1e-6)
    with enabled("fp32f"):
        assert (errors() <= allowed).all()
    assert outcomes() == TAKEN


@pytest.mark.gpu
@pytest.mark.parametrize("is_ours", [(True, False), (False, True)], ids=["forward", "backward"])
def test_one_pass_may_be_pytorchs(is_ours):
    (q, k, v, grad), (forward, backward) = operands("cuda"), operators("cuda")
    mask = q.new_zeros(2, 1, 20, 64).expand(2, 4, 20, 64)
    mask[:, 0, 3] = -math.inf
    ape.enable("fp32f" if is_ours[0] else "auto")
    out, log_sums, *seeds = forward(q, k, v, mask, True)
    ape.enable("fp32f" if is_ours[1] else "auto")
    gradients = backward(grad, q, k, v, mask, out, log_sums, *seeds, 0.0, WANTED)
    assert tuple(outcomes()[name] is None for name in TAKEN) == is_ours
    agree([out, *gradients[:3]], in_fp64(q, k, v, grad, mask))


@pytest.mark.parametrize("wants_sums", [False, True])
def test_grouped_heads(device, wants_sums):
    """PyTorch sends them to this operator from 2.14 on."""
    (q, k, v, grad), (forward, backward) = operands(device, 2), kernels(device)
    expected = in_fp64(q, k, v, grad, enable_gqa=True)
    with enabled("fp32f"):
        out, log_sums, *seeds = forward(q, k, v, None, wants_sums)
        agree([out], expected[:1])
        if wants_sums:
            agree(backward(grad, q, k, v, None, out, log_sums, *seeds, 0.0, WANTED)[:3], expected[1:])


@pytest.mark.parametrize("wants_mask_gradient", [False, True])
def test_dropout_is_the_same_in_both_passes_even_after_disable(device, wants_mask_gradient):
    (q, k, _, grad), (forward, backward) = operands(device), operators(device)
    k, mask = k[:, :, :32], torch.randn(20, 32, device=device).expand(2, 4, 20, 32)
    v = torch.eye(32, device=device).expand(2, 4, 32, 32)
    with enabled("fp32f"):
        out, log_sums, *seeds = forward(q, k, v, mask, True, 0.25)
    gradients = backward(grad, q, k, v, mask, out, log_sums, *seeds, 0.25, [*WANTED[:3], wants_mask_gradient])
    assert outcomes() == TAKEN
    assert abs((out != 0).float().mean() - 0.75) < 0.03
    inputs = doubles([q, k, v, mask])
    exact = (inputs[0] @ inputs[1].mT / math.sqrt(32) + inputs[3]).softmax(-1) * (out != 0) / 0.75 @ inputs[2]
    count = 3 + wants_mask_gradient
    agree([out, *gradients[:count]], [exact, *torch.autograd.grad(exact, inputs[:count], grad.double())])


def test_pytorchs_dropout_gets_pytorchs_gradients(device):
    (q, k, v, grad), (_, backward) = operands(device), kernels(device)
    with enabled("fp32f"):
        sums, seeds = q.new_zeros(2, 4, 32), (torch.tensor(5), torch.tensor(8))
        assert backward(grad, q, k, v, None, grad, sums, *seeds, 0.25, WANTED) == "left"
    assert outcomes() == {"attention gradients": verdict.LEFT_BEFORE}


@pytest.mark.gpu
@pytest.mark.parametrize("algos", [("fp32f", "auto"), ("auto", "fp32f")], ids=str)
def test_equal_calls_in_one_capture_that_go_different_ways(algos):
    (q, k, v, grad), (forward, backward), graph = operands("cuda"), operators("cuda"), torch.cuda.CUDAGraph()

    def step():
        saved = []
        for algo in algos:
            ape.enable(algo)
            saved.append(forward(q, k, v, None, True, 0.5))
        return [(x[0], backward(grad, q, k, v, None, *x, 0.5, WANTED)[2]) for x in saved]

    step()
    with torch.cuda.graph(graph):
        results = step()
    graph.replay()
    for out, dv in results:
        torch.testing.assert_close((grad * out).sum((2, 3)), (v * dv).sum((2, 3)), rtol=0, atol=1e-4)


@pytest.mark.gpu
@pytest.mark.hopper
@pytest.mark.parametrize("p", [0, 0.5])
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_compiled_training(mode, p):
    inputs, results = leaves("cuda", *[(2, 16, 1024, 64)] * 3), []
    torch.compiler.reset()
    function, weights = torch.compile(partial(THEIRS, dropout_p=p), mode=mode), torch.randn_like(inputs[0])
    with enabled("auto"):
        for _ in range(4):  # a warm-up, a capture and two replays
            torch.compiler.cudagraph_mark_step_begin()
            result = function(*inputs)
            (dv,) = torch.autograd.grad(result, inputs[2], weights)
            sums = (weights * result).sum((-2, -1)), (inputs[2] * dv).sum((-2, -1))
            torch.testing.assert_close(*sums, rtol=0, atol=1e-3)
            results.append(result.detach().clone())
            del result, dv, sums
    assert outcomes() == TAKEN
    assert torch.equal(results[2], results[3]) == (p == 0)
