import pytest

import ape
from tests.support.errors import refused
from tests.support.pytorch import agree, ape_torch, derivatives, doubles, leaves, torch

LINEAR = torch.nn.functional.linear
PRODUCTS = [
    ((5, 7), (7, 3)),
    ((7,), (7,)),
    ((7,), (2, 7, 3)),
    ((2, 5, 7), (7,)),
    ((2, 4, 5, 7), (7, 3)),
    ((5, 7), (2, 7, 3)),
    ((2, 1, 5, 7), (4, 7, 3)),
    ((0, 5, 7), (7, 3)),
    ((5, 0), (0, 3)),
]
LAYERS = [
    ((5, 7), (3, 7)),
    ((5, 7), (3, 7), (3,)),
    ((2, 5, 7), (3, 7), (3,)),
    ((7,), (3, 7), (3,)),
    ((5, 7), (3, 7), (5, 1)),
    ((2, 5, 7), (7,), ()),
    ((5, 0), (3, 0), (3,)),
]


def emulated(*inputs):
    return ape_torch.linear(*inputs, algo="fp32b")


def test_the_public_names():
    assert ape_torch.__all__ == [
        *(f"conv{kind}{axes}d" for kind in ("", "_transpose") for axes in (1, 2, 3)),
        "linear",
        "matmul",
        "precision",
        "scaled_dot_product_attention",
    ]


@pytest.mark.parametrize("algo", ["auto", "fp32f"])
@pytest.mark.parametrize("shapes", PRODUCTS, ids=str)
def test_matmul_and_two_derivatives(device, shapes, algo):
    inputs = leaves(device, *shapes)
    ours = derivatives(lambda a, b: ape_torch.matmul(a, b, algo=algo), inputs)
    agree(ours, derivatives(torch.matmul, doubles(inputs)))


@pytest.mark.parametrize("algo", ["auto", "fp32f"])
@pytest.mark.parametrize("shapes", LAYERS, ids=str)
def test_linear_and_two_derivatives(device, shapes, algo):
    inputs = leaves(device, *shapes)
    ours = derivatives(lambda *x: ape_torch.linear(*x, algo=algo), inputs)
    agree(ours, derivatives(lambda x, w, bias=0: x @ w.t() + bias, doubles(inputs)))


@pytest.mark.parametrize("shapes", [((5, 7), (7, 3)), ((2, 5, 7), (1, 7, 3), (1, 1, 3))], ids=str)
def test_opcheck(device, shapes):
    inputs = (*leaves(device, *shapes), None)[:3]
    assert set(torch.library.opcheck(torch.ops.ape.product.default, inputs, {"algo": "fp32f"}).values()) == {"SUCCESS"}


@pytest.mark.parametrize("algo", ["FP32T", ape.Algo.FP32T])
def test_backward_uses_the_algo_of_forward(device, algos, algo):
    result = ape_torch.matmul(*leaves(device, (5, 7), (7, 3)), algo=algo)
    with ape_torch.precision("tf32"):
        result.sum().backward()
    assert algos == ["fp32t"] * 3


def test_a_frozen_layer_keeps_no_input(device):
    (x,), saved = leaves(device, (5, 7)), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.shape), lambda x: x):
        emulated(x, torch.ones(3, 7, device=device))
    assert saved == [(7, 3)]


def test_a_gradient_is_laid_out_like_its_weight(device):
    x, weight = leaves(device, (2, 5, 7), (3, 7))
    assert torch.autograd.grad(emulated(x, weight).sum(), weight)[0].is_contiguous()


def test_tf32_switched_on_between_forward_and_backward(device):
    inputs = leaves(device, (128, 256), (64, 256), (64,))
    loss = ape_torch.linear(*inputs).square().sum()
    gpu, cpu = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul
    before = gpu.fp32_precision, cpu.fp32_precision
    try:
        gpu.fp32_precision, cpu.fp32_precision = "tf32", "bf16"
        gradients = torch.autograd.grad(loss, inputs)
        assert (gpu.fp32_precision, cpu.fp32_precision) == ("tf32", "bf16")
    finally:
        gpu.fp32_precision, cpu.fp32_precision = before
    agree(gradients, derivatives(LINEAR, doubles(inputs))[1:4])


@pytest.mark.parametrize("axes", [(0, None, None), (None, 2, None), (None, None, 1), (1, 0, 0)], ids=str)
def test_vmap(device, algos, axes):
    shapes = [(5, 7), (3, 7), (3,)]
    inputs = leaves(device, *(s if i is None else (*s[:i], 4, *s[i:]) for s, i in zip(shapes, axes, strict=True)))
    torch.vmap(emulated, axes)(*inputs)
    assert len(algos) == 1
    agree(derivatives(torch.vmap(emulated, axes), inputs), derivatives(torch.vmap(LINEAR, axes), doubles(inputs)))


