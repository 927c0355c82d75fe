import copy
import warnings

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from ape.api import shortcut
from tests.pytorch.support import agree, ape_torch, derivatives, doubles, leaves, network_of_convolutions, torch
from tests.support.errors import refused

LAYERS = {
    "plain": ([(2, 3, 6, 7), (4, 3, 3, 3), (4,)], {"padding": 1}),
    "stride 2": ([(2, 3, 8, 8), (4, 3, 3, 3), (4,)], {"stride": 2, "padding": 1}),
    "stem": ([(2, 3, 12, 12), (4, 3, 7, 7)], {"stride": 2, "padding": 3}),
    "shortcut": ([(2, 3, 8, 8), (4, 3, 1, 1)], {"stride": 2}),
    "patches": ([(2, 3, 12, 8), (4, 3, 4, 4), (4,)], {"stride": 4, "padding": "valid"}),
    "same": ([(2, 3, 6, 7), (4, 3, 2, 4), (4,)], {"padding": "same", "dilation": (3, 1)}),
    "groups": ([(2, 4, 9, 7), (6, 2, 3, 2), (6,)], {"stride": (2, 3), "padding": (0, 4), "dilation": 2, "groups": 2}),
    "depthwise": ([(2, 3, 6, 6), (3, 1, 3, 3), (3,)], {"padding": [1], "groups": 3}),
    "one image": ([(3, 6, 7), (4, 3, 3, 3), (4,)], {}),
    "no images": ([(0, 4, 6, 7), (4, 2, 3, 3), (4,)], {"stride": 2, "groups": 2}),
    "only padding": ([(2, 3, 2, 2), (4, 3, 1, 1), (4,)], {"stride": 9, "padding": 2}),
}
SHAPES, GEOMETRY = LAYERS["groups"]


