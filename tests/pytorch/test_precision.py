import copy
import warnings

import pytest

from tests.pytorch.support import agree, ape_torch, derivatives, doubles, leaves, network, torch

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
    "linear": (torch.nn.functional.linear, [(2, 5, 7), (3, 7), (3,)]),
}


class Unknown(torch.Tensor):
    pass


def under_autocast(x):
    with torch.autocast(x.device.type, torch.bfloat16):
        return x @ x


def in_place(x):
    out = torch.zeros_like(x)
    torch.mm(x, x, out=out)
    return out


def traced(x):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        return torch.jit.trace(lambda x: torch.conv2d(x[None], (x @ x)[None, None]), x, check_trace=False)(x)


LEFT = {
    "float64": lambda x: x.double() @ x.double(),
    "bfloat16": lambda x: x.bfloat16() @ x.bfloat16(),
    "autocast": under_autocast,
    "out": in_place,
    "sparse": lambda x: torch.mm(x.to_sparse(), x),
    "subclass": lambda x: x.as_subclass(Unknown) @ x,
    "beta of 0": lambda x: torch.addmm(x * torch.nan, x, x, beta=0),
    "functionalize": torch.func.functionalize(lambda x: x @ x),
    "jit.trace": traced,
    "conv1d": lambda x: torch.nn.functional.conv1d(x[None], x[None]),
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


def test_wrong_calls_raise_what_pytorch_raises(device):
    x = torch.ones(2, 3, 3, device=device)
    for call in (
        lambda: x[0] @ x[0, :2],
        lambda: torch.mm(x, x),
        lambda: torch.bmm(x, x[:1]),
        lambda: torch.addmm(x, x[0], x[0]),
        lambda: torch.baddbmm(x, x, x[:1]),
    ):
        with pytest.raises(RuntimeError) as expected:
            call()
        with ape_torch.precision("auto"), pytest.raises(RuntimeError) as raised:
            call()
        assert str(raised.value) == str(expected.value)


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
        if not inside:
            return a @ b
        with ape_torch.precision("fp32b"):
            return a @ b

    inputs = leaves(device, (6, 6), (6, 6))
    with ape_torch.precision("fp32f"):
        result = checkpoint(block, *inputs, use_reentrant=reentrant)
    result.square().sum().backward()
    agree([x.grad for x in inputs], derivatives(torch.mm, doubles(inputs))[1:3])
    assert algos.count("fp32b") == 4 * inside
