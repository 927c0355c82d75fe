"""The kernels that a program may come to launch, for compiling ahead of time. Nothing here touches a device."""

import itertools

from ape.algos import FLOAT32_ALGOS, FLOAT64_ALGOS, Algo, Recipe
from ape.algos.recipes import recipe_for
from ape.algos.residues import residue_recipe
from ape.cuda.lower import attention, passes
from ape.cuda.lower.arguments import with_epilogue
from ape.cuda.lower.convolution import direct, emulated
from ape.cuda.lower.level3 import triangles
from ape.cuda.lower.main_loops import MainLoops
from ape.cuda.lower.product import complexes, dots, floats, integers, pointers, residues, scaled_sum
from ape.cuda.runtime import Kernel
from ape.cuda.runtime.device import EMPTY
from ape.formats import COMPLEX64, DOUBLES, FLOAT32


def of_products(engine: MainLoops, algo: Algo) -> list[Kernel]:
    """Return the kernels of products, convolutions and the rest of BLAS, for every type but the 16-bit floats."""
    kernels = [EMPTY, pointers.KERNEL, *passes.KERNELS, *engine.integer_kernels(), *integers.KERNELS]
    if algo in FLOAT32_ALGOS:
        kernels += _of_singles(engine, algo)
    if algo in FLOAT64_ALGOS:
        kernels += _of_doubles(engine, algo)
    return list(dict.fromkeys(kernels))


def _of_singles(engine: MainLoops, algo: Algo) -> list[Kernel]:
    recipe, plain = recipe_for(algo, FLOAT32), dots.kernels(FLOAT32, FLOAT32)
    others = [passes.APPLY_EPILOGUE, scaled_sum.MIRROR, *direct.KERNELS, *complexes.KERNELS]
    others += *triangles.kernels(FLOAT32), *triangles.kernels(COMPLEX64)
    others += [dots.wide_kernel(COMPLEX64), *(scaled_sum.kernel(COMPLEX64, mirrors) for mirrors in (False, True))]
    if isinstance(recipe, Recipe):
        plain += floats.kernels(recipe, engine)
        others += emulated.kernels(recipe, engine)
    return [*plain, *map(with_epilogue, plain), *others]


def _of_doubles(engine: MainLoops, algo: Algo) -> list[Kernel]:
    kernels = []
    for dtype in DOUBLES:
        is_complex = dtype.kind == "c"
        kernels += [passes.copy_kernel(dtype), dots.wide_kernel(dtype), scaled_sum.kernel(dtype, mirrors=True)]
        kernels += triangles.kernels(dtype)
        if is_complex:
            kernels.append(scaled_sum.kernel(dtype, mirrors=False))
        if algo is not Algo.NATIVE:
            kernels += residues.kernels(residue_recipe(is_complex, 1), engine)
    return kernels


def of_attention() -> list[Kernel]:
    """Return Hopper's fused kernels, for every width, kind of mask and use of dropout."""
    kernels = [*map(attention.packing_kernel, attention.WIDTHS), *map(attention.certifying_kernel, attention.WIDTHS)]
    for is_backward in False, True:
        kernels += attention.fp64_kernels(is_backward)
        for width, mask, has_dropout in itertools.product(attention.WIDTHS, attention.Mask, (False, True)):
            made = attention.passes(width, is_backward)
            kernels += [attention.fused_kernel(results, width, mask, has_dropout) for results in made]
    return kernels
