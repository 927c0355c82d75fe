"""Nothing in a `precision` block, or in its gradients, escapes to TF32.

Most tests run beside `enable("tf32")`, so that a product that escapes is seen and is rough on a CPU too.
"""

import contextlib
import copy
import ctypes
import ctypes.util
import gc
import warnings
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import pytest

import ape
from tests.support.errors import refused
from tests.support.pytorch import (
    agree,
    ape_torch,
    compiled,
    doubles,
    enabled,
    leaves,
    needs_torchscript,
    network_of_convolutions,
    torch,
)

private = import_module("ape.arrays.of_torch").private
recurrent, scopes, unrouted = (import_module(f"ape.routing.aten.{x}") for x in ("recurrent", "scopes", "unrouted"))
functional, linalg = torch.nn.functional, torch.linalg


class Square(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x):
        return x @ x

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return grad @ x.mT + x.mT @ grad


class Doubled(torch.autograd.Function):
    """Only its backward pass has a product."""

    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, grad):
        return grad @ (2 * torch.eye(grad.shape[-1], dtype=grad.dtype, device=grad.device))


def regular(a):
    """Return symmetric matrices whose eigenvalues are positive and well apart."""
    return (a + a.mT) / 16 + torch.arange(4, 4 + a.shape[-1], device=a.device).diag()


def into(a, b):
    return torch.mm(a[0].detach(), b[0].detach(), out=a.new_empty(a.shape[1:])) * (a + b)


PRODUCTS = {
    "setup_context": lambda a, b: Square.apply(a + b),
    "a product in backward only": lambda a, b: Doubled.apply(a * b),
    "vmap": lambda a, b: torch.vmap(torch.mm)(a, b),
    "vmap of conv1d": lambda a, b: torch.vmap(lambda x, w: torch.conv1d(x[None], w[..., None]))(a, b),
    "grad": lambda a, b: torch.func.grad(lambda a: (a @ b).square().sum())(a),
    "jvp": lambda a, b: torch.func.jvp(lambda a: a @ b, (a,), (b,))[1],
    "einsum": lambda a, b: torch.einsum("bij,bkj->ki", a, b),
    "tensordot": lambda a, b: torch.tensordot(a, b, ([0, 1], [0, 2])),
    "mv and addr": lambda a, b: torch.addr(a[1], a[0].mv(b[0, 0]), b[1, 0]),
    "dot": lambda a, b: a.flatten().dot(b.flatten().abs() * a.flatten()),
    "addbmm": lambda a, b: a[0].addbmm(a, b),
    "in place": lambda a, b: a.clone().baddbmm_(a, b),
    "out": into,
    "aten": lambda a, b: torch.ops.aten.bmm.default(a, b),
    "another overload": lambda a, b: torch.ops.aten.conv1d.padding(a, b[..., :3], None, [1], "same"),
    "complex": lambda a, b: torch.view_as_real(torch.complex(a, b) @ torch.complex(b, a)),
    "bilinear": lambda a, b: functional.bilinear(a[0], a[1], b),
    "cdist": lambda a, b: torch.cdist(a, b, compute_mode="use_mm_for_euclid_dist"),
    "affine_grid": lambda a, b: functional.affine_grid((a * b)[:, :2, :3], [2, 1, 5, 5], align_corners=False),
    "conv_tbc": lambda a, b: torch.conv_tbc(a, b, b[0, 0]),
    "matrix_power": lambda a, b: (a + b).matrix_power(3),
    "lstm_cell": lambda a, b: torch.lstm_cell(a[0], list(a), *b.repeat(1, 4, 1), *b[:, 0].repeat(1, 4))[0],
}
SOLVERS = {
    "solve": lambda a, b: linalg.solve(regular(a), b),
    "aten's solve": lambda a, b: torch.ops.aten.linalg_solve.default(regular(a), b),
    "inv": lambda a, b: linalg.inv(regular(a)) * b,
    "cholesky": lambda a, b: torch.cholesky_solve(b, linalg.cholesky(regular(a))),
    "solve_triangular": lambda a, b: linalg.solve_triangular(regular(a), b, upper=True),
    "lu_solve": lambda a, b: linalg.lu_solve(*linalg.lu_factor(regular(a)), b),
    "qr": lambda a, b: linalg.qr(regular(a)).R.square() * b,
    "eigvalsh": lambda a, b: linalg.eigvalsh(regular(a)) * b[:, 0],
    "svdvals": lambda a, b: linalg.svdvals(regular(a)) * b[:, 0],
    "pinv": lambda a, b: linalg.pinv(regular(a)) * b,
    "matrix_exp": lambda a, b: linalg.matrix_exp(a / 8) * b,
}
CALLS = PRODUCTS | SOLVERS
AMBIGUOUS = ["out", "aten", "another overload", "aten's solve"]  # a compiled graph makes such calls too


