"""PyTorch's own attention under `enable` and `precision`."""

import contextlib
import warnings
from functools import partial

import pytest

import ape
from ape.routing import verdict
from tests.support.pytorch import agree, ape_torch, compiled, derivatives, doubles, enabled, leaves, outcomes, torch
from tests.torch.test_attention_function import THEIRS, first_derivatives, written_out

forward_ad = torch.autograd.forward_ad

TAKEN = {"attention": None, "attention gradients": None}
LARGE = [(2, 16, 1024, 64)] * 3
on_hopper = pytest.mark.parametrize("device", [pytest.param("cuda", marks=[pytest.mark.gpu, pytest.mark.hopper])])


def heads(device, key_heads=4, width=16):
    """As a model makes them: views of (batch, length, heads, width)."""
    return [x.transpose(1, 2) for x in leaves(device, (2, 20, 4, width), *[(2, 32, key_heads, width)] * 2)]


@contextlib.contextmanager
def scoped(algo):
    ape.enable(algo)  # which empties the report
    ape.disable()
    with ape_torch.precision(algo):
        yield


@pytest.mark.parametrize("switch", [enabled, scoped])
@pytest.mark.parametrize("key_heads", [4, 2])
@pytest.mark.parametrize("feature", ["plain", "causal", "boolean", "additive"])
def test_a_routed_result_is_like_pytorchs(device, switch, key_heads, feature):
    inputs, mask = heads(device, key_heads), torch.rand(2, 1, 20, 32, device=device)
    masks = {"boolean": mask < 0.7, "additive": mask}
    options = {"is_causal": feature == "causal", "enable_gqa": key_heads != 4, "scale": 0.2}
    plain = THEIRS(*inputs, masks.get(feature), **options)
    with switch("fp32f"):
        ours = first_derivatives(partial(THEIRS, attn_mask=masks.get(feature), **options), inputs)
    assert outcomes() == TAKEN
    assert (ours[0].stride(), ours[0]._is_view()) == (plain.stride(), plain._is_view())
    masks["additive"] = mask.double()
    agree(ours, first_derivatives(partial(THEIRS, attn_mask=masks.get(feature), **options), doubles(inputs)))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_inference(device, mode):
    inputs = heads(device, 2)
    with enabled("fp32f"), mode():
        results = [THEIRS(*inputs, enable_gqa=True) for _ in range(2)]
    assert [row[:4] for row in ape.report().rows] == [("attention", None, 2, 2 * 4 * 8 * 20 * 32 * 16)]
    agree(results, [THEIRS(*doubles(inputs), enable_gqa=True)] * 2)


def test_dropout_keeps_its_mask_after_disable_and_in_a_checkpoint(device):
    inputs, dropping = heads(device), partial(THEIRS, dropout_p=0.5)
    with enabled("fp32f"):
        expected = first_derivatives(dropping, inputs)
        again = first_derivatives(partial(torch.utils.checkpoint.checkpoint, dropping, use_reentrant=False), inputs)
        torch.manual_seed(1)
        result = dropping(*inputs)
    assert outcomes() == TAKEN
    assert all(map(torch.equal, again, expected))
    assert all(map(torch.equal, torch.autograd.grad(result.square().sum(), inputs), expected[1:]))


@pytest.mark.parametrize("shape", [(4, 20, 32), (20, 32)], ids=["by head", "shared"])
@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_drops_the_same_under_a_learned_mask(device, shape, reentrant):
    q, k, v, bias = leaves(device, (2, 4, 20, 16), *[(2, 4, 32, 16)] * 2, shape)
    with enabled("fp32f"):
        result = torch.utils.checkpoint.checkpoint(
            lambda q, k, v: THEIRS(q, k, v, 2 * bias, 0.5), q, k, v, use_reentrant=reentrant
        )
        result.sum().backward()
    assert bias.grad.any()
    torch.testing.assert_close((v * v.grad).sum(), result.sum(), rtol=0, atol=1e-3)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_drops_the_same_once_a_mode_has_ended(device, reentrant):
    q, k, v = heads(device)
    v.retain_grad()
    with enabled("fp32f"):
        with torch.utils.flop_counter.FlopCounterMode(display=False):
            result = torch.utils.checkpoint.checkpoint(partial(THEIRS, dropout_p=0.5), q, k, v, use_reentrant=reentrant)
        result.sum().backward()
    torch.testing.assert_close((v * v.grad).sum(), result.sum(), rtol=0, atol=1e-3)


