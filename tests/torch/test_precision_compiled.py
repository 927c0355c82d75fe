"""What a `precision` block reaches inside a compiled function, beyond plain calls.

These run beside `enable("tf32")`, so that a product that escapes is seen and is rough on a CPU too.
"""

import copy
import gc
import warnings

import pytest

import ape
from tests.support.process import run_python
from tests.support.pytorch import agree, ape_torch, compiled, doubles, enabled, leaves, needs_torchscript, torch

checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint
flex_attention = pytest.importorskip("torch.nn.attention.flex_attention").flex_attention
higher_order = pytest.importorskip("torch._higher_order_ops")


@pytest.fixture(autouse=True, scope="module")
def _warmed_up():
    """Dynamo multiplies tensors of its own as it first compiles."""
    block(square)(torch.ones(2, 2))


def block(function, backend="aot_eager", breaks=False, fullgraph=True):
    def within(*inputs):
        with ape_torch.precision("fp32b"):
            if breaks:
                torch._dynamo.graph_break()
            return function(*inputs)

    torch.compiler.reset()
    return torch.compile(within, backend=backend, fullgraph=fullgraph and not breaks)


def passes(function, x):
    x = x.detach().requires_grad_(x.requires_grad)
    result = function(x)
    if not result.requires_grad:
        return [result]
    result.square().sum().backward()
    return [result, x.grad]


def check(algos, fast, function, x):
    with enabled("tf32"):
        ours = passes(fast, x)
    assert set(algos) == {"fp32b"}
    agree(ours, passes(function, *doubles([x])))
    assert not torch.overrides.has_torch_function((x,))  # no mode is left behind


def square(x):
    return x @ x


def with_a_break(x):
    y = x @ x
    torch._dynamo.graph_break()
    return y @ x


def branch(x):
    return torch.cond(x.sum() > 0, square, lambda x: -x @ x, (x,))


def loop(x):
    return torch.while_loop(lambda i, x: i < 2, lambda i, x: (i + 1, x @ x), (torch.tensor(0), x.detach()))[1]


region = torch.compiler.nested_compile_region(lambda x: x @ x)

HIGHER_ORDER = {
    "checkpoint": lambda x: checkpoint(square, x, use_reentrant=False),
    "reentrant checkpoint": lambda x: checkpoint(square, x, use_reentrant=True),
    "checkpoint with keywords": lambda x: checkpoint(lambda x, algo: x @ algo, x, algo=x, use_reentrant=False),
    "cond": lambda x: branch(x) + branch(-x),
    "region in a checkpoint": lambda x: checkpoint(region, x, use_reentrant=False),
    "while_loop": loop,
    "map": lambda x: higher_order.map(square, x),
    "scan": lambda x: higher_order.scan(lambda total, x: (total @ x, x @ x), x[0].clone(), x.clone())[1],
    "region": lambda x: region(region(x)),
}


@pytest.mark.parametrize("breaks", [False, True], ids=["one graph", "after a graph break"])
@pytest.mark.parametrize("name", HIGHER_ORDER)
def test_higher_order_operators(algos, name, breaks):
    torch.manual_seed(0)
    check(algos, block(HIGHER_ORDER[name], breaks=breaks), HIGHER_ORDER[name], *leaves("cpu", (2, 8, 8)))


@pytest.mark.parametrize("name", ["cond", "map", "scan"])
def test_exported_control_flow_runs_in_a_block(name):
    class Model(torch.nn.Module):
        def forward(self, x):
            return HIGHER_ORDER[name](x)

    x = torch.randn(2, 8, 8)
    model = torch.export.export(Model(), (x,)).module()
    agree([block(lambda x: model(x))(x)], [HIGHER_ORDER[name](x.double())])


def test_a_checkpoint_with_a_graph_break_inside(algos):
    def function(x):
        return checkpoint(with_a_break, x, use_reentrant=False)

    check(algos, block(function, fullgraph=False), function, *leaves("cpu", (8, 8)))


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_checkpointed_module(device, algos, backend):
    layer, (x,) = torch.nn.Linear(8, 8, device=device), leaves(device, (8, 8))
    check(algos, block(lambda x: checkpoint(layer, x, use_reentrant=False), backend), copy.deepcopy(layer).double(), x)


