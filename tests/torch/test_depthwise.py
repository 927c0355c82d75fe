"""The gradient of a depthwise weight, from channels-last images."""

import pytest

import ape
from tests.support.pytorch import ape_torch, enabled, torch

pytestmark = pytest.mark.gpu

LAYERS = {  # the images, the taps, and the options
    "3 x 3": ((3, 40, 13, 11), (3, 3), {"padding": 1}),
    "5 x 5": ((2, 32, 9, 20), (5, 5), {"padding": 2}),
    "7 x 7": ((5, 7, 14, 17), (7, 7), {"padding": 3}),
    "as large as its image": ((4, 32, 7, 7), (7, 7), {"padding": 3}),
    "stride 2": ((2, 33, 15, 38), (3, 3), {"stride": 2, "padding": 1}),
    "uneven": ((2, 65, 40, 21), (2, 5), {"stride": (3, 2), "dilation": (2, 1), "padding": (0, 4)}),
    "several squares": ((1, 3, 30, 33), (9, 15), {"stride": 2, "padding": (8, 14)}),
    "many planes": ((40, 3, 130, 70), (3, 3), {}),
}


def gradient(conv, x, taps, grad, **options):
    weight = x.new_zeros(x.shape[1], 1, *taps).requires_grad_()
    return torch.autograd.grad(conv(x, weight, groups=len(weight), **options), weight, grad)[0]


def operands(images, taps, options):
    torch.manual_seed(0)
    x = torch.randn(images)
    y = torch.conv2d(x, torch.zeros(images[1], 1, *taps), groups=images[1], **options)
    return x, torch.randn_like(y)


def on_the_gpu(x):
    return x.cuda().contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("name", LAYERS)
def test_each_layer_reaches_the_kernel(name):
    """This is apart from the next test, because the profiler sees nothing under a memory checker."""
    images, taps, options = LAYERS[name]
    x, y = map(on_the_gpu, operands(images, taps, options))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        gradient(ape_torch.conv2d, x, taps, y, algo="native", **options).cpu()
    assert any(event.name == "sum_by_channels" for event in profile.events())


@pytest.mark.ragged
@pytest.mark.parametrize("has_infinities", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_every_entry(name, has_infinities):
    images, taps, options = LAYERS[name]
    x, y = operands(images, taps, options)
    if has_infinities:
        x[0, 0, -1, -1], x[0, 1, 4, 0], y[0, 2, 0, -1] = torch.inf, torch.nan, -torch.inf
    arguments = on_the_gpu(x), taps, on_the_gpu(y)
    found = gradient(ape_torch.conv2d, *arguments, algo="native", **options).cpu()
    exact = gradient(torch.conv2d, x.double(), taps, y.double(), **options)
    size = gradient(torch.conv2d, x.double().abs(), taps, y.double().abs(), **options)
    is_finite = exact.isfinite()
    torch.testing.assert_close(found[~is_finite], exact[~is_finite].float(), equal_nan=True)
    assert ((found - exact).abs() <= 8 * 2.0**-24 * size)[is_finite].all()


def test_enable_takes_a_large_one(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    x, y = map(on_the_gpu, operands((32, 96, 56, 56), (7, 7), {"padding": 3}))
    with enabled("auto"):
        found = gradient(torch.conv2d, x, (7, 7), y, padding=3)
    assert "conv2d weight gradient" in {row.operation for row in ape.report().rows if row.reason is None}
    exact = gradient(torch.conv2d, x.double(), (7, 7), y.double(), padding=3)
    assert (found - exact).norm() <= 1e-6 * exact.norm()