def test_what_pytorch_does_not_save_may_be_overwritten(device):
    def function(q, k, v):
        with torch.inference_mode():
            mask = torch.ones(20, 32, dtype=torch.bool, device=device).tril(3)
        k = k[None] * 1  # no fused kernel of PyTorch's takes five axes
        result = THEIRS(q[None], k, v[None], mask)
        k.zero_()
        return result.mul_(2)

    inputs = heads(device)
    with enabled("fp32f"):
        ours = first_derivatives(function, inputs)
    assert outcomes() == TAKEN
    agree(ours, first_derivatives(function, doubles(inputs)))


@pytest.mark.parametrize("function", [THEIRS, ape_torch.scaled_dot_product_attention], ids=["routed", "ours"])
def test_batched_and_dual_gradients(device, function):
    def results(function, q, k, v):
        with forward_ad.dual_level():
            out = function(q, k, v)
            (dual,) = torch.autograd.grad(out, q, forward_ad.make_dual(out.detach(), torch.ones_like(out)))
            tangent = forward_ad.unpack_dual(dual).tangent
        return [tangent, torch.autograd.functional.jacobian(lambda q: function(q, k, v), q, vectorize=True)]

    inputs = leaves(device, *[(1, 1, 2, 3, 4)] * 3)
    with enabled("fp32f"):
        ours = results(function, *inputs)
    agree(ours, results(written_out, *doubles(inputs)))


def test_export_still_decomposes_it(device):
    class Model(torch.nn.Module):
        def forward(self, q):
            return THEIRS(q, q, q)

    with enabled("fp32f"):
        program = torch.export.export(Model(), (torch.ones(2, 8, 8, device=device),)).run_decompositions()
    assert "aten.scaled_dot_product_attention" not in str(program.graph)


def test_a_backend_that_is_switched_off_raises_as_before(device):
    (x,), backends = leaves(device, (2, 2, 2, 8, 8)), torch.nn.attention.SDPBackend
    with enabled("fp32f"):
        THEIRS(x, x, x)
        fused = torch.nn.attention.sdpa_kernel([backends.FLASH_ATTENTION, backends.EFFICIENT_ATTENTION])
        with fused, pytest.raises(RuntimeError), warnings.catch_warnings(action="ignore"):
            THEIRS(x, x, x)


def test_a_wide_head_is_left(device):
    inputs = heads(device, width=136)
    with enabled("fp32f"):
        ours = first_derivatives(THEIRS, inputs)
    assert outcomes()["attention"] == verdict.TOO_WIDE
    agree(ours, first_derivatives(THEIRS, doubles(inputs)))


def test_a_mask_that_needs_a_gradient_is_left(device):
    inputs = [*heads(device), *leaves(device, (20, 32))]
    with enabled("fp32f"):
        ours = first_derivatives(THEIRS, inputs)
    assert outcomes()["attention"] == verdict.MASK_GRADIENT
    agree(ours, first_derivatives(THEIRS, doubles(inputs)))


def test_second_derivatives_are_left_to_pytorchs_products(device):
    inputs = heads(device)
    with enabled("fp32f"):
        ours = derivatives(THEIRS, inputs)
    assert ("attention gradients", verdict.SECOND_DERIVATIVES, 1, 0) in [row[:4] for row in ape.report().rows]
    agree(ours, derivatives(written_out, doubles(inputs)))


