"""A plan loads only the kernels that it launches, and the catalogue has every kernel that a plan can load."""

import numpy as np
import pytest

import ape
from ape.algos import Algo
from ape.arrays import view_of
from ape.costs import Card
from ape.dispatch.checks.convolution import ConvPass
from ape.dispatch.convolutions import planned_pass
from ape.planner import catalogue
from ape.planner.choice import CUBLAS, HOPPER
from tests.support.paper import array

CARDS = {HOPPER: Card("NVIDIA H200", (9, 0), 132), CUBLAS: Card("NVIDIA L40S", (8, 9), 142, 2.52e9, 8.6e11)}


@pytest.fixture(params=CARDS, ids=lambda engine: engine.name)
def engine(request):
    return request.param


@pytest.fixture
def loaded(install, engine):
    """The kernels that a card on paper has been asked to load."""
    return install(CARDS[engine]).loaded


def test_a_call_loads_only_what_it_launches(install, engine):
    gpu, a = install(CARDS[engine]), array(8192, 8192)
    queued = gpu.during(ape.matmul, a, a, algo="fp32f")
    assert sorted(kernel.name for kernel in gpu.loaded) == sorted(x.name for x in queued if x.name != "gemm")


@pytest.mark.parametrize(
    ("algo", "dtypes"),
    [("auto", "fFdDbhiq"), ("auto_strict", "fF"), ("fp32b", "fF"), ("fp64r", "dD"), ("native", "fFdD")],
)
def test_the_catalogue_has_the_kernels_of_any_product(loaded, engine, algo, dtypes):
    rng = np.random.default_rng(0)
    for dtype in dtypes:
        for m, n, k in [*(6000 ** rng.random((12, 3))).astype(int).tolist(), (6000, 6000, 6000), (600, 600, 40000)]:
            a, b = (
                array(*x, dtype=dtype) if rng.random() < 0.5 else array(*x[::-1], dtype=dtype).T
                for x in ((m, k), (k, n))
            )
            options = [{}, {"alpha": 2}]
            options += {"f": [{"alpha": 0.5}, {"activation": "relu"}], "F": [{"alpha": 1j}], "D": [{"alpha": 1j}]}.get(
                dtype, []
            )
            for each in options:
                ape.matmul(a, b, algo=algo, **each)
            if dtype in "fFdD":
                ape.syrk(a, array(m, m, dtype=dtype), algo=algo)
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
        views = {role: view_of(array(*leading[role], sides[role], sides[role]), role) for role in sides}
        for role, (first, second) in {"y": ("x", "weight"), "x": ("y", "weight"), "weight": ("x", "y")}.items():
            how = ConvPass(role, (sides[role],) * 2, (stride,) * 2, (0, 0), (1, 1), 1, False)
            planned_pass(views[first], views[second], None, how, algo, 1 << 32).execute()
    assert loaded
    assert loaded <= set(catalogue.of_products(engine, algo))


def test_a_first_call_in_a_capture_loads_only_what_the_graph_launches(paper):
    paper.is_captured, a = True, array(64, 64)
    assert "gemm" in [x.name for x in paper.during(ape.matmul, a, a)]
    assert paper.loaded == set()