def test_a_region_follows_each_block_that_calls_it(algos):
    def function(x):
        y = region(x)
        with ape_torch.precision("fp32b"):
            y = region(y)
        return region(y)

    fast, x = compiled(function), torch.ones(4, 4)
    with enabled("tf32"):
        fast(x)
    assert algos == ["tf32", "fp32b", "tf32"]


def test_flex_attention_is_told_to_use_no_tf32():
    def backend(graph, _):
        options.extend(x.args[6] for x in graph.graph.nodes if x.target is torch.ops.higher_order.flex_attention)
        return graph

    options, x = [], torch.randn(1, 2, 16, 16)
    result = block(lambda x: flex_attention(x, x / 8, x * 2, kernel_options={"BLOCK_M": 32}), backend)(x)
    assert [(x["FLOAT32_PRECISION"], x["BLOCK_M"]) for x in options] == [("'ieee'", 32)]
    torch.testing.assert_close(result, torch.nn.functional.scaled_dot_product_attention(x, x / 8, x * 2))


@pytest.mark.parametrize("breaks", [False, True], ids=["one graph", "after a graph break"])
@pytest.mark.parametrize("name", ["encoder", "attention", "attention and its weights"])
def test_the_fast_paths_of_transformers(algos, name, breaks):
    def run(layer, x):
        return layer(x) if name == "encoder" else layer.self_attn(x, x, x, need_weights=name != "attention")[0]

    layer = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    exact = copy.deepcopy(layer).double()
    with torch.no_grad():
        check(algos, block(lambda x: run(layer, x), breaks=breaks), lambda x: run(exact, x), torch.randn(2, 8, 16))


@needs_torchscript
def test_a_torchscript_module(algos):
    layer, (x,) = torch.nn.Linear(8, 8), leaves("cpu", (8, 8))
    with warnings.catch_warnings(action="ignore"):
        script = torch.jit.trace(layer, x)
    fast = block(lambda x: script(x), fullgraph=False)
    for _ in range(4):  # it is optimised on the way
        check(algos, fast, copy.deepcopy(layer).double(), x)


@needs_torchscript
def test_a_compiled_block_still_holds_after_disable(algos):
    layer, x = torch.nn.Linear(8, 8).requires_grad_(False), torch.randn(8, 8)
    with warnings.catch_warnings(action="ignore"):
        script = torch.jit.trace(layer, x)
    fast = block(lambda x: script(x), fullgraph=False)
    fast(x)
    gc.collect()
    ape.disable()
    algos.clear()
    fast(x)
    assert algos == ["fp32b"]


def test_the_other_functions_that_dynamo_keeps_from_modes(algos):
    def function(x):
        return torch.addmv_(x[0].clone(), x, x[1])

    check(algos, block(function), function, *leaves("cpu", (8, 8)))


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_an_empty_out_is_resized(backend):
    def function(x):
        out = x.new_empty(0)
        return torch.mm(x, x, out=out) + out * len(out)

    x = torch.randn(8, 8)
    with enabled("tf32"):
        ours = block(function, backend, fullgraph=False)(x)
    agree([ours], [function(x.double())])


@pytest.mark.parametrize(
    "earlier", ["torch.compile(layer, backend='aot_eager')(x)", "torch.export.export(layer, (x,))"]
)
def test_the_first_block_may_come_after_the_compiler_has_run(earlier):
    code = f"""
        import torch, ape, ape.torch
        layer, x = torch.nn.Linear(32, 32), torch.randn(16, 32, requires_grad=True)
        {earlier}
        ape.enable("tf32")
        fast = torch.compile(ape.torch.precision("fp32b")(lambda x: layer(x)), backend="aot_eager", fullgraph=True)
        fast(x).sum().backward()
        exact = layer.weight.double().sum(0).expand(16, 32)
        print(((x.grad - exact).norm() / exact.norm()).item())
    """
    assert float(run_python(code)) < 1e-6