@pytest.mark.parametrize(
    "change",
    [
        lambda q, k, v: ((q, k[..., :8], v), {}),
        lambda q, k, v: ((q, k[:, :2], v[:, :2]), {}),
        lambda q, k, v: ((q, k[:, :3], v[:, :3]), {"enable_gqa": True}),
        lambda q, k, v: ((q, k.double(), v), {}),
        lambda q, k, v: ((q[0, 0, 0], k, v), {}),
        lambda q, k, v: ((q, k, v, q.new_ones(7, 7)), {}),
        lambda q, k, v: ((q, k, v, q.new_ones(20, 32).int()), {}),
        lambda q, k, v: ((q[0], k[0], v[0], q.new_ones(20, 32)), {"is_causal": True}),
    ],
)
def test_a_wrong_call_raises_pytorchs_error(device, change):
    arguments, options = change(*heads(device))
    with pytest.raises((RuntimeError, IndexError)) as plain:
        THEIRS(*arguments, **options)
    with enabled("fp32f"), pytest.raises(plain.type) as routed:
        THEIRS(*arguments, **options)
    assert str(routed.value) == str(plain.value)


def test_disable_restores_the_bits_and_the_gradients(device):
    inputs = heads(device, 2)
    before = first_derivatives(partial(THEIRS, enable_gqa=True), inputs)
    with enabled("fp32f"):
        THEIRS(*inputs, enable_gqa=True)
    assert all(map(torch.equal, first_derivatives(partial(THEIRS, enable_gqa=True), inputs), before))


@pytest.mark.parametrize("mask", [None, "fixed", "learned"])
def test_compiled_code(device, mask):
    inputs, bias = heads(device), torch.randn(20, 32, device=device, requires_grad=mask == "learned")
    inputs += [bias] * (mask == "learned")

    def function(q, k, v, learned=None):
        return THEIRS(q, k, v, bias.to(q.dtype) if mask == "fixed" else learned, is_causal=mask is None)

    with enabled("fp32f"):
        ours = first_derivatives(compiled(function), inputs)
    if device == "cuda":
        assert outcomes()["attention gradients"] == (verdict.MASK_GRADIENT if mask == "learned" else None)
    agree(ours, first_derivatives(function, doubles(inputs)))


def test_transforms_and_modes_still_work(device):
    q, k, v = (x.detach() for x in heads(device, 2))
    gradient = torch.func.grad(lambda q, k, v: THEIRS(q, k, v, enable_gqa=True).square().sum())
    with enabled("fp32f"), torch.utils.flop_counter.FlopCounterMode(display=False) as counter:
        THEIRS(q[None, :1], k[None, :1], v[None, :1], enable_gqa=True)
    with enabled("fp32f"):
        agree([gradient(q, k, v)], [gradient(q.double(), k.double(), v.double())])
    assert counter.get_total_flops() == 4 * 4 * 20 * 32 * 16


@on_hopper
def test_inductor(device):
    inputs = leaves(device, *LARGE)
    torch.compiler.reset()
    with enabled("auto"):
        ours = first_derivatives(torch.compile(partial(THEIRS, is_causal=True)), inputs)
    assert outcomes() == TAKEN
    agree(ours, first_derivatives(partial(THEIRS, is_causal=True), doubles(inputs)))


@on_hopper
def test_auto_takes_the_decoding_of_a_batch_with_grouped_heads(device):
    q, k, v = (x.detach() for x in leaves(device, (24, 28, 1, 64), *[(24, 4, 100, 64)] * 2))
    with enabled("auto"):
        results = [THEIRS(q, k, v, enable_gqa=True) for _ in range(2)]
    assert outcomes() == {"attention": None}
    agree(results, [THEIRS(*doubles([q, k, v]), enable_gqa=True)] * 2)


@on_hopper
def test_auto_takes_what_pays_and_was_asked_for_in_fp32(device, flags):
    def outcome(shapes):
        with enabled("auto"):
            first_derivatives(THEIRS, leaves(device, *shapes))
        return outcomes()["attention"]

    assert outcome(LARGE) is None
    assert outcome([(1, 2, 64, 64)] * 3) == verdict.TOO_SMALL
    assert outcome([(256, 8, 49, 32)] * 3) == verdict.NO_GAIN
    assert outcome([(2, 16, 1024, 8)] * 3) == verdict.NO_GAIN
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        assert outcome(LARGE) == verdict.BACKEND_CHOSEN
    flags("tf32")
    assert outcome(LARGE) == verdict.TF32_ALLOWED
