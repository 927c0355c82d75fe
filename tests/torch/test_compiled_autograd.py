"""Compiled autograd runs no nodes, and yet the gradients keep their block."""

import contextlib
import copy
import gc
from functools import partial
from importlib import import_module

import pytest

from tests.support.pytorch import agree, ape_torch, compiled, enabled, network, network_of_convolutions, torch

checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint
scopes = import_module("ape.routing.aten.scopes")


@pytest.fixture
def backward():
    """Takes a loss's gradients under compiled autograd, and checks that it did compile them."""
    graphs = []

    def compiler(graph):
        graphs.append(graph)
        return torch.compile(graph, backend="aot_eager")

    def run(loss):
        with torch._dynamo.compiled_autograd._enable(compiler):
            loss.backward()
        assert graphs

    torch.compiler.reset()
    yield run
    torch.compiler.reset()


CALLERS = {
    "eager": lambda model: model,
    "compiled": compiled,
    "checkpoint": lambda model: partial(checkpoint, model, use_reentrant=False),
    "reentrant checkpoint": lambda model: partial(checkpoint, model, use_reentrant=True),
}


@pytest.mark.parametrize("caller", CALLERS)
@pytest.mark.parametrize(("make", "shape"), [(network, (5, 8)), (network_of_convolutions, (2, 4, 8, 8))])
def test_gradients_are_fp32_whatever_the_flags(device, algos, flags, backward, make, shape, caller):
    model, x = make(device), torch.randn(shape, device=device, requires_grad=True)
    exact = copy.deepcopy(model).double()
    exact(x.detach().double()).square().sum().backward()
    flags("tf32")
    with ape_torch.precision():
        loss = CALLERS[caller](model)(x).square().sum()
    algos.clear()
    backward(loss)
    agree([p.grad for p in model.parameters()], [p.grad for p in exact.parameters()])
    assert len(algos) >= 4  # two for each layer, and those of a recomputation


def test_one_compiled_graph_follows_the_block_of_each_pass(device, algos, backward):
    model, x = network(device), torch.randn(5, 8, device=device)
    for algo in ("fp32f", None, "fp32b"):
        with ape_torch.precision(algo) if algo else enabled("fp32t"):
            loss = model(x).sum()
        model.zero_grad()
        algos.clear()
        backward(loss)
        assert algos == ([algo] * 3 if algo else [])


@pytest.mark.parametrize("blocks", [("fp32b", "tf32"), (None, "tf32"), ("fp32b", "fp32f")], ids=str)
def test_no_block_makes_other_gradients_rougher(device, flags, backward, blocks):
    model, x = network(device), torch.randn(5, 8, device=device, requires_grad=True)

    def loss():
        with ape_torch.precision(blocks[0]) if blocks[0] else contextlib.nullcontext():
            y = model(x)
        with ape_torch.precision(blocks[1]):
            return (y @ torch.eye(8, device=device)).sum()

    exact = torch.autograd.grad(copy.deepcopy(model).double()(x.double()).sum(), x)[0].double()
    value = loss()
    flags("tf32")
    backward(value)
    agree([x.grad], [exact])


def test_a_block_goes_with_its_graph(device, backward):
    before = set(scopes.LIVE)
    with ape_torch.precision("fp32f"):
        loss = network(device)(torch.randn(5, 8, device=device)).sum()
    backward(loss)
    del loss
    gc.collect()
    assert set(scopes.LIVE) <= before
