"""`ape.torch.scaled_dot_product_attention` under autograd, the compiler and checkpoints."""

from functools import partial

import pytest

from tests.support.errors import refused
from tests.support.pytorch import agree, ape_torch, compiled, derivatives, doubles, leaves, torch

THEIRS, OURS = torch.nn.functional.scaled_dot_product_attention, ape_torch.scaled_dot_product_attention
SHAPES = [(2, 4, 20, 16), (2, 4, 30, 16), (2, 4, 30, 8)]


def first_derivatives(function, inputs):
    torch.manual_seed(1)
    result = function(*inputs)
    return [result, *torch.autograd.grad(result.square().sum(), inputs)]


def written_out(*inputs, **options):
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return THEIRS(*inputs, **options)


@pytest.mark.parametrize(
    ("shapes", "options"),
    [
        ([(20, 16), (30, 16), (30, 8)], {"scale": 0.3}),
        ([(3, 20, 16), (1, 30, 16), (30, 8)], {"is_causal": True}),
        ([(3, 1, 4, 20, 16), (2, 2, 30, 16), (2, 2, 30, 8)], {"enable_gqa": True}),
        ([(2, 6, 20, 16), (2, 2, 30, 16), (2, 3, 30, 8)], {"enable_gqa": True}),
        ([(2, 2, 20, 160), (2, 2, 30, 160), (2, 2, 30, 160)], {}),
        ([*SHAPES, (4, 1, 30)], {}),
    ],
    ids=["matrices", "broadcast", "grouped", "grouped apart", "wide", "learned mask"],
)
@pytest.mark.parametrize("order", [first_derivatives, derivatives])
def test_values_and_derivatives(device, shapes, options, order):
    inputs = leaves(device, *shapes)
    agree(order(partial(OURS, **options), inputs), order(partial(written_out, **options), doubles(inputs)))


def test_one_tensor_as_all_three_and_a_frozen_one(device):
    x, frozen = *leaves(device, SHAPES[0]), torch.randn(SHAPES[0], device=device)
    ours = derivatives(lambda x: OURS(x / 2, x / 2, x) + OURS(frozen, *[x / 2] * 2), [x])
    agree(
        ours,
        derivatives(lambda x: written_out(x / 2, x / 2, x) + written_out(frozen.double(), *[x / 2] * 2), doubles([x])),
    )


@pytest.mark.parametrize(("variant", "expected"), [("upper_left", [0, 5]), ("lower_right", [5, 10])])
@pytest.mark.parametrize("wrap", [lambda function: function, compiled], ids=["eager", "compiled"])
def test_a_causal_bias_stands_for_its_mask(device, wrap, variant, expected):
    q, k, v = (torch.tensor(x, device=device)[None, None, :, None] for x in ([0.0] * 2, [0.0] * 3, [0.0, 10, 20]))
    bias = getattr(torch.nn.attention.bias, f"causal_{variant}")(2, 3)
    torch.testing.assert_close(wrap(OURS)(q, k, v, bias).flatten().tolist(), expected, check_dtype=False)
    with refused(ValueError, "is_causal=True"):
        OURS(q, k, v, bias, is_causal=True)


@pytest.mark.parametrize(("size", "scale"), [(1e-19, 1e37), (1e20, 1e-41)])
def test_a_scale_makes_up_for_the_sizes_under_a_learned_mask(device, size, scale):
    def function(attend, q, k, v, mask):
        return attend(q * size, k * size, v, mask, scale=scale)

    inputs = leaves(device, *SHAPES, (20, 30))
    agree(
        first_derivatives(partial(function, OURS), inputs),
        first_derivatives(partial(function, THEIRS), doubles(inputs)),
    )


def test_transforms(device):
    q, k, v = (x.detach() for x in leaves(device, *SHAPES))

    def results(function, q, k, v):
        mapped = torch.func.vmap(torch.func.grad(lambda q, k: function(q, k, v[0]).square().sum()))(q, k)
        return [mapped, *torch.func.jvp(lambda q: function(q, k, v), (q,), (q.flip(0),))]

    agree(results(OURS, q, k, v), results(written_out, q.double(), k.double(), v.double()))


