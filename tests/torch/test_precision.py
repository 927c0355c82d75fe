import contextlib
import copy
from concurrent.futures import ThreadPoolExecutor

import pytest

import ape
from tests.support.errors import refused
from tests.support.process import run_python
from tests.support.pytorch import agree, ape_torch, derivatives, doubles, leaves, network, torch

checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint

MATRICES, BATCHES, ADDED = [(5, 7), (7, 3)], [(2, 5, 7), (2, 7, 3)], [(3,), (5, 7), (7, 3)]
ROUTED = {
    "@": (lambda a, b: a @ b, BATCHES),
    "matmul": (torch.matmul, [(7,), (2, 7, 3)]),
    "matmul by name": (lambda a, b: torch.matmul(other=b, input=a), MATRICES),
    "Tensor.matmul": (lambda a, b: a.matmul(b), MATRICES),
    "linalg.matmul": (torch.linalg.matmul, MATRICES),
    "mm": (torch.mm, MATRICES),
    "Tensor.mm": (lambda a, b: a.mm(mat2=b), MATRICES),
    "bmm": (torch.bmm, BATCHES),
    "Tensor.bmm": (lambda a, b: a.bmm(b), BATCHES),
    "addmm": (torch.addmm, ADDED),
    "Tensor.addmm": (lambda c, a, b: c.addmm(a, b, beta=0.5, alpha=-3), ADDED),
    "baddbmm": (torch.baddbmm, [(2, 1, 3), *BATCHES]),
    "Tensor.baddbmm": (lambda c, a, b: c.baddbmm(a, batch2=b, alpha=0.5), [(5, 3), *BATCHES]),
    "conv2d": (lambda x, w, b: torch.nn.functional.conv2d(x, w, b, 2, padding=1), [(2, 3, 6, 6), (4, 3, 3, 3), (4,)]),
    "conv1d": (torch.conv1d, [(2, 3, 6), (4, 3, 3)]),
    "conv_transpose3d": (torch.conv_transpose3d, [(2, 3, 2, 3, 4), (3, 4, 2, 2, 2), (4,)]),
    "linear": (torch.nn.functional.linear, [(2, 5, 7), (3, 7), (3,)]),
}


def under_autocast(x):
    with torch.autocast(x.device.type, torch.bfloat16):
        return x @ x


LEFT = {
    "float64": lambda x: x.double() @ x.double(),
    "bfloat16": lambda x: x.bfloat16() @ x.bfloat16(),
    "autocast": under_autocast,
    "sparse": lambda x: torch.mm(x.to_sparse(), x),
    "conv2d in float64": lambda x: torch.conv2d(x[None].double(), x[None, None].double()),
}


@pytest.mark.parametrize("name", ROUTED)
def test_what_is_routed(device, algos, name):
    function, shapes = ROUTED[name]
    inputs = leaves(device, *shapes)
    with ape_torch.precision("fp32f"):
        function(*inputs)
        assert algos == ["fp32f"]
        ours = derivatives(function, inputs)
    agree(ours, derivatives(function, doubles(inputs)))


@pytest.mark.parametrize("name", LEFT)
def test_what_is_left_to_pytorch(device, algos, name):
    x = torch.randn(4, 4, device=device)
    with ape_torch.precision("fp32f"):
        result = LEFT[name](x)
    torch.testing.assert_close(result, LEFT[name](x), rtol=0, atol=0)
    assert algos == []


def test_contexts_nest_and_end(device, algos):
    x = torch.ones(3, 3, device=device)
    with ape_torch.precision("fp32f"), torch.inference_mode():
        with pytest.raises(KeyError), ape_torch.precision("fp32b"):
            raise KeyError(x @ x)
        ape_torch.matmul(x @ x, x, algo="fp32t")
    x.mm(x)
    assert algos == ["fp32b", "fp32f", "fp32t"]


