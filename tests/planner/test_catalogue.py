"""A plan loads only the kernels that it launches, and the catalogue has every kernel that a plan can load."""

from unittest import mock

import numpy as np
import pytest

from ape.algos import Algo
from ape.arrays import Geometry, View, of_numpy
from ape.costs import Card
from ape.costs.device import typical_resident_clusters
from ape.cuda.runtime import compiler, cublas, device
from ape.dispatch import request
from ape.dispatch.checks.convolution import Pass
from ape.dispatch.checks.signatures import MATMUL, SYRK
from ape.planner import catalogue
from ape.planner.choice import CUBLAS, HOPPER

CARDS = {HOPPER: Card("NVIDIA H200", (9, 0), 132), CUBLAS: Card("NVIDIA L40S", (8, 9), 142, 2.52e9, 8.6e11)}


@pytest.fixture(params=CARDS, ids=lambda engine: engine.name)
def engine(request):
    return request.param


@pytest.fixture
def loaded(monkeypatch, engine):
    """The kernels that a card on paper has been asked to load."""
    kernels, card = set(), CARDS[engine]
    gpu = mock.MagicMock(card=card, load=kernels.update)
    gpu.resident_clusters = lambda kernel, threads, shared_bytes, size: typical_resident_clusters(card.sms, size)
    monkeypatch.setattr(device, "card", lambda ordinal: card)
    monkeypatch.setattr(device, "gpu", lambda ordinal: gpu)
    monkeypatch.setattr(compiler, "target", lambda card: card.architecture)
    monkeypatch.setattr(cublas, "refusal", lambda: None)
    request.forget_plans()
    yield kernels
    request.forget_plans()


def view(dtype, *shape, is_transposed=False):
    geometry = Geometry.dense(shape[::-1] if is_transposed else shape, np.dtype(dtype), 0)
    return View(None, of_numpy.FRAMEWORK, 0, geometry.transposed() if is_transposed else geometry)


def test_a_plan_loads_only_what_it_launches(loaded):
    a = view("f", 8192, 8192)
    plan = request.planned(MATMUL, (a, a, None, None), algo="fp32f").plan
    assert loaded == {launch.kernel for launch in plan.program.program.launches()}


@pytest.mark.parametrize(
    ("algo", "dtypes"),
    [("auto", "fFdDbhiq"), ("auto_strict", "fF"), ("fp32b", "fF"), ("fp64r", "dD"), ("native", "fFdD")],
)
def test_the_catalogue_has_the_kernels_of_any_product(loaded, engine, algo, dtypes):
    rng = np.random.default_rng(0)
    for dtype in dtypes:
        for m, n, k in [*(6000 ** rng.random((12, 3))).astype(int).tolist(), (6000, 6000, 6000), (600, 600, 40000)]:
            a, b = (view(dtype, *shape, is_transposed=rng.random() < 0.5) for shape in ((m, k), (k, n)))
            options = [{}, {"alpha": 2}]
            options += [{"alpha": 0.5}, {"activation": "relu"}] * (dtype == "f") + [{"alpha": 1j}] * (dtype in "FD")
            for each in options:
                request.planned(MATMUL, (a, b, None, None), algo=algo, **each)
            if dtype in "fFdD":
                request.planned(SYRK, (a, a, view(dtype, m, m), None), algo=algo, trans_b=True)
    assert loaded
    assert loaded <= set(catalogue.of_products(engine, Algo(algo)))


@pytest.mark.parametrize("algo", [Algo.AUTO, Algo.FP32B])
def test_the_catalogue_has_the_kernels_of_any_convolution(loaded, engine, algo):
    rng = np.random.default_rng(0)
    for _ in range(25):
        batch, channels, filters, side = (int(x ** rng.random()) for x in (64, 512, 512, 60))
        taps, stride = int(rng.choice([1, 3, 4])), int(rng.choice([1, 2]))
        sides = {"x": (side - 1) * stride + taps, "weight": taps, "y": side}
        leading = {"x": (batch, channels), "weight": (filters, channels), "y": (batch, filters)}
        views = {role: view("f", *leading[role], sides[role], sides[role]) for role in sides}
        for makes, (first, second) in {"y": ("x", "weight"), "x": ("y", "weight"), "weight": ("x", "y")}.items():
            how = Pass(makes, (sides[makes],) * 2, (stride,) * 2, (0, 0), (1, 1), 1, False)
            request.planned_pass(views[first], views[second], None, how, algo, 1 << 32)
    assert loaded
    assert loaded <= set(catalogue.of_products(engine, algo))
