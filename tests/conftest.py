import importlib.util
import os
import tempfile
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

import ape
from ape.algos import Algo, recipes
from ape.arrays.views import release_cached_memory
from ape.costs import Card
from ape.costs import device as costs
from ape.cuda.runtime import device
from ape.dispatch.cache import CACHE
from ape.native import build
from ape.planner import tuning
from tests.support.paper import install, paper  # noqa: F401
from tests.support.targets import STREAMED_ALGOS

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

_MARKERS = (
    "gpu: needs an NVIDIA GPU and CuPy",
    "hopper: needs compute capability 9.0",
    "ragged: reaches every kernel on ragged shapes through CuPy alone, for running under compute-sanitizer",
)


def pytest_addoption(parser):
    parser.addoption(
        "--stand-in",
        choices=("tf32", "fp16x2"),
        help="run this rougher scheme wherever `auto` emulates, to see which tests notice",
    )
    parser.addoption(
        "--as-a100",
        action="store_true",
        help="let the GPU pass for an A100, to test what every card but Hopper runs",
    )


class _A100(Card):
    """Any later card runs its kernels, which the driver compiles from their PTX."""

    architecture = "compute_80"

    def __init__(self, **found):
        super().__init__(**found | {"name": "NVIDIA A100", "capability": (8, 0)})


def pytest_configure(config):
    if build.IS_SUPPORTED and not build.is_current():  # the tests run on the checkout, and not on an installed copy
        build.build()
    if config.getoption("numprocesses", None):  # the workers inherit these, and so do not fight over the cores
        os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    if config.getoption("--as-a100"):
        disguise = mock.patch.object(device, "Card", _A100)
        disguise.start()
        config.add_cleanup(disguise.stop)
    if stand_in := config.getoption("--stand-in"):
        swap = mock.patch.dict(recipes._FLOAT32_RECIPES, {Algo.AUTO: recipes._FLOAT32_RECIPES[Algo(stand_in)]})
        swap.start()
        config.add_cleanup(swap.stop)
    folder = tempfile.TemporaryDirectory()  # the user's own tuning file must neither steer a test nor be changed by one
    config.add_cleanup(folder.cleanup)
    os.environ["APE_TUNING_FILE"] = os.path.join(folder.name, "tuning.json")
    for marker in _MARKERS:
        config.addinivalue_line("markers", marker)


def pytest_collection_modifyitems(items):
    """The other algos never reach a streaming kernel, so on its targets they would only repeat other tests."""

    def is_repeat(item):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        is_streamed = getattr(parameters.get("target"), "is_streamed", False)
        return (
            is_streamed and parameters.get("algo", "auto") not in STREAMED_ALGOS[parameters["target"].override.kernel]
        )

    items[:] = [item for item in items if not is_repeat(item)]
    # Once JAX has started, XLA polls its streams every five seconds. A poll during a capture by PyTorch invalidates
    # the capture, and JAX fails from then on. So JAX's tests come after all others.
    items.sort(key=lambda item: item.path.name == "test_jax.py")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        if reason := device.refusal(0):
            pytest.skip(reason)
        if not importlib.util.find_spec("cupy"):
            pytest.skip("CuPy is not installed")
    if item.get_closest_marker("hopper") and device.card(0).capability != (9, 0):
        pytest.skip(f"the {device.card(0).name} is not a Hopper GPU")


@pytest.fixture(autouse=True)
def _room_for_other_workers(request):
    """Each worker's pools would otherwise keep all that its largest tests took."""
    yield
    if request.node.get_closest_marker("gpu"):
        free, total = importlib.import_module("cupy").cuda.runtime.memGetInfo()
        if free < total / 2:
            release_cached_memory()


@pytest.fixture(autouse=True)
def _default_workspace_limit():
    yield
    ape.set_workspace_limit(None)


@pytest.fixture
def second_pass(monkeypatch):
    """The hopper engine keeps its fallback for products of any size, and not only for those that are slow to check."""
    monkeypatch.setattr(costs, "LEAST_WORK_FOR_FALLBACK", 0)
    CACHE.forget()
    yield
    CACHE.forget()


@pytest.fixture
def tuning_file(tmp_path, monkeypatch):
    """A tuning file of this test's own, not yet written or read."""
    monkeypatch.setenv("APE_TUNING_FILE", str(tmp_path / "tuning.json"))
    tuning.loaded.cache_clear()
    yield tmp_path / "tuning.json"
    tuning.loaded.cache_clear()
