"""A routed program behaves as a plain one, under `enable` and under `precision` alike."""

import copy
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import ape
from tests.support.pytorch import (
    agree,
    ape_torch,
    derivatives,
    doubles,
    enabled,
    leaves,
    needs_torchscript,
    network,
    taken,
    torch,
)

checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint
FlopCounterMode = pytest.importorskip("torch.utils.flop_counter").FlopCounterMode


@pytest.fixture(params=["enable", "precision"])
def routed(request):
    ape.enable()  # which starts the report afresh
    ape.disable()
    return partial(enabled if request.param == "enable" else ape_torch.precision, "fp32f")


def scripted(function, *inputs):
    with warnings.catch_warnings(action="ignore"):
        return torch.jit.trace(function, inputs, check_trace=False)


def into(a, b):
    with torch.no_grad():
        return torch.mm(a, b, out=a.new_empty(0))


def into_a_view(a, b):
    whole = torch.cat([a, b])
    whole[2:8].addmm_(a, b, beta=0.5, alpha=-2)
    return whole


CALLS = {
    "einsum": lambda a, b: torch.einsum("ij,kj->ki", a, b),
    "cdist": lambda a, b: torch.cdist(a, b, compute_mode="use_mm_for_euclid_dist"),
    "in place": lambda a, b: a.clone().addmm_(a, b),
    "into a view": into_a_view,
    "addbmm": lambda a, b: torch.addbmm(a, a.expand(2, -1, -1), b.expand(2, -1, -1)),
    "a vector": lambda a, b: a @ b[0],
    "beta of 0": lambda a, b: torch.addmm(a.detach() * torch.nan, a, b, beta=0),
    "complex": lambda a, b: torch.view_as_real(torch.complex(a, b).mH @ torch.complex(b, a)),
    "complex scalars": lambda a, b: torch.view_as_real(torch.addmm(*[torch.complex(a, b)] * 3, beta=1j, alpha=2 - 1j)),
    "vmap": torch.vmap(lambda a, b: a.view(2, 3) @ b.view(3, 2)),
    "functionalize": torch.func.functionalize(torch.mm),
    "TorchScript": lambda a, b: scripted(lambda a, b: torch.conv2d((a @ b)[None, None], b[None, None, :3]), a, b)(a, b),
}


@pytest.mark.parametrize("name", [pytest.param(x, marks=needs_torchscript) if x == "TorchScript" else x for x in CALLS])
def test_no_product_escapes(device, routed, name):
    inputs = leaves(device, (6, 6), (6, 6))

    def gradients(inputs):
        result = CALLS[name](*inputs)
        return [result, *torch.autograd.grad(result.square().sum(), inputs)]

    with routed():
        ours = gradients(inputs)
    assert ape.report().share == 1
    assert taken() >= 2
    agree(ours, gradients(doubles(inputs)))


def test_out_grows(device, routed):
    inputs = leaves(device, (6, 5), (5, 4))
    with routed():
        agree([into(*inputs)], [into(*doubles(inputs))])
    assert taken() == 1


def test_an_out_of_another_size_is_resized_with_pytorchs_warning(device, routed):
    a, out = torch.randn(4, 4, device=device), torch.empty(3, device=device)
    with routed(), pytest.warns(UserWarning, match="was resized"):
        torch.mm(a, a, out=out)
    assert taken() == 1
    agree([out], [a.double() @ a.double()])


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("transposed", [False, True])
def test_second_derivatives_of_a_convolution(device, routed, transposed, layout):
    def layer(x, weight, bias):
        return torch.convolution(
            x.contiguous(memory_format=layout),
            weight,
            bias,
            (2, 3),
            (1, 0),
            (1, 2),
            transposed,
            (1, 2) if transposed else (0, 0),
            2,
        )

    inputs = leaves(device, (2, 6, 7, 9), (6, 3, 3, 2), (6,))
    with routed():
        ours = derivatives(layer, inputs)
    assert ape.report().share == 1
    agree(ours, derivatives(layer, doubles(inputs)))


