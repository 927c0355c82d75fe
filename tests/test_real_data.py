"""The benchmark on real data runs, and the operands that it captures are those of the training step."""

import numpy as np
import pytest

import ape
from ape.measure import data
from ape.measure.accuracy import Reference
from tests.support.process import python

torch = pytest.importorskip("torch")
judging = pytest.importorskip("benchmarks.products")
training = pytest.importorskip("benchmarks.training")


def test_every_row_runs_and_keeps_the_contract():
    pytest.importorskip("transformers")
    *rows, total = python("-m", "benchmarks.real_data", "--tiny").splitlines()[2:]
    assert all(" kept; " in row for row in rows)
    assert total.startswith(f"{len(rows)} rows")
    groups = [row.split()[1] for row in rows]
    assert [groups.count(name) for name in ("real", "any", "syrk")] == [60, 80, 2]
    assert {row.split()[3] for row in rows if " training " in row} == set(training.PROGRAMS)


def test_words_choose_rows():
    output = python("-m", "benchmarks.real_data", "--tiny", "banded+64x16x802816", "syrk")
    assert output.splitlines()[-1].startswith("3 rows")
    python("-m", "benchmarks.real_data", "--tiny", "syrk+nan", status=2)


@pytest.mark.parametrize("kind", ["normal", "banded", "softmax", "sparse"])
def test_lost_precision_shows_at_a_long_k(kind):
    a, b = data.operands(kind, data.Size(4, 4, 200_000), np)
    reference = Reference(a, b)
    products = ape.matmul(a, b, algo="fp32f"), ape.matmul(a, b, algo="tf32"), np.zeros((4, 4), np.float32)
    verdicts = [judging.is_accurate(200_000, reference.error(x), reference.error(a @ b)) for x in products]
    assert verdicts == [True, False, False]


def recorded(layer, x):
    """The products of one step, and the layer's result."""
    with training.Recorder() as recorder:
        y = layer(x)
        y.square().sum().backward()
    return [torch.mm(*make()) for makers in recorder.products.values() for make in makers], y


def test_a_linear_layer_gives_three_products():
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(5, 7), torch.randn(3, 5, requires_grad=True)
    products, y = recorded(layer, x)
    torch.testing.assert_close(products, [y - layer.bias, x.grad, layer.weight.grad])


@pytest.mark.parametrize("window", [{}, {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 3)}], ids=str)
def test_a_convolution_gives_its_weights_gradient(window):
    torch.manual_seed(0)
    layer = torch.nn.Conv2d(4, 6, (3, 2), **window).double()
    products, _ = recorded(layer, torch.randn(2, 4, 9, 8).double())
    torch.testing.assert_close(products, [layer.weight.grad.flatten(1)])


def test_a_grouped_convolution_gives_none():
    assert recorded(torch.nn.Conv2d(4, 4, 3, groups=4), torch.ones(2, 4, 9, 8))[0] == []
