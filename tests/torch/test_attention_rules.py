"""Attention's accuracy rules: against FP64, at most twice the error of PyTorch's own FP32, or 1e-6."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ape.cuda.runtime.device import card
from tests.support.attention import geometries, normal, random_mask, scaled_operands
from tests.support.attention_bounds import term_sizes
from tests.support.pytorch import ape_torch, torch

THEIRS, OURS = torch.nn.functional.scaled_dot_product_attention, ape_torch.scaled_dot_product_attention
vector_norm = torch.linalg.vector_norm
NAMES = "out", "dq", "dk", "dv"


def both_passes(function, q, k, v, grad, **options):
    inputs = [x.detach().requires_grad_() for x in (q, k, v)]
    out = function(*inputs, enable_gqa=q.shape[-3] != k.shape[-3], **options)
    return [out.detach(), *torch.autograd.grad(out, inputs, grad)]


def in_fp64(tensors, attn_mask=None, **options):
    mask = attn_mask if attn_mask is None or attn_mask.dtype == torch.bool else attn_mask.double()
    return both_passes(THEIRS, *(x.double() for x in tensors), attn_mask=mask, **options)


def assert_rules(tensors, axes=(-2, -1), least=1e-300, **options):
    """Each part along `axes` is measured against its own size. `least` is that of terms that may all cancel."""

    def errors(x, exact, least):
        each = vector_norm(x - exact, dim=axes) / vector_norm(exact, dim=axes).clamp(min=least)
        return each.square().mean(-1).sqrt() if axes == -1 else each

    results = (both_passes(function, *tensors, **options) for function in (OURS, THEIRS))
    sizes = np.broadcast_to(least, 4).tolist()
    for name, ours, theirs, exact, size in zip(NAMES, *results, in_fp64(tensors, **options), sizes, strict=True):
        error, allowed = errors(ours, exact, size), (2 * errors(theirs, exact, size)).clamp(min=1e-6)
        assert (error <= allowed).all(), f"{name}: {error.flatten()} > {allowed.flatten()}"


@pytest.fixture(params=[(64, 4), (128, 2)], ids=["64", "128 grouped"])
def tensors(request, device):
    """For grouped heads PyTorch takes whole matrices of scores, and is at its most accurate."""
    width, key_heads = request.param
    shapes = (2, 4, 320, width), *[(2, key_heads, 384, width)] * 2, (2, 4, 320, width)
    return [torch.randn(shape, device=device) for shape in shapes]


@settings(max_examples=25)
@given(geometries(widths=(16, 24, 40, 64, 72, 96, 128)), st.booleans(), st.booleans())
def test_any_geometry(device, geometry, is_boolean, is_causal):
    shapes, mask = geometry
    tensors = [torch.from_numpy(x).to(device) for x in normal(*shapes)]
    mask = mask and torch.from_numpy(random_mask((*mask[:-1], shapes[1][-2]), is_boolean)).to(device)
    assert_rules(tensors, least=1, attn_mask=mask, is_causal=is_causal and mask is None)


@settings(max_examples=100)
@given(scaled_operands(), st.booleans())
def test_any_scales_by_row_by_channel_and_by_value(device, operands, is_causal):
    """Where few terms cancel, chance decides either error. So a result counts as no smaller than its terms."""
    arrays, scale = operands
    tensors, options = [torch.from_numpy(x)[None].to(device) for x in arrays], {"scale": scale, "is_causal": is_causal}
    is_seen = np.tri(arrays[0].shape[-2], arrays[1].shape[-2], dtype=bool) if is_causal else True
    assert_rules(tensors, least=term_sizes(arrays, scale, is_seen), **options)


@pytest.mark.parametrize("sharpness", [5, 25])
@pytest.mark.parametrize("width", [1, 2, 4, 8, 15, 16, 24, 31])
def test_narrow_heads(device, width, sharpness):
    """Without the fused kernels the gradients' sums are FP32's, as PyTorch's are, and chance decides a single head."""
    tensors = list(torch.randn(4, 2, 4, 320, width, device=device))
    tensors[0] *= sharpness
    is_fused = device == "cuda" and card(0).capability == (9, 0)
    assert_rules(tensors, axes=(-2, -1) if is_fused else (0, 1, 2, 3))


@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize("sharpness", [1, 5, 25])
def test_a_sharp_softmax(tensors, sharpness, is_causal):
    tensors[0] *= sharpness
    assert_rules(tensors, is_causal=is_causal)


@pytest.mark.parametrize("logit", [8, 12, 20])
def test_a_sink(tensors, logit):
    q, k = tensors[:2]
    q[..., 0], k[..., 0], k[..., 0, 0] = 4, 0, logit * math.sqrt(q.shape[-1]) / 4
    assert_rules(tensors, is_causal=True)


@pytest.mark.parametrize(
    "factors", [(1e4, 1e-4, 1, 1), (1e-4, 1e4, 1, 1), (1, 1, 1e4, 1), (1, 1, 1, 1e4), (1e-4, 1e4, 1e4, 1e4)], ids=str
)
def test_large_channels(tensors, factors):
    for x, factor in zip(tensors, factors, strict=True):
        x[..., 3::20] *= factor
    assert_rules(tensors)


