"""The kernels that a program may come to launch, for compiling ahead of time. Nothing here touches a device."""

import itertools
from dataclasses import replace

from ape.algos import FLOAT32_ALGOS, FLOAT64_ALGOS, Algo, Recipe
from ape.algos.recipes import recipe_for
from ape.algos.residues import residue_recipe
from ape.arrays import Geometry
from ape.cuda.engines.gpu import GpuEngine
from ape.cuda.lower import attention, passes, substitution
from ape.cuda.lower.arguments import variant
from ape.cuda.lower.convolution import direct
from ape.cuda.lower.product import complexes, dots, integers, residues, scaled_sum
from ape.cuda.runtime import Kernel
from ape.formats import COMPLEX64, DOUBLES, FLOAT32
from ape.problem import Product

_SHORT_K, _LONG_K = 1, 2**30  # a long sum takes one more modulus


def of_products(engine: GpuEngine, algo: Algo) -> list[Kernel]:
    """Return the kernels of products, convolutions and solvers, for every type but the 16-bit floats."""
    kernels = [*passes.KERNELS, *engine.integer_kernels(), *integers.KERNELS]
    if algo in FLOAT32_ALGOS:
        kernels += _of_singles(engine, algo)
    if algo in FLOAT64_ALGOS:
        kernels += _of_doubles(engine, algo)
    return list(dict.fromkeys(kernels))


def _of_singles(engine: GpuEngine, algo: Algo) -> list[Kernel]:
    matrix, recipe = Geometry.dense((4, 4), FLOAT32, 0), recipe_for(algo, FLOAT32)
    plain = dots.kernels(replace(Product(matrix, matrix, None, matrix, Algo.AUTO), amplifies=True))
    others = [passes.APPLY_EPILOGUE, passes.MIRROR, *direct.KERNELS, *complexes.KERNELS, substitution.KERNEL]
    others += [scaled_sum.kernel(COMPLEX64, mirrors) for mirrors in (False, True)]
    if isinstance(recipe, Recipe):
        plain += engine.float_kernels(recipe)
        others += [variant(kernel, is_convolution=True) for kernel in engine.float_kernels(recipe, True)]
    return [*plain, *(variant(kernel, has_epilogue=True) for kernel in plain), *others]


def _of_doubles(engine: GpuEngine, algo: Algo) -> list[Kernel]:
    kernels = []
    for dtype in DOUBLES:
        is_complex = dtype.kind == "c"
        kernels += [passes.copy_kernel(dtype), scaled_sum.kernel(dtype, mirrors=True)]
        if is_complex:
            kernels.append(scaled_sum.kernel(dtype, mirrors=False))
        for k in () if algo is Algo.NATIVE else (_SHORT_K, _LONG_K):
            kernels += residues.kernels(residue_recipe(is_complex, k), engine)
    return kernels


def of_attention() -> list[Kernel]:
    """Return Hopper's fused kernels, for every width, kind of mask and use of dropout."""
    kernels = [*map(attention.packing_kernel, attention.WIDTHS), *map(attention.certifying_kernel, attention.WIDTHS)]
    for is_backward in False, True:
        kernels += attention.fp64_kernels(is_backward)
        for width, mask, has_dropout in itertools.product(attention.WIDTHS, attention.Mask, (False, True)):
            made = attention.passes(width, is_backward)
            kernels += [attention.fused_kernel(makes, width, mask, has_dropout) for makes in made]
    return kernels
