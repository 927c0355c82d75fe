import copy
import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ape
from ape.dispatch import fast_path
from tests.support.convolution import channels_last, in_every_form, layers
from tests.support.errors import refused
from tests.support.pytorch import (
    agree,
    ape_torch,
    compiled,
    derivatives,
    doubles,
    enabled,
    leaves,
    network_of_convolutions,
    torch,
)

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


def function_for(layer, owner, **options):
    """By its name in `torch` or `ape.torch`."""
    given = {name: value for name, value in layer.options.items() if name != "transposed"}
    return partial(getattr(owner, f"conv{'_transpose' * layer.transposed}{len(layer.sides)}d"), **given, **options)


def under_enable(function):
    def call(*inputs):
        with enabled("fp32f"):
            return function(*inputs)

    return call


@settings(max_examples=100)
@given(layer=layers(), last=st.booleans(), biased=st.booleans(), is_routed=st.booleans())
def test_any_geometry_and_two_derivatives(device, layer, last, biased, is_routed):
    """Small integers, so that every entry must be exact."""
    layer = replace(layer, channels=layer.channels % 3 + 1, outputs=layer.outputs % 3 + 1)
    shapes = [x.shape for x in layer.operands()][: 2 + biased]
    shape = (layer.images, layer.groups * layer.outputs, *layer.size)
    values, tangents = ([torch.randint(-8, 9, x).double() for x in (shape, *shapes)] for _ in range(2))
    if last:
        values[:2] = (x.movedim(1, -1).contiguous().movedim(-1, 1) for x in values[:2])

    def three_orders(function, *kind):
        grad, *inputs = (x.detach().to(*kind).requires_grad_() for x in values)
        result = function(*inputs)
        first = torch.autograd.grad(result, inputs, grad, create_graph=True)
        loss = sum((x * y.to(x)).sum() for x, y in zip(first, tangents[1:], strict=True))
        return [x.cpu().double() for x in (result, *first, *torch.autograd.grad(loss, (grad, *inputs[:2])))]

    plain = function_for(layer, torch)
    if is_routed:
        ours = under_enable(three_orders)(plain, device, torch.float32)
        assert ape.report().share == 1
    else:
        ours = three_orders(function_for(layer, ape_torch, algo="fp32f"), device, torch.float32)
    torch.testing.assert_close(ours, three_orders(plain, "cpu"), rtol=0, atol=0)


@in_every_form
def test_every_form_has_fp32s_accuracy_and_pytorchs_strides(device, layer):
    for stored in (np.ascontiguousarray, channels_last):
        x, weight, bias = layer.operands()
        inputs = [torch.from_numpy(y).to(device).requires_grad_() for y in (stored(x), weight, bias)]
        plain = function_for(layer, torch)
        ours, routed = derivatives(function_for(layer, ape_torch), inputs), under_enable(derivatives)(plain, inputs)
        agree([*ours, *routed], 2 * derivatives(plain, doubles(inputs)))
        assert [x.stride() for x in routed[:3]] == [x.stride() for x in derivatives(plain, inputs)[:3]]


@in_every_form
def test_every_form_under_vmap_and_without_a_batch(device, layer):
    x, weight, bias = (torch.from_numpy(y).to(device) for y in layer.operands())
    for axes, inputs in (
        ((0, None, None), (x, weight, bias)),
        ((None, 0, None), (x, torch.stack([weight, -weight]), bias)),
    ):
        ours = torch.vmap(function_for(layer, ape_torch, algo="fp32f"), axes)(*inputs)
        agree([ours], [torch.vmap(function_for(layer, torch), axes)(*(y.double() for y in inputs))])