def test_dropout_follows_the_generator_and_is_the_same_in_every_pass(device):
    q, k = leaves(device, (2, 4, 200, 64), (2, 2, 64, 64))
    identity = torch.eye(64, device=device).expand(2, 2, 64, 64).requires_grad_()
    dropping, inputs = partial(OURS, dropout_p=0.25, enable_gqa=True), [q, k, identity]
    ours = first_derivatives(dropping, inputs)
    is_kept = ours[0] != 0
    assert abs(is_kept.float().mean() - 0.75) < 0.01
    assert not torch.equal(dropping(*inputs) != 0, is_kept)

    def exact(q, k, v):
        return (q @ k.repeat_interleave(2, 1).mT / 8).softmax(-1) * is_kept / 0.75 @ v.repeat_interleave(2, 1)

    agree(ours, first_derivatives(exact, doubles(inputs)))
    torch.manual_seed(1)
    agree(derivatives(dropping, inputs), derivatives(exact, doubles(inputs)))


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_drops_the_same(device, reentrant):
    def gradients(function):
        torch.manual_seed(1)
        inputs = leaves(device, *SHAPES)
        function(*inputs).square().sum().backward()
        return [x.grad for x in inputs]

    dropping = partial(OURS, dropout_p=0.5)
    again = gradients(partial(torch.utils.checkpoint.checkpoint, dropping, use_reentrant=reentrant))
    assert all(map(torch.equal, again, gradients(dropping)))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("options", [{"is_causal": True, "scale": 0.2}, {"dropout_p": 0.5}], ids=str)
def test_it_compiles_into_one_graph(device, dynamic, options):
    def function(q, k, v):
        return OURS(q, k, v, torch.ones(k.shape[2], device=q.device), enable_gqa=True, **options)

    quick = compiled(function, dynamic=dynamic)
    for length in 20, 33:
        inputs = leaves(device, (2, 4, length, 16), (2, 2, length + 3, 16), (2, 2, length + 3, 8))
        agree(first_derivatives(quick, inputs), first_derivatives(function, inputs))


def test_the_operator_is_registered_soundly(device):
    torch.library.opcheck(torch.ops.ape.attention, (*leaves(device, *SHAPES), None, None, None, True, 0.0, "auto"))


def test_flops_are_counted(device):
    with torch.utils.flop_counter.FlopCounterMode(display=False) as counter:
        first_derivatives(OURS, leaves(device, *SHAPES))
    assert counter.get_total_flops() == 3.5 * 2 * 8 * 20 * 30 * (16 + 8)


@pytest.mark.gpu
@pytest.mark.hopper
def test_the_host_never_waits_and_a_graph_drops_anew():
    inputs, stream = leaves("cuda", *SHAPES), torch.cuda.Stream()

    def step():
        result = OURS(*inputs, dropout_p=0.5)
        return result.detach(), torch.autograd.grad(result.sum(), inputs)[2]

    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        result, dv = step()
    graph.replay()
    first = result.clone()
    graph.replay()
    assert not torch.equal(first, result)
    torch.testing.assert_close((dv * inputs[2]).sum(), result.sum(), rtol=0, atol=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize(("width", "most"), [pytest.param(64, 64 << 20, marks=pytest.mark.hopper), (160, 1 << 30)])
def test_memory_is_linear_in_the_length(width, most):
    inputs = leaves("cuda", *[(1, 1, 16384, width)] * 3)  # one matrix of scores takes 1 GiB
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    first_derivatives(OURS, inputs)
    assert torch.cuda.max_memory_allocated() - before < most


@pytest.mark.parametrize(
    ("changes", "builtin", "message"),
    [
        ({"key": torch.ones(2, 4, 30, 8)}, ValueError, "`key` has a width of 8 and `query` of 16"),
        ({"query": torch.ones(2, 8, 20, 16)}, ValueError, "pass enable_gqa=True"),
        ({"query": torch.ones(2, 6, 20, 16), "enable_gqa": True}, ValueError, "`key` has 4 heads, which do not divide"),
        ({"attn_mask": torch.ones(30, 20)}, ValueError, "`attn_mask` has shape"),
        ({"attn_mask": torch.ones(20, 30).half()}, TypeError, "`attn_mask` must be torch.bool or torch.float32"),
        ({"attn_mask": [True]}, TypeError, "`attn_mask` must be a tensor"),
        ({"value": torch.ones(2, 4, 30, 8).double()}, TypeError, "`value` is torch.float64"),
        ({"dropout_p": 1.5}, ValueError, "`dropout_p` must lie between 0 and 1"),
        ({"is_causal": "no"}, TypeError, "`is_causal`"),
        ({"algo": "int16"}, ValueError, "`algo`"),
    ],
)
def test_errors_name_the_argument(changes, builtin, message):
    with refused(builtin, message):
        OURS(**dict(zip(("query", "key", "value"), map(torch.ones, SHAPES), strict=True)) | changes)