def test_a_model_its_state_and_the_flags_are_unchanged(device, algos):
    def flags():
        backends = torch.backends
        return [x.fp32_precision for x in (backends, backends.cuda.matmul, backends.cudnn, backends.mkldnn.matmul)]

    model, x, before = network(device), torch.randn(2, 5, 8, device=device), flags()
    state, exact = copy.deepcopy(model.state_dict()), copy.deepcopy(model).double()
    with ape_torch.precision("fp32f"):
        loss = model(x).square().sum()
        assert flags() == before
    loss.backward()
    exact(x.double()).square().sum().backward()
    assert algos == ["fp32f"] * 5
    agree([p.grad for p in model.parameters()], [p.grad for p in exact.parameters()])
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert flags() == before


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("inside", [False, True])
def test_checkpoints(device, algos, inside, reentrant):
    """Square operands, so that PyTorch would not notice if one were taken for the other."""

    def block(a, b):
        with ape_torch.precision("fp32b") if inside else contextlib.nullcontext():
            return (a @ b).sin()

    inputs = leaves(device, (6, 6), (6, 6))
    with ape_torch.precision("fp32f"):
        result = checkpoint(block, *inputs, use_reentrant=reentrant)
    result.square().sum().backward()
    agree([x.grad for x in inputs], derivatives(lambda a, b: (a @ b).sin(), doubles(inputs))[1:3])
    assert algos == ["fp32b" if inside else "fp32f"] * 4


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_block_inside_a_checkpoint_reaches_no_further(reentrant):
    """In a process of its own, so that the checkpoint begins before any block has."""
    code = f"""
        import torch, ape.torch
        from torch.utils.checkpoint import checkpoint

        def block(x):
            y = x @ x
            with ape.torch.precision("tf32"):
                return y @ x

        x = torch.randn(8, 8, requires_grad=True)
        checkpoint(block, x, use_reentrant={reentrant}).sum().backward()
        print(torch.equal(x.grad, *torch.autograd.grad(block(x).sum(), x)))
    """
    assert run_python(code).split() == ["True"]


def test_a_function_with_its_own_backward(device, algos):
    class Square(torch.autograd.Function):
        @staticmethod
        @torch.amp.custom_fwd(device_type=device)
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x @ x

        @staticmethod
        def backward(ctx, grad):
            (x,) = ctx.saved_tensors
            return grad @ x.T + x.T @ grad

    (x,) = leaves(device, (4, 4))
    with ape_torch.precision("fp32f"):
        result = Square.apply(x)
    result.sum().backward()
    assert algos == ["fp32f"] * 3


def test_a_graph_from_outside_the_block_stays_outside(device, algos):
    (x,) = leaves(device, (4, 4))
    result = x @ x
    with ape_torch.precision("tf32"):
        (result @ x).sum().backward()
    assert algos == ["tf32"] * 3


def test_other_threads_stay_outside(device, algos):
    (x,) = leaves(device, (4, 4))
    with ape_torch.precision("tf32"), ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: (x @ x).sum().backward()).result()
    assert algos == []


def test_gradients_outlast_disable(device, algos):
    (x,) = leaves(device, (4, 4))
    with ape_torch.precision("fp32f"):
        result = x @ x
    ape.disable()
    result.sum().backward()
    assert algos == ["fp32f"] * 3


def test_as_a_decorator(device, algos):
    @ape_torch.precision("fp32b")
    def power(x, n):
        """By recursion."""
        return x if n == 1 else x @ power(x, n - 1)

    x = torch.randn(4, 4, device=device)
    agree([power(x, 3)], [x.double().matrix_power(3)])
    x @ x
    assert (algos, power.__doc__) == (["fp32b"] * 2, "By recursion.")

    def powers():
        yield x @ x

    with refused(TypeError, "cannot decorate powers"):
        ape_torch.precision()(powers)


def small_layers(x, weight, w):
    return torch.nn.functional.linear(torch.conv2d(x, weight, padding=1).flatten(2), w)


def test_by_default_small_calls_are_pytorchs_own(device, algos, flags):
    inputs = leaves(device, (4, 32, 8, 8), (32, 32, 3, 3), (48, 64))
    with ape_torch.precision():
        result = small_layers(*inputs)
    assert torch.equal(result, small_layers(*inputs))
    result.sum().backward()
    assert algos == []


@pytest.mark.parametrize("from_the_start", [False, True])
def test_it_stays_fp32_whatever_the_flags(device, algos, flags, from_the_start):
    inputs = leaves(device, (4, 32, 8, 8), (32, 32, 3, 3), (48, 64))
    exact = derivatives(small_layers, doubles(inputs))[:4]
    flags("tf32" if from_the_start else "ieee")
    with ape_torch.precision():
        result = small_layers(*inputs)
    flags("tf32")
    agree([result, *torch.autograd.grad(result.square().sum(), inputs)], exact)
    assert len(algos) == 4 + from_the_start * (1 + (device == "cpu"))
