"""NVRTC needs no GPU, so every kernel is compiled for every architecture on any machine that has it."""

import itertools
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from ape.algos import Algo
from ape.algos.recipes import narrow_recipe
from ape.algos.residues import residue_recipe
from ape.cuda.lower import attention, complexes, direct, dots, integers, passes, residues, scaled_sum, substitution
from ape.cuda.lower.arguments import variant
from ape.cuda.lower.attention import Mask
from ape.cuda.runtime import compiler
from ape.errors import UnavailableError
from ape.formats import BFLOAT16, FLOAT16, FLOAT32
from ape.measure.dtypes import TYPES
from ape.measure.kernels import DELAY, naive_kernel
from ape.planner import ENGINES
from tests.support.problems import problem, recipe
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
    kernels = [kernel for algo in EMULATED for kernel in ENGINES[engine].float_kernels(recipe(algo))]
    kernels += [variant(kernel, has_epilogue=True) for kernel in ENGINES[engine].float_kernels(recipe("auto"))]
    narrow = [narrow_recipe(Algo.AUTO, *types) for types in ((FLOAT16, FLOAT16), (BFLOAT16, FLOAT32))]
    kernels += [
        kernel for x in (*narrow, recipe("fp16x2"), recipe("tf32")) for kernel in ENGINES[engine].float_kernels(x)
    ]
    convolving = [kernel for algo in ("auto", "fp32t") for kernel in ENGINES[engine].float_kernels(recipe(algo), True)]
    kernels += [variant(kernel, is_convolution=True) for kernel in convolving]
    summing = dots.kernels(replace(problem(4, 4, 4), amplifies=True))
    kernels += [*summing, *(variant(kernel, has_epilogue=True) for kernel in summing)]
    kernels += [*passes.KERNELS, passes.APPLY_EPILOGUE, passes.MIRROR, *direct.KERNELS, *complexes.KERNELS]
    kernels.append(substitution.KERNEL)
    for dtype in np.dtype("float64"), np.dtype("complex128"):
        kernels += residues.kernels(None, residue_recipe(dtype.kind == "c", 1), ENGINES[engine])
        kernels.append(scaled_sum.kernel(dtype, mirrors=dtype.kind == "f"))
    kernels += [*ENGINES[engine].integer_kernels(), *integers.KERNELS]
    kernels = list(dict.fromkeys([*kernels, *(passes.copy_kernel(np.dtype(x)) for x in ("float64", "complex128"))]))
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
    kernels = [*map(attention.packing_kernel, attention.WIDTHS), *map(attention.certifying_kernel, attention.WIDTHS)]
    for is_backward in False, True:
        kernels += attention.fp64_kernels(is_backward)
        for width in attention.WIDTHS:
            variants = itertools.product(attention.passes(width, is_backward), features)
            kernels += [attention.fused_kernel(makes, width, *x) for makes, x in variants]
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