@needs_torchscript
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_trace_passes_its_own_check(device, routed):
    model, x = torch.nn.Conv2d(3, 4, 3, device=device), torch.randn(1, 3, 5, 5, device=device)
    with routed():
        assert torch.equal(torch.jit.trace(model, x)(x), model(x))


def test_a_grouped_product(device, routed):
    x, experts = inputs = leaves(device, (12, 8), (3, 8, 4))
    with routed():
        result = torch._grouped_mm(x, experts, torch.tensor([4, 4, 12], dtype=torch.int32, device=device))
        gradients = torch.autograd.grad(result.square().sum(), inputs)
    assert ape.report().share == 1
    agree([result, *gradients], derivatives(lambda x, w: torch.cat([x[:4] @ w[0], x[4:] @ w[2]]), doubles(inputs))[:3])


def test_a_result_is_no_view(device, routed):
    w, vector, x = leaves(device, (4, 5), (5,), (4,))
    with routed():
        with torch.no_grad():
            y = w @ vector
        y += x
    assert taken() == 1
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], torch.ones_like(x))


@pytest.mark.parametrize("product", [torch.mm, partial(ape_torch.matmul, algo="fp32f")], ids=["routed", "explicit"])
def test_a_sparse_gradient(device, routed, product):
    inputs, index = leaves(device, (4, 5), (5, 6)), torch.randint(6, (4, 2), device=device)

    def gradients(product, inputs):
        found = torch.autograd.grad(torch.gather(product(*inputs), 1, index, sparse_grad=True).sum(), inputs)
        return [x.to_dense() for x in found]

    with routed():
        ours = gradients(product, inputs)
    agree(ours, gradients(torch.mm, doubles(inputs)))


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("activation", ["relu", "gelu"])
def test_the_fast_path_takes_a_nested_tensor(device, routed, activation):
    layer = torch.nn.TransformerEncoderLayer(16, 2, 32, activation=activation, batch_first=True, device=device).eval()
    x = torch.nested.nested_tensor([torch.randn(length, 16, device=device) for length in (3, 5)])
    with torch.no_grad():
        expected = layer(x)
        with routed():
            result = layer(x)
    assert taken() >= 4
    agree(result.unbind(), [x.double() for x in expected.unbind()])


def test_a_flop_counter_sees_what_the_report_does(device, routed):
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3, 2), torch.nn.Flatten(), torch.nn.Linear(36, 5)).to(device)
    (x,) = leaves(device, (2, 3, 8, 8))

    def counted():
        with FlopCounterMode(display=False) as counter:
            model(x).sum().backward()
        return counter.get_total_flops()

    with routed():
        flops = counted()
    assert flops == counted() == sum(row.flops for row in ape.report().rows if row.reason is None) > 0


def test_a_flop_counter_sees_the_explicit_functions(device):
    x, weight, w = leaves(device, (2, 4, 8, 8), (6, 2, 3, 3), (5, 6))
    counts = []
    for functions in (ape_torch, torch.nn.functional):
        with FlopCounterMode(display=False) as counter:
            functions.linear(functions.conv2d(x, weight, groups=2), w)
        counts.append(counter.get_total_flops())
    assert counts[0] == counts[1] > 0


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpointed_model_is_routed_whole(device, routed, reentrant):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.LlamaConfig(**sizes, vocab_size=50, attn_implementation="eager")
    model, tokens = transformers.LlamaForCausalLM(config).to(device).train(), torch.randint(50, (2, 8), device=device)
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})
    with FlopCounterMode(display=False) as counter:
        model(tokens, labels=tokens).loss.backward()
    expected = [x.grad.double() for x in model.parameters()]
    model.zero_grad()
    with routed():
        loss = model(tokens, labels=tokens).loss
        if routed.func is enabled:
            loss.backward()
    if routed.func is not enabled:
        loss.backward()
    assert sum(row.flops for row in ape.report().rows if row.reason is None) == counter.get_total_flops()
    agree([x.grad for x in model.parameters()], expected)


