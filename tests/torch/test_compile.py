import copy
from functools import partial

import pytest

import ape
from tests.support.pytorch import (
    agree,
    ape_torch,
    compiled,
    derivatives,
    doubles,
    leaves,
    network,
    network_of_convolutions,
    torch,
)

checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint


@pytest.mark.parametrize("dynamic", [False, True])
def test_the_functions(device, algos, dynamic):
    def function(x, weight, bias):
        return ape_torch.matmul(ape_torch.linear(x, weight, bias, algo="fp32f"), bias, algo=ape.Algo.FP32F)

    inputs = leaves(device, (2, 5, 7), (3, 7), (3,))
    result = compiled(function, dynamic=dynamic)(*inputs)
    exact = derivatives(lambda x, weight, bias: (x @ weight.T + bias) @ bias, doubles(inputs))
    agree([result, *torch.autograd.grad(result.square().sum(), inputs)], exact[:4])
    assert algos == ["fp32f"] * 6


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "options", [{"stride": 2, "padding": (1, 2), "groups": 2}, {"padding": "same", "groups": 2}], ids=str
)
def test_conv2d(device, options, dynamic):
    function = compiled(lambda *x: ape_torch.conv2d(*x, **options, algo="fp32f"), dynamic=dynamic)
    for size in [(8, 7), (9, 10)]:
        inputs = leaves(device, (2, 4, *size), (6, 2, 3, 3), (6,))
        result, exact = function(*inputs), derivatives(lambda *x: torch.conv2d(*x, **options), doubles(inputs))
        agree([result, *torch.autograd.grad(result.square().sum(), inputs)], exact[:4])


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_compiled_convolutions_follow_the_context(device, algos, layout):
    model, x = network_of_convolutions(device).to(memory_format=layout), torch.randn(2, 4, 8, 8, device=device)
    exact = copy.deepcopy(model).double()
    with ape_torch.precision("fp32f"):
        result = compiled(model)(x)
    assert result.is_contiguous(memory_format=layout)
    result.square().sum().backward()
    exact(x.double()).square().sum().backward()
    agree([p.grad for p in model.parameters()], [p.grad for p in exact.parameters()])
    assert algos == ["fp32f"] * 5


def test_a_compiled_model_follows_the_context(device, algos):
    model, x = network(device), torch.randn(5, 8, device=device)
    fast, exact = compiled(model), copy.deepcopy(model).double()(x.double())
    for algo in ("fp32f", "fp32b"):
        with ape_torch.precision(algo):
            result = fast(x)
        result.sum().backward()
        agree([result], [exact])
    agree([fast(x)], [exact])
    assert algos == ["fp32f"] * 5 + ["fp32b"] * 5


def test_the_context_inside_a_compiled_function(device, algos):
    def function(a, b):
        with ape_torch.precision("fp32f"):
            with torch.autocast(device, torch.bfloat16):
                narrow = a @ b
            return (a @ b).mm(b).addmm(a, b), narrow

    a, b = leaves(device, (4, 4), (4, 4))
    result, narrow = compiled(function)(a, b)
    a, b = doubles([a, b])
    agree([result], [a @ b @ b + a @ b])
    assert narrow.dtype == torch.bfloat16
    assert algos == ["fp32f"] * 3


def test_unflatten_is_no_graph_break_under_the_context(device):
    a, b = leaves(device, (4, 4), (4, 4))
    with ape_torch.precision("fp32f"):
        result = compiled(lambda a, b: (a @ b).unflatten(1, sizes=(2, 2)))(a, b)
    agree([result], [(a.double() @ b.double()).view(4, 2, 2)])


def test_a_compiled_transform_under_the_context(device):
    gradient = torch.func.grad(lambda a, b: (a @ b).square().sum())
    inputs = [x.detach() for x in leaves(device, (5, 7), (7, 3))]
    with ape_torch.precision("fp32f"):
        result = compiled(gradient)(*inputs)
    agree([result], [gradient(*doubles(inputs))])


