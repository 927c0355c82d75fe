"""NVRTC needs no GPU, so every kernel is compiled for every architecture on any machine that has it."""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest

from ape.algos import Algo
from ape.algos.recipes import narrow_recipe
from ape.cuda.lower.attention import Mask
from ape.cuda.lower.convolution import emulated
from ape.cuda.lower.product import floats
from ape.cuda.runtime import compiler
from ape.errors import UnavailableError
from ape.formats import BFLOAT16, FLOAT16, FLOAT32
from ape.measure.dtypes import TYPES
from ape.measure.kernels import DELAY, naive_kernel
from ape.planner import catalogue
from ape.planner.choice import GPU_ENGINES
from tests.support.problems import recipe
from tests.support.process import ROOT
from tests.support.targets import EMULATED

PINNED_NVRTC = (13, 0)
MAIN_LOOPS = ("packed", "half_packed", "streamed")
SPILL_ALLOWANCE = 16  # bytes of stores, and of loads: four registers
MASKED_SPILL = 64  # bytes, of values that a job of attention needs at its start or its end

compile_once = cache(compiler.compile_kernel)


@pytest.fixture(autouse=True)
def _nvrtc():
    try:
        compiler.version()
    except UnavailableError as error:
        pytest.skip(str(error))


def compile_all(engine, architecture):
    loops = GPU_ENGINES[engine]
    narrow = [narrow_recipe(Algo.AUTO, *types) for types in ((FLOAT16, FLOAT16), (BFLOAT16, FLOAT32))]
    others = *narrow, *map(recipe, (*EMULATED, "fp16x2", "tf32"))
    kernels = [
        *catalogue.of_products(loops, Algo.AUTO),
        *(kernel for x in others for kernel in floats.kernels(x, loops)),
    ]
    kernels += emulated.kernels(recipe("fp32t"), loops)
    kernels = list(dict.fromkeys(kernels))
    with ThreadPoolExecutor(4) as pool:
        return dict(zip(kernels, pool.map(lambda kernel: compile_once(kernel, architecture), kernels), strict=True))


def allowed_spill(kernel):
    """Releases of NVRTC allocate registers differently, so with all but the pinned one a pass may spill a few."""
    return 0 if compiler.version() == PINNED_NVRTC or kernel.name in MAIN_LOOPS else SPILL_ALLOWANCE


def test_ci_pins_the_nvrtc_that_may_not_spill():
    assert "nvidia-cuda-nvrtc=={}.{}.*".format(*PINNED_NVRTC) in (ROOT / ".ci" / "run").read_text()


def test_hopper_kernels_neither_spill_nor_serialize():
    for kernel, (_, report) in compile_all("hopper", "sm_90a").items():
        spilled = max(map(int, re.findall(r"(\d+) bytes spill", report)))
        assert spilled <= allowed_spill(kernel), f"{kernel}\n{report}"
        assert not re.search(r"C75\d\d", report), f"{kernel}\n{report}"


def test_the_kernels_of_attention_compile_and_only_those_with_masks_spill():
    features = (Mask.NONE, False), (Mask.NONE, True), (Mask.BOOLEAN, True), (Mask.ADDITIVE, False)
    defines = {kernel: dict(kernel.defines) for kernel in catalogue.of_attention()}
    kernels = [kernel for kernel, x in defines.items() if (x.get("MASK", 0), x.get("DROPS", 0)) in features]
    with ThreadPoolExecutor(4) as pool:
        reports = [report for _, report in pool.map(lambda kernel: compile_once(kernel, "sm_90a"), kernels)]
    for kernel, report in zip(kernels, reports, strict=True):
        is_masked = bool(dict(kernel.defines).get("MASK"))
        spilled = max(map(int, re.findall(r"(\d+) bytes spill stores", report)))
        assert spilled <= allowed_spill(kernel) + MASKED_SPILL * is_masked, f"{kernel}\n{report}"
        assert not re.search(r"C75\d\d", report), f"{kernel}\n{report}"


@pytest.mark.parametrize("architecture", ["sm_80", "sm_86", "sm_89", "sm_90a", "sm_100", "sm_120"])
def test_the_cublas_engine_compiles_from_ampere_on(architecture):
    for kernel, (image, _) in compile_all("cublas", architecture).items():
        assert image.startswith(b"\x7fELF")
        assert f".text.{kernel.name}\0".encode() in image


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90a"])
def test_the_kernels_for_measuring_compile(architecture):
    for kernel in (DELAY, *(naive_kernel(x.a, x.b, x.out) for x in TYPES.values() if not x.is_double)):
        assert f".text.{kernel.name}\0".encode() in compile_once(kernel, architecture)[0]
