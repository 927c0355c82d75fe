"""Our kernels, and products that keep each of them busy. Pure: nothing here touches a device."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from ape.algos import FLOAT32_ALGOS, Algo, IntegerScheme, Recipe, Scheme
from ape.arrays import Geometry
from ape.cuda.engines.hopper import packed_tiles, streamed_tiles
from ape.cuda.lower import passes
from ape.cuda.lower.main_loops import MainLoops
from ape.cuda.lower.product import floats, integers
from ape.cuda.runtime import Kernel, cublas
from ape.epilogue import Epilogue
from ape.formats import BFLOAT16, FLOAT16, FLOAT32, FLOAT64
from ape.planner.choice import CUBLAS, HOPPER
from ape.problem import Override, Product

ORDINAL = 0
MEMORY = "memory"

_SIDE = 4096
_RELU = Epilogue(activation="relu")
_NARROW = {
    (FLOAT16, FLOAT16): Algo.FP32F,
    (BFLOAT16, BFLOAT16): Algo.FP32B,
    (FLOAT16, FLOAT32): Algo.FP32F,
    (BFLOAT16, FLOAT32): Algo.FP32F,
}
_MAIN_LOOPS = ("packed", "packed_integers", *streamed_tiles.FORMS)
_PACKS = ("pack", "pack_integers")
_FINISHES = ("finish", "finish_integers", "add_planes")


@dataclass(frozen=True)
class Case:
    engine: MainLoops
    problem: Product
    busy: tuple[str, ...]  # the names of the kernels that it is a fair measure of

    def __str__(self) -> str:
        problem = self.problem
        types = " by ".join(dict.fromkeys(x.dtype.name for x in (problem.a, problem.b)))
        return f"{problem.m}x{problem.n}x{problem.k} {types} {problem.algo}"

    def work(self, name: str, workspace: int) -> dict[str, int]:
        """The least that a kernel must do here: operations by their type, and bytes of `MEMORY`."""
        problem = self.problem
        inputs, result = problem.a.nbytes + problem.b.nbytes, problem.out.nbytes
        operations = 2 * problem.out.size * problem.k
        if name in ("scaled_copy", "apply_epilogue"):
            return {MEMORY: 2 * result}
        if name == "repair":
            return {"fp64": operations}
        scheme = cast(Scheme | IntegerScheme, problem.recipe.scheme)
        pieces = scheme.itemsize * (scheme.counts[0] * problem.a.size + scheme.counts[1] * problem.b.size)
        if name in _MAIN_LOOPS:  # a narrow product waits for memory instead
            unit = "int8" if isinstance(scheme, IntegerScheme) else scheme.format.name
            read = inputs if name in streamed_tiles.FORMS else pieces
            return {unit: len(scheme.terms) * operations, MEMORY: read + result}
        if name in _PACKS:
            packs_one = problem.override is not None and problem.override.kernel == "half_packed"
            return {MEMORY: (inputs + pieces) // (1 + packs_one)}
        # A finish reads the planes, which are nearly all that the workspace holds besides these.
        others = (0 if name == "add_planes" else pieces) + (cublas.scratch_bytes(False) if self.engine is CUBLAS else 0)
        return {MEMORY: workspace - others + result}


def _problem(
    algo: Algo, types: tuple[np.dtype | str, ...] = ("f4",) * 3, m: int = _SIDE, n: int = _SIDE, k: int = _SIDE
) -> Product:
    shapes = (m, k), (k, n), (m, n)
    a, b, out = (Geometry.dense(shape, np.dtype(x), ORDINAL) for shape, x in zip(shapes, types, strict=True))
    return Product(a=a, b=b, c=None, out=out, algo=algo)


def _products() -> list[Product]:
    """Return a product for each way to split and multiply. A recipe with a fallback adds no kernel of its own."""
    singles = [_problem(algo) for algo in FLOAT32_ALGOS]
    return [
        *(x for x in singles if isinstance(x.recipe, Recipe) and not x.recipe.fallback),
        *(_problem(algo, (*types, FLOAT32)) for types, algo in _NARROW.items()),
        _problem(Algo.INT16, ("i2", "i2", "i4")),
        replace(_problem(Algo.AUTO, ("i1", "i1", "i1")), epilogue=_RELU),
        replace(_problem(Algo.AUTO, ("i4", "i4", "i8")), exact_bits=64 + _SIDE.bit_length()),
    ]


def _engines(architecture: str) -> list[MainLoops]:
    return [HOPPER, CUBLAS] if architecture == "sm_90a" else [CUBLAS]


def kernels(architecture: str) -> list[Kernel]:
    """The kernels that the engines run on this architecture, less the fallbacks of narrow types and the forecast."""
    recipes = [problem.recipe for problem in (*_products(), *map(_problem, FLOAT32_ALGOS))]
    found = [*passes.KERNELS, passes.copy_kernel(FLOAT64)]
    for engine in _engines(architecture):
        found += [kernel for x in recipes if isinstance(x, Recipe) for kernel in floats.kernels(x, engine)]
        found += [*engine.integer_kernels(), *integers.KERNELS]
    return sorted((x for x in dict.fromkeys(found) if x.name != "foresee"), key=lambda kernel: kernel.name)


def cases(architecture: str, sms: int) -> Iterator[Case]:
    """Yield the products that time the kernels. If several reach one kernel, the first counts."""
    if HOPPER in _engines(architecture):
        yield from _hopper_cases(sms)
    else:
        yield from (Case(CUBLAS, problem, (*_PACKS, *_FINISHES)) for problem in _products())
    # For batch invariance, this engine leaves the whole product to the repair kernel.
    for problem in _products():
        if not problem.is_integer:
            short = _problem(problem.algo, (problem.a.dtype, problem.b.dtype, problem.dtype), k=_SIDE // 4)
            yield Case(CUBLAS, replace(short, batch_invariant=True), ("repair",))
    for dtype in (FLOAT16, FLOAT32, FLOAT64):
        yield Case(CUBLAS, _copying(dtype), ("scaled_copy",))
    yield Case(CUBLAS, replace(_copying(FLOAT32), epilogue=_RELU), ("apply_epilogue",))


def _copying(dtype: np.dtype) -> Product:
    matrix = Geometry.dense((2 * _SIDE, _SIDE), dtype, ORDINAL)
    return Product.copying(matrix, matrix)


def _hopper_cases(sms: int) -> Iterator[Case]:
    def case(problem: Product, override: Override, *busy: str) -> Case:
        return Case(HOPPER, replace(problem, override=override), busy)

    for problem in _products():
        for tile in packed_tiles.TILES:
            whole = Override("packed", tile=(tile.rows, tile.columns), slices=1)
            yield case(problem, whole, *_MAIN_LOOPS, *_PACKS, *_FINISHES)
        if not problem.is_integer:
            yield case(problem, Override("packed", slices=2), *_FINISHES)
    for name, form in streamed_tiles.FORMS.items():
        for width in form.widths:  # a tile for each multiprocessor
            narrow = _problem(Algo(form.scheme.name), m=width, n=streamed_tiles.HEIGHT * sms)
            yield case(narrow, Override(name, width=width, cluster_size=1, planes=1), *_MAIN_LOOPS)
    yield case(_problem(Algo.FP32F), Override("half_packed", width=128, cluster_size=1, planes=1), *_PACKS)
    yield case(_problem(Algo.FP32T, k=_SIDE // 16), Override("streamed", cluster_size=1, planes=2), *_FINISHES)