def within(function):
    def block(*inputs):
        with ape_torch.precision("fp32b"):
            return function(*inputs)

    return block


def after_a_graph_break(function):
    hidden = torch.compiler.disable(function)
    torch.compiler.reset()
    return torch.compile(within(lambda *inputs: hidden(*inputs)), backend="aot_eager")


WAYS = {"eager": within, "compiled": lambda function: compiled(within(function)), "between graphs": after_a_graph_break}


def passes(function, inputs):
    result = function(*inputs)
    return [result, *torch.autograd.grad(result.square().sum(), inputs)]


def close(ours, exact):
    """This allows for a solver's own error, and is still ten times less than TF32's."""
    for x, y in zip(ours, exact, strict=True):
        assert (x.shape, x.dtype) == (y.shape, torch.float32)
        assert (x.double() - y).norm() <= 2e-5 * y.norm()


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", CALLS)
def test_no_product_escapes(device, algos, flags, name, way):
    inputs = leaves(device, (2, 8, 8), (2, 8, 8))
    flags("tf32")
    function = WAYS[way](CALLS[name])
    function(*inputs)  # Dynamo multiplies tensors of its own as it first compiles
    algos.clear()
    with enabled("fp32b" if name in AMBIGUOUS and way == "between graphs" else "tf32"):
        ours = passes(function, inputs)
    assert set(algos) == {"fp32b"}
    close(ours, passes(CALLS[name], doubles(inputs)))


@pytest.mark.parametrize("outer", [None, "tf32", "fp16x2"])
@pytest.mark.parametrize("name", ["out", "aten"])
def test_calls_that_a_graph_might_make_lose_tf32_between_graphs(device, algos, flags, name, outer):
    inputs = leaves(device, (2, 8, 8), (2, 8, 8))
    flags("tf32")
    function = after_a_graph_break(CALLS[name])
    function(*inputs)
    algos.clear()
    with enabled(outer) if outer else contextlib.nullcontext():
        ours = passes(function, inputs)
    assert set(algos) == {"auto"}
    agree(ours, passes(CALLS[name], doubles(inputs)))


@pytest.mark.parametrize(
    ("device", "backend"),
    [("cpu", "eager"), ("cpu", "aot_eager"), pytest.param("cuda", "inductor", marks=pytest.mark.gpu)],
    indirect=["device"],
)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_compiled_block_in_each_mode_and_with_dynamic_shapes(device, algos, flags, backend, mode):
    def function(a, b):
        return torch.einsum("bij,bjk->bik", torch.vmap(torch.mm)(a, b), b)

    flags("tf32")
    torch.compiler.reset()
    fast = torch.compile(within(function), backend=backend, fullgraph=True, dynamic=True)
    for size in (5, 7):
        inputs = leaves(device, (2, size, size), (2, size, size))
        with mode():
            agree([fast(*inputs)], [function(*doubles(inputs))])
    assert algos == ["fp32b"] * 4