@in_every_form
def test_every_form_in_a_compiled_block(device, algos, layer):
    plain, inputs = function_for(layer, torch), leaves(device, *(x.shape for x in layer.operands()))

    def function(*inputs):
        with ape_torch.precision("fp32f"):
            return plain(*inputs)

    result = compiled(function, dynamic=len(layer.sides) == 1)(*inputs)
    agree([result, *torch.autograd.grad(result.square().sum(), inputs)], derivatives(plain, doubles(inputs))[:4])
    assert algos == ["fp32f"] * 3


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(
    ("name", "shapes", "size"),
    [
        ("convolution", [(2, 4, 8, 7), (6, 2, 3, 2), (1, 6, 1, 1)], [4, 7]),
        ("convolution", [(2, 4, 8), (6, 2, 3)], [4]),
        ("convolution_input_gradient", [(2, 6, 4, 7), (6, 2, 3, 2), (1, 4, 1, 1)], [8, 7]),
        ("convolution_input_gradient", [(2, 6, 4, 7, 3), (6, 2, 3, 2, 3)], [8, 7, 3]),
        ("convolution_weight_gradient", [(2, 4, 8, 7), (2, 6, 4, 7)], [3, 2]),
    ],
)
def test_opcheck(device, name, shapes, size, channels_last):
    options = {"stride": [2, 1, 1], "padding": [1, 1, 1], "dilation": [1, 2, 1]}
    options = {key: value[: len(size)] for key, value in options.items()}
    options |= {"size": size, "groups": 2, "channels_last": channels_last, "algo": "fp32f"}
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
    (shapes, options), read, run = LAYERS[name], set(), fast_path.run_uncompiled
    x, weight = leaves(device, *shapes[:2])
    result = ape_torch.conv2d(x, weight, **options)
    grad = torch.randn_like(result)

    def recording(planned, arrays, others):
        read.update(x.data_ptr() for x in arrays[:2])
        return run(planned, arrays, others)

    monkeypatch.setattr(fast_path, "run_uncompiled", recording)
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
        (ValueError, "takes 2 in each of 2 `groups`", {"groups": 2}),
        (ValueError, "`groups` must be at least 1", {"groups": 0}),
        (ValueError, "`bias` has shape", {"bias": torch.ones(3)}),
        (ValueError, "`stride` must be at least 1", {"stride": (1, 0)}),
        (ValueError, "`stride` must be an integer or a pair", {"stride": (1, 1, 1)}),
        (TypeError, "`dilation` takes integers", {"dilation": 1.0}),
        (ValueError, "`padding` must be at least 0", {"padding": -1}),
        (ValueError, "Unknown `padding`", {"padding": "full"}),
        (ValueError, "needs a `stride` of 1", {"padding": "same", "stride": 2}),
        (ValueError, "height of 5. That must be at least 7", {"dilation": (3, 1)}),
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


@pytest.mark.parametrize(
    ("builtin", "pattern", "changes"),
    [
        (ValueError, r"and \(C, K / groups, d, h, w\)", {"weight": torch.ones(2, 4, 3, 3)}),
        (ValueError, "has 2 channels", {"weight": torch.ones(4, 2, 3, 3, 3)}),
        (ValueError, "has 8 output channels", {"bias": torch.ones(4), "groups": 2}),
        (ValueError, "`output_padding` is 1 in depth, and must be less", {"output_padding": 1}),
        (ValueError, "`padding` drops 8 entries in depth", {"padding": 4}),
        (TypeError, "`padding` takes integers", {"padding": "same"}),
        (ValueError, "`stride` must be an integer or three", {"stride": (1, 1)}),
    ],
)
def test_errors_of_a_transposed_layer(builtin, pattern, changes):
    with refused(builtin, pattern):
        ape_torch.conv_transpose3d(
            **{"input": torch.ones(1, 2, 5, 5, 5), "weight": torch.ones(2, 4, 3, 3, 3), **changes}
        )


def test_a_reach_past_the_kernels_indices_is_refused(device):
    x = torch.ones(1, 1, 3, 3, device=device)
    with refused(ValueError, "pixels in height, and the most is"):
        ape_torch.conv2d(x, x, stride=2**32, padding=2**32)