@pytest.mark.parametrize("outer", ["jacrev", "jacfwd"])
@pytest.mark.parametrize("inner", ["jacrev", "jacfwd"])
def test_hessians_by_torch_func(device, outer, inner):
    def hessian(linear, x, bias):
        return getattr(torch.func, outer)(getattr(torch.func, inner)(lambda x: linear(x, x, bias).square().sum()))(x)

    inputs = leaves(device, (3, 4), (3,))
    agree([hessian(emulated, *inputs)], [hessian(LINEAR, *doubles(inputs))])


def test_a_gradient_for_each_sample(device):
    def each(linear, x, weight):
        return torch.vmap(torch.func.grad(lambda w, row: linear(row, w).square().sum()), (None, 0))(weight, x)

    inputs = leaves(device, (5, 7), (3, 7))
    agree([each(emulated, *inputs)], [each(LINEAR, *doubles(inputs))])


def test_forward_mode(device):
    x, dx, weight = (x.detach() for x in leaves(device, (5, 7), (5, 7), (3, 7)))
    forward_ad = torch.autograd.forward_ad
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(emulated(forward_ad.make_dual(x, dx), weight)).tangent
    agree([tangent], [LINEAR(dx.double(), weight.double())])


def test_an_infinite_input_leaves_its_tangent_finite(device):
    x, dx, weight = (x.detach() for x in leaves(device, (5, 7), (5, 7), (3, 7)))
    x[0, 0] = torch.inf
    agree([torch.func.jvp(lambda x: emulated(x, weight), (x,), (dx,))[1]], [LINEAR(dx.double(), weight.double())])


def test_linearize(device):
    x, dx, weight = (x.detach() for x in leaves(device, (5, 7), (5, 7), (3, 7)))
    agree([torch.func.linearize(lambda x: emulated(x, weight), x)[1](dx)], [LINEAR(dx.double(), weight.double())])


def test_a_vectorized_jacobian(device):
    def jacobians(linear, inputs):
        return torch.autograd.functional.jacobian(linear, tuple(inputs), vectorize=True)

    inputs = leaves(device, (2, 3, 4), (2, 4), (2,))
    agree(jacobians(emulated, inputs), jacobians(LINEAR, doubles(inputs)))


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "shapes", "options"),
    [
        ("linear", [(256, 512), (128, 512), (128,)], {}),
        ("conv2d", [(8, 32, 16, 16), (64, 32, 3, 3), (64,)], {"stride": 2, "padding": 1}),
    ],
)
def test_a_cuda_graph_of_forward_and_backward_replays_new_values(name, shapes, options):
    if not torch.cuda.is_available():
        pytest.skip("this build of PyTorch has no CUDA")
    torch.manual_seed(0)
    inputs = leaves("cuda", *shapes)

    def step():
        return torch.autograd.grad(getattr(ape_torch, name)(*inputs, **options, algo="fp32b").square().sum(), inputs)

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph, stream=stream):
        gradients = step()
    inputs[0].detach().normal_()
    graph.replay()
    agree(gradients, derivatives(lambda *x: getattr(torch.nn.functional, name)(*x, **options), doubles(inputs))[1:4])


def test_errors():
    x = torch.ones(3, 3)
    for builtin, pattern, call in [
        (TypeError, "`b` must be a tensor", lambda: ape_torch.matmul(x, x.numpy())),
        (TypeError, "`a` is torch.float64", lambda: ape_torch.matmul(x.double(), x)),
        (TypeError, "`a` is sparse", lambda: ape_torch.matmul(x.to_sparse(), x)),
        (ValueError, "`b` is on meta", lambda: ape_torch.matmul(x, x.to("meta"))),
        (ValueError, "do not multiply", lambda: ape_torch.matmul(x, x[:2])),
        (ValueError, "do not multiply", lambda: ape_torch.matmul(x[0, 0], x)),
        (ValueError, "`weight`", lambda: ape_torch.linear(x, x[None])),
        (ValueError, "`bias` has shape", lambda: ape_torch.linear(x, x, x[:2])),
        (ValueError, "Unknown `algo`", lambda: ape_torch.precision("fast")),
        (ValueError, "cannot multiply float32", lambda: ape_torch.matmul(x, x, algo="int16")),
        (TypeError, "`algo` must be a name", lambda: ape_torch.precision(None)),
    ]:
        with refused(builtin, pattern):
            call()


def test_a_call_that_nothing_watches_has_the_operators_bits_and_a_profile_names_it(device):
    a, b = (x.detach() for x in leaves(device, (5, 70), (70, 3)))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        watched = ape_torch.matmul(a, b, algo="fp32f")
    assert "ape::product" in {event.name for event in profile.events()}
    assert torch.equal(ape_torch.matmul(a, b, algo="fp32f"), watched)