@pytest.mark.parametrize("which", [(0,), (1,), (0, 1)], ids=str)
def test_large_channels_that_make_the_softmax_pick_one_key(tensors, which):
    """A few near ties then decide a head's error, for PyTorch too, so all the heads count as one."""
    tensors = [torch.cat([torch.randn_like(x) for _ in range(8)]) for x in tensors]
    for at in which:
        tensors[at][..., 3::20] *= 1e4
    assert_rules(tensors, axes=(0, 1, 2, 3), least=1)


@pytest.mark.parametrize("offset", [100, -3e3, 1e4, -1e9])
@pytest.mark.parametrize("channel", [3, 40])
def test_a_large_offset_in_every_score(tensors, offset, channel):
    """The error of PyTorch's fused kernel depends on which channel holds the offset, so its plain way is the peer."""
    q, k = tensors[:2]
    q[..., channel], k[..., channel] = 100, offset * math.sqrt(q.shape[-1]) / 100
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        assert_rules(tensors)


@pytest.mark.parametrize("slope", [-0.5, 0.01, 0.04, 0.5])
@pytest.mark.parametrize("has_mask", [False, True])
def test_scores_that_rise_or_fall_along_the_keys(tensors, device, slope, has_mask):
    q, k = tensors[:2]
    q[..., 3], k[..., 3] = math.sqrt(q.shape[-1]), slope * torch.arange(384, device=device)
    assert_rules(tensors, attn_mask=torch.rand(320, 384, device=device) < 0.9 if has_mask else None)


@pytest.mark.parametrize("order", ["rising", "falling", "shuffled"])
@pytest.mark.parametrize("which", [2, 3], ids=["v", "grad"])
@pytest.mark.parametrize("is_banded", [False, True])
def test_rows_of_any_size(tensors, device, which, order, is_banded):
    """In a band, the small rows of a result do not see the large rows of an input."""
    x = tensors[which]
    scales = torch.logspace(-15, 15, x.shape[-2], device=device)
    x *= {"rising": scales, "falling": scales.flip(0), "shuffled": scales[torch.randperm(len(scales))]}[order][:, None]
    band = torch.ones(320, 384, dtype=torch.bool, device=device).triu(-8).tril(72)
    assert_rules(tensors, axes=-1, attn_mask=band if is_banded else None)


@pytest.mark.parametrize("size", [1e-15, 30, 1e30, 3e38])
@pytest.mark.parametrize("how", ["boolean", "additive", "causal"])
def test_values_at_masked_positions_change_nothing(tensors, device, how, size):
    is_seen = (torch.arange(384, device=device) < 320) if how == "causal" else torch.rand(384, device=device) < 0.7
    masks = {"boolean": is_seen[None], "additive": is_seen[None].float().log(), "causal": None}
    options = {"attn_mask": masks[how], "is_causal": how == "causal"}
    before = both_passes(OURS, *tensors, **options)
    for x in tensors[1:3]:
        x[..., ~is_seen, :] = size * (2 * torch.rand_like(x[..., ~is_seen, :]) - 1)
    for x, y in zip(both_passes(OURS, *tensors, **options), before, strict=True):
        assert torch.equal(x, y) if size < 1e3 else (x - y).norm() < 1e-6 * y.norm()  # its head is redone in FP64


def test_later_tokens_leave_the_bits_of_earlier_ones(tensors):
    before = OURS(*tensors[:3], is_causal=True, enable_gqa=True)
    for x in tensors[:3]:
        x[..., 299:, :] *= 30
    assert torch.equal(OURS(*tensors[:3], is_causal=True, enable_gqa=True)[..., :299, :], before[..., :299, :])


@pytest.mark.parametrize("value", [False, -math.inf, torch.finfo(torch.float32).min])
def test_a_fully_masked_row(tensors, device, value):
    mask = torch.full((320, 384), value is False, device=device, dtype=type(value) if value is False else torch.float32)
    mask[5], mask[200:] = value, value
    ours, theirs = (both_passes(function, *tensors, attn_mask=mask) for function in (OURS, THEIRS))
    if value in (False, -math.inf):
        torch.testing.assert_close(ours, theirs)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):  # the others differ on a finite value
        expected = in_fp64(tensors, mask)
    for x, exact in zip(ours, expected, strict=True):
        assert (x - exact).norm() < 1e-6 * exact.norm()


@pytest.mark.parametrize("which", range(4))
def test_a_nan_goes_where_pytorchs_does(tensors, which):
    tensors[which][1, 1, 77, 5] = math.nan
    for ours, theirs in zip(both_passes(OURS, *tensors), both_passes(THEIRS, *tensors), strict=True):
        torch.testing.assert_close(ours, theirs, equal_nan=True)


def test_the_same_call_gives_the_same_bits(tensors):
    first, second = (both_passes(OURS, *tensors, is_causal=True) for _ in range(2))
    assert all(map(torch.equal, first, second))