@pytest.mark.parametrize(
    ("device", "backend"),
    [("cpu", "aot_eager"), pytest.param("cuda", "inductor", marks=pytest.mark.gpu)],
    indirect=["device"],
)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("flag", ["ieee", "tf32"])
def test_a_model_trains_in_a_compiled_block(device, flags, backend, layout, flag):
    model = torch.nn.Sequential(network_of_convolutions(device), torch.nn.Linear(8, 8, device=device))
    model, x = model.to(memory_format=layout), torch.randn(2, 4, 16, 16, device=device)
    exact = copy.deepcopy(model).double()
    flags(flag)
    torch.compiler.reset()
    fast = torch.compile(ape_torch.precision()(lambda x: model(x)), backend=backend, fullgraph=True)
    ours = passes(lambda *_: fast(x), list(model.parameters()))
    close(ours, passes(lambda *_: exact(x.double()), list(exact.parameters())))


def test_a_compiled_block_ends_where_it_ends_and_outlasts_disable(device, algos):
    inputs, before = leaves(device, (2, 8, 8), (2, 8, 8)), set(scopes.LIVE)
    fast = compiled(lambda a, b: within(PRODUCTS["vmap"])(a, b) @ b)
    for _ in range(2):
        passes(fast, inputs)
        gc.collect()
        assert set(scopes.LIVE) <= before
        ape.disable()
    assert algos == ["fp32b"] * 6


class Marked(torch.Tensor):
    pass


