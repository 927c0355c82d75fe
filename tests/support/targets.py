"""The places where a product can run, and decorators that run a test on each of them."""

import contextlib
import importlib
from dataclasses import dataclass, replace
from unittest import mock

import numpy as np
import pytest

import ape
from ape.cli import overrides
from ape.problem import Override
from ape.reference import floats
from tests.support import tensor_core

SCHEMES = ("fp32f", "fp32b", "fp32t")
EMULATED = ("auto", "auto_strict", *SCHEMES)
ALGOS = (*EMULATED, "native")
STREAMED_ALGOS = {"streamed": ("auto", "auto_strict", "fp32t"), "half_packed": ("auto", "fp32f")}


@dataclass(frozen=True)
class Target:
    name: str
    engine: str | None
    modelled: bool = False  # whether the model of the tensor core stands in for the host BLAS
    override: Override | None = None  # the Hopper kernel to use, whatever the cost model says

    def __str__(self):
        return self.name

    @property
    def on_gpu(self):
        return self.engine != "numpy"

    @property
    def marks(self):
        return [pytest.mark.gpu] * self.on_gpu + [pytest.mark.hopper] * (self.engine in ("hopper", None))

    @property
    def is_streamed(self):
        return self.override is not None and self.override.kernel in STREAMED_ALGOS

    @property
    def xp(self):
        return importlib.import_module("cupy" if self.on_gpu else "numpy")

    def put(self, x):
        """A copy of a host array, on this target's device."""
        return self.xp.asarray(x.copy(order="K"))

    def get(self, x):
        return x.get() if self.on_gpu else x

    def forced(self):
        """Put the override in force. All threads share it, so enter this before starting any."""
        return overrides.in_force(self.override)

    def call(self, function, *arguments, **options):
        """Call a public function on this engine, with the arguments as they are."""
        model = mock.patch.object(floats, "sum_terms", tensor_core.sum_terms)
        with self.forced(), model if self.modelled else contextlib.nullcontext():
            return function(*arguments, engine=self.engine, **options)

    def run(self, function, *arguments, **options):
        """As `call`, from host arrays to a host array."""
        return self.get(self._call_on_copies(function, arguments, options))

    def gemm(self, *arguments, **options):
        return self.run(ape.gemm_fp32, *arguments, **options)

    def explain(self, *arguments, **options):
        return self._call_on_copies(ape.explain, arguments, options)

    def _call_on_copies(self, function, arguments, options):
        def moved(x):
            return self.put(x) if isinstance(x, np.ndarray) else x

        return self.call(function, *map(moved, arguments), **{name: moved(x) for name, x in options.items()})


NUMPY = Target("numpy", "numpy")
MODEL = Target("model", "numpy", modelled=True)
CUBLAS = Target("cublas", "cublas")
HOPPER = Target("hopper", "hopper", override=Override(kernel="packed"))
STREAMED = Target("streamed", "hopper", override=Override(kernel="streamed"))
HALF_PACKED = Target("half_packed", "hopper", override=Override(kernel="half_packed"))
PLANNED = Target("planned", "hopper")  # the planner picks the kernel
VENDOR = Target("vendor", None, override=Override(kernel="native"))  # cuBLAS, wherever `auto` may choose it
DEFAULT = Target("default", None)  # and the engine too, on a Hopper GPU


def streamed(kernel="streamed", **tiling):
    """A streaming kernel with this `width`, `cluster_size` or `planes`."""
    name = "-".join([kernel, *(f"{key}{value}".replace("cluster_size", "team") for key, value in tiling.items())])
    return replace(STREAMED, name=name, override=Override(kernel=kernel, **tiling))


def streaming(**tiling):
    """Both of them."""
    return [streamed(kernel, **tiling) for kernel in STREAMED_ALGOS]


def on(*targets):
    return pytest.mark.parametrize("target", [pytest.param(x, id=x.name, marks=x.marks) for x in targets])


def under(*algos):
    return pytest.mark.parametrize("algo", algos)


on_every_target = on(NUMPY, MODEL, CUBLAS, HOPPER, STREAMED, HALF_PACKED)
on_every_kernel = on(NUMPY, CUBLAS, HOPPER, STREAMED, HALF_PACKED)
on_gpu_kernels = on(CUBLAS, HOPPER, STREAMED, HALF_PACKED)
on_every_engine = on(NUMPY, CUBLAS, HOPPER)
on_gpu_engines = on(CUBLAS, HOPPER)