def test_forward_mode_keeps_its_tangents(device):
    x, dx, b = (x.detach() for x in leaves(device, (5, 7), (5, 7), (7, 3)))
    torch.compiler.reset()
    tangent = torch.compile(
        lambda: torch.func.jvp(lambda x: ape_torch.matmul(x, b), (x,), (dx,))[1], backend="aot_eager"
    )
    agree([tangent()], [dx.double() @ b.double()])


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_checkpoint_of_compiled_code(device, algos, is_compiled):
    """Square operands, so that PyTorch would not notice if the two passes saved them in different orders."""
    inputs, fast = leaves(device, (6, 6), (6, 6)), compiled(lambda a, b: (a @ b).sin())

    @torch.compiler.disable
    def checkpointed(a, b):
        return checkpoint(fast, a, b, use_reentrant=False)

    def block(a, b):
        with ape_torch.precision("fp32f"):
            return checkpointed(a, b)

    result = (torch.compile(block, backend="aot_eager") if is_compiled else block)(*inputs)
    exact = derivatives(lambda a, b: (a @ b).sin(), doubles(inputs))[1:3]
    agree(torch.autograd.grad(result.square().sum(), inputs), exact)
    assert algos == ["fp32f"] * 4


def test_a_decorated_function_compiles_whole(device, algos):
    a, b = leaves(device, (4, 4), (4, 4))
    agree([compiled(ape_torch.precision("fp32f")(lambda a, b: a @ b))(a, b)], [a.double() @ b.double()])
    assert algos == ["fp32f"]


@pytest.mark.parametrize("breaks", [False, True])
def test_a_block_from_eager_code_in_a_compiled_function(device, algos, breaks):
    block, x = ape_torch.precision("fp32f"), torch.randn(4, 4, device=device)

    def function(x):
        with block:
            y = x @ x
            if breaks:
                torch._dynamo.graph_break()
            y = y @ x
        return y @ x

    torch.compiler.reset()
    agree([torch.compile(function, backend="aot_eager", fullgraph=not breaks)(x)], [x.double().matrix_power(4)])
    x @ x
    assert algos == ["fp32f"] * 2


def test_the_inner_block_decides_between_graphs(device, algos):
    @torch.compiler.disable
    def inner(x):
        with ape_torch.precision("fp32b"):
            y = x @ x
        return y @ x

    def outer(x):
        with ape_torch.precision("fp32f"):
            return inner(x @ x)

    torch.compiler.reset()
    torch.compile(outer, backend="aot_eager")(torch.ones(3, 3, device=device))
    assert algos == ["fp32f", "fp32b", "fp32f"]


def _breaks_in_a_loop(x, w):
    for _ in range(1):
        torch._dynamo.graph_break()
    return x + x, x * x, x - 1, x.sin(), x.cos(), x @ w, torch.mm(w, x), torch.nn.functional.linear(x, w)


def _breaks_between_graphs(x, w):
    y = x @ w
    print(end="")
    return y + y, y * y, y @ w, x + x


@torch.compiler.disable(recursive=False)
def _is_skipped(x, w):
    return x + x, x * x, x @ w, w @ x, x / 2


@pytest.mark.parametrize(
    ("function", "products"), [(_breaks_in_a_loop, 3), (_breaks_between_graphs, 2), (lambda *x: _is_skipped(*x), 2)]
)
@pytest.mark.parametrize("is_inside", [False, True], ids=["around", "inside"])
def test_code_with_graph_breaks_keeps_its_meaning(device, algos, function, products, is_inside):
    def within(function):
        def routed(*inputs):
            with ape_torch.precision("fp32f"):
                return function(*inputs)

        return routed

    torch.compiler.reset()
    compile = partial(torch.compile, backend="aot_eager")
    fast = compile(within(function)) if is_inside else within(compile(function))
    for inputs in torch.randn(2, 2, 4, 4, device=device):
        agree(fast(*inputs), function(*inputs.double()))
    assert algos == ["fp32f"] * 2 * products