class Halving(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        result = super().__torch_function__(func, types, args, kwargs)
        return result / 2 if func is torch.mm else result


@pytest.mark.parametrize("kind", [Marked, Halving])
def test_a_subclass_in_a_compiled_block_keeps_its_own_hook(device, algos, kind):
    def product(a, b):
        return torch.mm(a, b)

    def result(function):
        torch.compiler.reset()
        return torch.compile(function, backend="eager", fullgraph=True)(a.as_subclass(kind), b)

    a, b = torch.ones(2, 4, 4, device=device)
    assert result(within(product)).tolist() == result(product).tolist()
    assert algos == ["fp32b"]


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_the_inner_block_decides_in_a_graph_that_runs_under_the_outer_one(device, algos, backend):
    def function(a):
        with ape_torch.precision("tf32"):
            torch._dynamo.graph_break()
            return within(lambda a: a @ a)(a)

    torch.compiler.reset()
    torch.compile(function, backend=backend)(torch.ones(3, 3, device=device))
    assert algos == ["fp32b"]


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("layout", [torch.strided, torch.jagged], ids=str)
def test_nested_tensors(device, algos, layout):
    inputs = leaves(device, (3, 8), (5, 8), (8, 8))

    def function(first, second, weight):
        x = functional.linear(torch.nested.as_nested_tensor([first, second], layout=layout), weight)
        return torch.cat((x @ (weight if layout == torch.jagged else x.transpose(1, 2) @ x)).unbind())

    with enabled("tf32"):
        ours = passes(within(function), inputs)
    assert set(algos) == {"fp32b"}
    agree(ours, passes(function, doubles(inputs)))


@needs_torchscript
@pytest.mark.parametrize("is_a_module", [False, True])
def test_a_graph_that_torchscript_has_optimised(algos, is_a_module):
    class Layer(torch.nn.Module):
        def forward(self, a, b):
            return function(a, b)

    def function(a, b):
        return ((a @ b).tanh() * a + b).sin() * 2

    inputs = leaves("cpu", (8, 8), (8, 8))
    with warnings.catch_warnings(action="ignore"):
        script = torch.jit.trace(Layer() if is_a_module else function, inputs, check_trace=False)
    nodes = [script(*inputs).grad_fn.name() for _ in range(4)]
    assert "DifferentiableGraph" in nodes[-1]
    earlier = inputs[0] @ inputs[1]
    with enabled("tf32"):
        ours = passes(within(script), inputs)
        assert set(algos) == {"fp32b"}
        algos.clear()
        within(script)(earlier, inputs[1]).sum().backward()
        assert algos.count("tf32") == 2
    agree(ours, passes(function, doubles(inputs)))


@pytest.mark.parametrize("layer", [torch.conv2d, torch.conv_transpose2d, torch.conv3d], ids=lambda x: x.__name__)
def test_a_convolution_that_pytorch_would_compute_by_products(device, algos, flags, monkeypatch, layer):
    axes = 3 if layer is torch.conv3d else 2
    inputs = leaves(device, (2, 32, *[6] * axes), (32, 32, *[3] * axes))
    monkeypatch.setattr(torch.backends.cudnn, "enabled", False)
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    products = torch.backends.cuda.matmul if device == "cuda" else torch.backends.mkldnn.matmul
    for flag, count in ("ieee", 0), ("tf32", 3):
        products.fp32_precision = flag
        agree(passes(ape_torch.precision()(layer), inputs), passes(layer, doubles(inputs)))
        assert len(algos) == count


def test_a_solver_in_a_block_runs_under_pytorchs_guard_on_its_own_thread(flags):
    is_guarded = ctypes.CDLL(torch._C.__file__)["_ZN2at11NoTF32Guard19should_disable_tf32Ev"]
    is_guarded.restype = ctypes.c_bool

    def solver(keys, a, fails=False):
        if fails:
            raise KeyError
        with ThreadPoolExecutor(1) as pool:
            return is_guarded(), pool.submit(is_guarded).result()

    a = torch.ones(1)
    flags("tf32")
    assert unrouted.without_tf32(solver, None, a) == (False, False)
    with ape_torch.precision():
        assert unrouted.without_tf32(solver, None, a) == (True, False)
        with pytest.raises(KeyError):
            unrouted.without_tf32(solver, None, a, fails=True)
        assert not is_guarded()


def test_only_a_solver_that_could_use_tf32_needs_the_guard(flags, monkeypatch):
    monkeypatch.setattr(ctypes, "PyDLL", lambda _, library=ctypes.PyDLL: library(ctypes.util.find_library("m")))
    monkeypatch.delitem(vars(private), "_tf32_guard", raising=False)
    a = torch.ones(1)

    def solve(a):
        with ape_torch.precision():
            return unrouted.without_tf32(lambda keys, a: a.item(), None, a)

    assert solve(a) == 1
    flags("tf32")
    with refused(ape.ApeError, "NoTF32Guard.*fp32_precision"):
        solve(a)
    assert solve(a.double()) == 1


@pytest.mark.gpu
@pytest.mark.parametrize("batch", [(), (16,)], ids=["one", "a batch"])
@pytest.mark.parametrize("name", ["solve", "inv", "cholesky", "solve_triangular", "lu_solve"])
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_large_solvers_have_the_bits_that_they_have_without_the_flag(device, flags, name, batch):
    a, b = torch.randn(2, *batch, 512, 512, device=device)
    expected = SOLVERS[name](a, b)
    flags("tf32")
    with ape_torch.precision():
        assert torch.equal(SOLVERS[name](a, b), expected)


@pytest.mark.parametrize("adds", [False, True])
def test_cudnns_fused_convolutions(device, flags, adds):
    shapes = (4, 32, 8, 8), (32, 32, 3, 3), (4, 32, 8, 8), (32,)
    x, weight, z, bias = (torch.randn(shape, device=device) for shape in shapes)
    name = "cudnn_convolution_add_relu" if adds else "cudnn_convolution_relu"
    call = getattr(torch, name) if device == "cuda" else unrouted.KERNELS[name](None, None, False)
    flags("tf32")
    with ape_torch.precision():
        result = call(x, weight, *((z, 0.5) if adds else ()), bias, [1, 1], [1, 1], [1, 1], 1)
    agree([result], [(torch.conv2d(x.double(), weight.double(), bias.double(), 1, 1) + adds * 0.5 * z).relu()])


LAYERS = {
    "LSTM": lambda: torch.nn.LSTM(64, 64, 2, bidirectional=True),
    "LSTM with a projection": lambda: torch.nn.LSTM(64, 64, proj_size=32, batch_first=True),
    "GRU": lambda: torch.nn.GRU(64, 64, bias=False),
    "RNN": lambda: torch.nn.RNN(64, 64, 2),
}


@pytest.mark.filterwarnings("error:RNN module weights", "ignore:LSTM with projections")
@pytest.mark.parametrize("forward", ["tf32", "ieee"])
@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_recurrent_layers(device, flags, name, is_packed, forward):
    model, (x,) = LAYERS[name]().to(device), leaves(device, (16, 16, 64))
    exact, (y,) = copy.deepcopy(model).double(), doubles([x])

    def output(model, x):
        if is_packed:
            return model(torch.nn.utils.rnn.pack_padded_sequence(x, range(16, 0, -1), model.batch_first))[0].data
        return model(x)[0]

    def with_gradients(result, model, x):
        return [result, *torch.autograd.grad(result.square().sum(), [x, *model.parameters()])]

    flags(forward)
    with ape_torch.precision():
        result = output(model, x)
        assert torch.backends.cudnn.rnn.fp32_precision == forward
    flags("tf32")
    close(with_gradients(result, model, x), with_gradients(output(exact, y), exact, y))


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_recurrent_layer_with_dropout(device, flags):
    """Without biases and with ReLU, the output is homogeneous in the input, whatever is dropped."""
    model = torch.nn.RNN(64, 64, 2, nonlinearity="relu", bias=False, dropout=0.5, device=device)
    (x,) = leaves(device, (8, 16, 64))
    with ape_torch.precision():
        before = model(x)[0].sum()
        flags("tf32")
        total = model(x)[0].sum()
    assert (torch.autograd.grad(total, x)[0] * x).sum().item() == pytest.approx(total.item(), rel=5e-6)
    with pytest.raises(Exception, match="Keep the flag"):
        before.backward()


@pytest.mark.parametrize(("forward", "dropout"), [("tf32", 0.5), ("ieee", 0.0), ("ieee", 0.5)])
def test_what_cudnns_recurrent_operators_are_given(flags, monkeypatch, forward, dropout):
    """These stand in for the operators, and check their arguments against aten's schemas."""

    def named(name, args):
        schema = getattr(torch.ops.aten, name).default._schema
        given = {x.name: value for x, value in zip(schema.arguments, args, strict=True)}
        tensors = [x for value in args for x in (value if isinstance(value, list) else [value]) if torch.is_tensor(x)]
        (dtype,) = {x.dtype for x in tensors}
        assert (given["mode"], given["hidden_size"], given["proj_size"], given["num_layers"]) == (3, 4, 0, 2)
        seen.append(dtype)
        return given

    def flatten(*args):
        given = named("_cudnn_rnn_flatten_weight", args)
        assert (given["input_size"], given["batch_first"], given["bidirectional"]) == (6, True, False)
        return torch.cat([x.flatten() for x in given["weight_arr"]])

    def run(*args):
        given = named("_cudnn_rnn", args)
        return given["input"], given["hx"], given["hx"][:0], given["hx"] + 1, given["weight_buf"]

    def gradients(*args):
        given = named("_cudnn_rnn_backward", args)
        assert torch.equal(given["reserve"], given["hx"] + 1)
        return given["grad_output"], None, None, given["weight"]

    monkeypatch.setattr(private, "flatten_rnn_weights", flatten)
    monkeypatch.setattr(recurrent, "_run_again", run)
    seen, x, h, weights = [], torch.ones(2, 5, 6), torch.ones(2, 2, 4), [torch.ones(12, 6), torch.ones(12, 4)]
    options = 3, 4, 0, 2, True, dropout, True, False, [], None
    flags(forward)
    with ape_torch.precision():
        out, last, _, reserve, buffer = recurrent._forward(run, x, weights, 2, torch.ones(120), h, None, *options)
        assert seen == ([torch.float64] * 2 if forward == "tf32" else [torch.float32])
        flags("tf32")
        arguments = x, weights, 2, buffer, h, None, out, out, None, None, *options, reserve, [True, False, False, True]
        if (forward, dropout) == ("ieee", 0.5):
            with refused(ValueError, "dropout of 0.5"):
                recurrent._backward(gradients, *arguments)
            return
        dx, dh, _, dweights = recurrent._backward(gradients, *arguments)
    assert (seen[-1], dh) == (torch.float64, None)
    assert {y.dtype for y in (out, last, dx, *dweights)} == {torch.float32}