@pytest.mark.parametrize(
    ("device", "backend"),
    [("cpu", backend) for backend in ("eager", "aot_eager")]
    + [pytest.param("cuda", backend, marks=pytest.mark.gpu) for backend in ("eager", "aot_eager", "inductor")],
    indirect=["device"],
)
def test_compiled_code(device, routed, backend):
    model, x = network(device), torch.randn(5, 8, device=device)
    exact = copy.deepcopy(model).double()
    exact(x.double()).square().sum().backward()
    torch.compiler.reset()
    fast = torch.compile(model, backend=backend, fullgraph=True)
    with routed():
        fast(x).sum().backward()  # Inductor times products of its own as it compiles
        model.zero_grad()
        before = taken()
        fast(x).square().sum().backward()
    assert taken() - before == 5
    agree([p.grad for p in model.parameters()], [p.grad for p in exact.parameters()])


def test_forward_mode(device, routed):
    a, b, tangent = (x.detach() for x in leaves(device, (4, 5), (5, 6), (4, 5)))
    with routed(), torch.no_grad(), torch.autograd.forward_ad.dual_level():
        result = torch.autograd.forward_ad.unpack_dual(torch.autograd.forward_ad.make_dual(a, tangent) @ b)
    assert ape.report().share == 1
    agree(result, [a.double() @ b.double(), tangent.double() @ b.double()])


def test_backward_on_another_thread(device, routed):
    inputs = leaves(device, (5, 7), (7, 3))
    with routed(), ThreadPoolExecutor(1) as pool:
        gradients = pool.submit(torch.autograd.grad, torch.mm(*inputs).square().sum(), inputs).result()
    assert taken() == 3
    agree(gradients, derivatives(torch.mm, doubles(inputs))[1:3])


def test_a_subclass_keeps_its_type(device, routed):
    class Marked(torch.Tensor):
        pass

    x = torch.randn(4, 4, device=device)
    with routed():
        result = x.as_subclass(Marked) @ x
    assert (type(result), taken()) == (Marked, 1)
    agree([result.as_subclass(torch.Tensor)], [x.double() @ x.double()])


def test_wrong_calls_raise_what_pytorch_raises(device, routed):
    x, images = torch.ones(2, 3, 3, device=device), torch.ones(1, 2, 5, 5, device=device)
    for call in (
        lambda: x[0] @ x[0, :2],
        lambda: x[0] @ x[0].double(),
        lambda: x[0] @ x[0].half(),
        lambda: torch.mm(x, x),
        lambda: torch.mm(x[0], x[0, 0, 0]),
        lambda: torch.mm(x[0], x[0], out=x[0].double()),
        lambda: torch.mm(x[0], x[0], out=x.new_empty(0, dtype=torch.float64)),
        lambda: torch.bmm(x, x[:1]),
        lambda: torch.addmm(x, x[0], x[0]),
        lambda: torch.addmm(x[0], x[0], x[0], alpha=1j),
        lambda: x[0, :1].clone().addmm_(x[0], x[0]),
        lambda: torch.baddbmm(x, x, x[:1]),
        lambda: torch.conv2d(images, images, stride=0),
        lambda: torch.conv2d(images, images, dilation=0),
        lambda: torch.conv2d(images, images, padding=(1, 1, 1)),
        lambda: torch.conv2d(images, images, groups=2),
        lambda: torch.conv2d(images, images, x[0, 0]),
        lambda: torch.conv2d(images, images, x[0, 0, :1].double()),
        lambda: torch.conv2d(images[..., :4], images),
        lambda: torch.addmm(x[0], x[0], x[0], alpha=1e300),
        lambda: torch.conv_transpose2d(images[:, :1], images, padding=5),
        lambda: torch.conv_transpose2d(images[:, :1], images, bias=x[0, 0, :2].double()),
    ):
        with pytest.raises(RuntimeError) as expected:
            call()
        with routed(), pytest.raises(expected.type) as raised:
            call()
        assert str(raised.value) == str(expected.value)
