"""`nn.MultiheadAttention` under `precision`."""

import copy

import pytest

from ape.cuda.runtime.device import card
from tests.support.pytorch import agree, ape_torch, compiled, torch


def encoder_layer(device):
    return torch.nn.TransformerEncoderLayer(16, 2, 32, dropout=0, batch_first=True).to(device)


def within(function):
    def routed(x):
        with ape_torch.precision("fp32f"):
            return function(x)

    return routed


WAYS = {
    "eager": within,
    "around": lambda model: within(compiled(model)),
    "inside": lambda model: compiled(within(model)),
}


@pytest.mark.parametrize("way", WAYS)
def test_an_encoder_layer_in_training(device, algos, way):
    model, x = encoder_layer(device), torch.randn(2, 5, 16, device=device)
    exact, target = copy.deepcopy(model).double(), torch.randn_like(x)
    result, expected = WAYS[way](model)(x), exact(x.double())
    is_composed = way == "eager" if device == "cpu" else way != "inside" and not card(0).is_hopper
    assert algos == ["fp32f"] * (4 + 2 * is_composed)
    agree([result], [expected])
    ours = torch.autograd.grad(result, list(model.parameters()), target)
    agree(ours, torch.autograd.grad(expected, list(exact.parameters()), target.double()))


@pytest.mark.parametrize("way", ["eager", "around"])
def test_the_fused_path_of_inference(device, algos, way):
    model, x = encoder_layer(device).eval(), torch.randn(2, 5, 16, device=device)
    exact = copy.deepcopy(model).double()(x.double())
    with torch.no_grad():
        agree([WAYS[way](model)(x)], [exact])
    assert len(algos) >= 4


@pytest.mark.parametrize("masked", [False, True])
def test_cross_attention_with_its_weights(device, algos, masked):
    model = torch.nn.MultiheadAttention(8, 2, kdim=6, vdim=4).to(device)
    inputs = [torch.randn(shape, device=device) for shape in [(5, 2, 8), (7, 2, 6), (7, 2, 4)]]
    mask = torch.ones(5, 7, dtype=torch.bool, device=device).triu(1) if masked else None
    with ape_torch.precision("tf32"), ape_torch.precision("fp32f"):
        ours = model(*inputs, attn_mask=mask)
    assert algos == ["fp32f"] * 6
    agree(ours, model.double()(*(x.double() for x in inputs), attn_mask=mask))


def test_a_subclass_still_gets_the_whole_call(device):
    seen = []

    class Watching(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append(func)
            return super().__torch_function__(func, types, args, kwargs)

    x = torch.randn(5, 2, 8, device=device)
    model, memory = torch.nn.MultiheadAttention(8, 2).to(device), x.as_subclass(Watching)
    with ape_torch.precision("fp32f"):
        model(x, memory, memory)
    assert torch.nn.functional.multi_head_attention_forward in seen