def theirs(*inputs, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Using padding='same'")
        return torch.conv2d(*inputs, **options)


def emulated(*inputs):
    return ape_torch.conv2d(*inputs, **GEOMETRY, algo="fp32b")


def reference(*inputs):
    return torch.conv2d(*inputs, **GEOMETRY)


@pytest.mark.parametrize("algo", ["auto", "fp32f"])
@pytest.mark.parametrize("name", LAYERS)
def test_conv2d_and_two_derivatives(device, name, algo):
    shapes, options = LAYERS[name]
    inputs = leaves(device, *shapes)
    ours = derivatives(lambda *x: ape_torch.conv2d(*x, **options, algo=algo), inputs)
    agree(ours, derivatives(lambda *x: theirs(*x, **options), doubles(inputs)))


@st.composite
def layers(draw):
    def pair(least, most):
        return draw(st.tuples(st.integers(least, most), st.integers(least, most)))

    groups, batch, (c, k) = draw(st.integers(1, 3)), draw(st.integers(1, 3)), pair(1, 3)
    size, taps, dilation = pair(1, 12), pair(1, 4), pair(1, 3)
    if draw(st.integers(0, 4)) == 4:
        stride, padding = 1, "same"
    else:
        stride, padding = pair(1, 4), pair(0, 4)
        assume(all(n + 2 * p > (t - 1) * d for n, p, t, d in zip(size, padding, taps, dilation, strict=True)))
    shapes = [(batch, groups * c, *size), (groups * k, c, *taps), (groups * k,)][: draw(st.integers(2, 3))]
    return shapes, {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}


@settings(max_examples=150)
@given(layer=layers(), channels_last=st.booleans())
def test_any_geometry(device, layer, channels_last):
    """Small integers, so that every entry must be exact."""
    shapes, options = layer
    inputs = [torch.randint(-8, 9, shape, device=device).float() for shape in shapes]
    if channels_last:
        inputs[0] = inputs[0].contiguous(memory_format=torch.channels_last)
    wide = doubles(x.cpu().contiguous() for x in inputs)
    result = ape_torch.conv2d(*(x.requires_grad_() for x in inputs), **options, algo="fp32f")
    exact = theirs(*wide, **options)
    grad = torch.randint(-8, 9, exact.shape).double()
    ours = [result, *torch.autograd.grad(result, inputs, grad.to(result))]
    expected = [exact, *torch.autograd.grad(exact, wide, grad)]
    torch.testing.assert_close([x.cpu().double() for x in ours], expected, rtol=0, atol=0)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(
    ("name", "shapes", "size"),
    [
        ("conv2d", [(2, 4, 8, 7), (6, 2, 3, 2), (1, 6, 1, 1)], [4, 7]),
        ("conv2d_input_gradient", [(2, 6, 4, 7), (6, 2, 3, 2)], [8, 7]),
        ("conv2d_weight_gradient", [(2, 4, 8, 7), (2, 6, 4, 7)], [3, 2]),
    ],
)
def test_opcheck(device, name, shapes, size, channels_last):
    options = {"size": size, "stride": [2, 1], "padding": [1, 1], "dilation": [1, 2], "groups": 2}
    options |= {"channels_last": channels_last, "algo": "fp32f"}
    outcomes = torch.library.opcheck(
        getattr(torch.ops.ape, name).default, (*leaves(device, *shapes), None)[:3], options
    )
    assert set(outcomes.values()) == {"SUCCESS"}


@pytest.mark.parametrize("last", [(), (0,), (1,), (0, 1)], ids=str)
@pytest.mark.parametrize("taps", [1, 3])
def test_the_memory_format_is_pytorchs(device, taps, last):
    inputs = leaves(device, (2, 8, 6, 7), (16, 8, taps, taps))
    inputs = [x.to(memory_format=torch.channels_last) if i in last else x for i, x in enumerate(inputs)]
    result = ape_torch.conv2d(*inputs)
    assert result.stride() == torch.conv2d(*inputs).stride()
    assert torch.autograd.grad(result.sum(), inputs[0])[0].is_contiguous() == (not last)


@pytest.mark.parametrize("name", ["plain", "stride 2", "stem", "shortcut", "patches", "same", "groups"])
def test_no_operand_is_copied(device, monkeypatch, name):
    (shapes, options), read, run = LAYERS[name], set(), shortcut.run_in_a_kernel
    x, weight = leaves(device, *shapes[:2])
    result = ape_torch.conv2d(x, weight, **options)
    grad = torch.randn_like(result)

    def recording(planned, arrays, others):
        read.update(x.data_ptr() for x in arrays[:2])
        return run(planned, arrays, others)

    monkeypatch.setattr(shortcut, "run_in_a_kernel", recording)
    torch.autograd.grad(result, (x, weight), grad)
    assert read == {x.data_ptr(), weight.data_ptr(), grad.data_ptr()}


def test_backward_uses_the_algo_of_forward(device, algos):
    shapes, options = LAYERS["stride 2"]
    result = ape_torch.conv2d(*leaves(device, *shapes), **options, algo="fp32t")
    with ape_torch.precision("tf32"):
        result.sum().backward()
    assert algos == ["fp32t"] * 3


@pytest.mark.parametrize("axes", [(0, None, None), (None, 2, None), (None, None, 1), (1, 0, 0)], ids=str)
def test_vmap(device, algos, axes):
    inputs = leaves(device, *(s if i is None else (*s[:i], 3, *s[i:]) for s, i in zip(SHAPES, axes, strict=True)))
    torch.vmap(emulated, axes)(*inputs)
    assert len(algos) == 1
    agree(derivatives(torch.vmap(emulated, axes), inputs), derivatives(torch.vmap(reference, axes), doubles(inputs)))


@pytest.mark.parametrize("outer", ["jacrev", "jacfwd"])
@pytest.mark.parametrize("inner", ["jacrev", "jacfwd"])
def test_hessians_by_torch_func(device, outer, inner):
    def hessian(conv2d, x):
        def loss(x):
            return conv2d(x, x[..., :2], x[:, 0, 0, 0], stride=2, padding=1).square().sum()

        return getattr(torch.func, outer)(getattr(torch.func, inner)(loss))(x)

    inputs = leaves(device, (2, 1, 2, 3))
    agree([hessian(ape_torch.conv2d, *inputs)], [hessian(torch.conv2d, *doubles(inputs))])


def test_a_gradient_for_each_sample(device):
    def each(conv2d, x, weight):
        return torch.vmap(torch.func.grad(lambda w, image: conv2d(image, w).square().sum()), (None, 0))(weight, x)

    inputs = leaves(device, *SHAPES[:2])
    agree([each(emulated, *inputs)], [each(reference, *doubles(inputs))])


@pytest.mark.parametrize("index", range(3))
def test_forward_mode(device, index):
    def tangent(conv2d, inputs):
        forward_ad = torch.autograd.forward_ad
        with forward_ad.dual_level():
            duals = [forward_ad.make_dual(x, x.cos()) if i == index else x for i, x in enumerate(inputs)]
            return forward_ad.unpack_dual(conv2d(*duals)).tangent

    inputs = leaves(device, *SHAPES)
    agree([tangent(emulated, inputs)], [tangent(reference, doubles(inputs))])


@pytest.mark.parametrize("channels_last", [False, True])
def test_a_model_is_routed_and_its_state_is_unchanged(device, algos, channels_last):
    model, x = network_of_convolutions(device), torch.randn(2, 4, 8, 8, device=device)
    if channels_last:
        model.to(memory_format=torch.channels_last)
    state, exact = copy.deepcopy(model.state_dict()), copy.deepcopy(model).double()
    with ape_torch.precision("fp32f"):
        result = model(x)
    assert algos == ["fp32f"] * 2
    assert result.stride() == model(x).stride()
    result.square().sum().backward()
    exact(x.double()).square().sum().backward()
    agree([p.grad for p in model.parameters()], [p.grad for p in exact.parameters()])
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("builtin", "pattern", "changes"),
    [
        (TypeError, "`weight` is torch.float64", {"weight": torch.ones(4, 2, 3, 3).double()}),
        (ValueError, "`input` has shape", {"input": torch.ones(5, 5)}),
        (ValueError, "Only N may be 0", {"weight": torch.ones(4, 2, 0, 3)}),
        (ValueError, "do not make 2 `groups`", {"groups": 2}),
        (ValueError, "`groups` must be at least 1", {"groups": 0}),
        (ValueError, "`bias` has shape", {"bias": torch.ones(3)}),
        (ValueError, "`stride` must be at least 1", {"stride": (1, 0)}),
        (ValueError, "`stride` must be an integer or a pair", {"stride": (1, 1, 1)}),
        (TypeError, "`dilation` takes integers", {"dilation": 1.0}),
        (ValueError, "`padding` must be at least 0", {"padding": -1}),
        (ValueError, "Unknown `padding`", {"padding": "full"}),
        (ValueError, "needs a `stride` of 1", {"padding": "same", "stride": 2}),
        (ValueError, "spans 7 by 3", {"dilation": (3, 1)}),
    ],
)
def test_errors(builtin, pattern, changes):
    arguments = {"input": torch.ones(1, 2, 5, 5), "weight": torch.ones(4, 2, 3, 3), **changes}
    with refused(builtin, pattern):
        ape_torch.conv2d(**arguments)
    with pytest.raises((RuntimeError, TypeError)) as expected:
        torch.conv2d(**arguments)
    with ape_torch.precision("auto"), pytest.raises(expected.type) as raised:
        torch.conv2d(**arguments)
    assert str(raised.value) == str(expected.value)


def test_a_reach_past_the_kernels_indices_is_refused(device):
    x = torch.ones(1, 1, 3, 3, device=device)
    with refused(ValueError, "pixels in height, and the most is"):
        ape_torch.conv2d(x, x, stride=2**32, padding=2**32)
