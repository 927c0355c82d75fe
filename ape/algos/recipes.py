"""The names that `algo` takes, and the schemes that each stands for."""

from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from typing import ClassVar

import numpy as np

from ape.algos.integers import IntegerScheme
from ape.algos.residues import ResidueRecipe, residue_recipe
from ape.algos.schemes import FP16X2, FP32B, FP32F, FP32T, PLAIN_TF32, SCHEMES, Scheme, Term
from ape.errors import ApeTypeError, ApeValueError
from ape.formats import BFLOAT16, DOUBLES, FLOAT16, FLOAT32


class Algo(StrEnum):
    """A way to compute a product. Members compare equal to their lower-case names."""

    AUTO = "auto"
    AUTO_STRICT = "auto_strict"
    FP32F = "fp32f"
    FP32B = "fp32b"
    FP32T = "fp32t"
    FP16X2 = "fp16x2"
    TF32 = "tf32"
    FP64R = "fp64r"
    INT16 = "int16"
    NATIVE = "native"


AUTOMATIC = (Algo.AUTO, Algo.AUTO_STRICT)
ROUGH = (Algo.FP16X2, Algo.TF32)  # less accurate than FP32


@dataclass(frozen=True)
class Recipe:
    """An emulated product: `scheme` first, `fallback` where many entries fail, and then the repair."""

    kind: ClassVar[str] = "floats"

    scheme: Scheme
    fallback: Scheme | None = None
    strict: bool = False  # fail every entry whose row or column lost a value

    @property
    def split(self) -> tuple[object, ...]:
        """A key for how operands are split. Recipes with equal keys can share an operand's pieces."""
        return self.scheme.name, self.strict

    def in_one_pass(self) -> "Recipe":
        """The recipe for an engine that will not multiply twice."""
        if self.strict and self.fallback:  # one value that the narrow scheme loses would fail a whole row
            return Recipe(self.fallback, strict=True)
        return Recipe(self.scheme, strict=self.strict)


@dataclass(frozen=True)
class IntegerRecipe:
    kind: ClassVar[str] = "integers"

    scheme: IntegerScheme
    narrows: bool  # whether a range scan drops the pieces that the values do not need

    @property
    def split(self) -> tuple[object, ...]:
        return (self.scheme.itemsize,)


class _Unsplit:
    name, terms = "native", (Term(a=0, b=0),)


@dataclass(frozen=True)
class NativeRecipe:
    """The plain product in the operands' own type: the vendor's GEMM, wherever there is one."""

    kind: ClassVar[str] = "native"
    split: ClassVar[tuple[object, ...]] = ()
    scheme: ClassVar[_Unsplit] = _Unsplit()


AnyRecipe = Recipe | IntegerRecipe | ResidueRecipe | NativeRecipe
NATIVE = NativeRecipe()

_FLOAT32_RECIPES = {
    Algo.AUTO: Recipe(FP32F, FP32B),
    Algo.AUTO_STRICT: Recipe(FP32F, FP32B, strict=True),
    **{Algo(scheme.name): Recipe(scheme) for scheme in (*SCHEMES, FP16X2, PLAIN_TF32)},
}
FLOAT32_ALGOS = (*_FLOAT32_RECIPES, Algo.NATIVE)
FLOAT64_ALGOS = (*AUTOMATIC, Algo.FP64R, Algo.NATIVE)


def parse_algo(algo: object) -> Algo:
    if not isinstance(algo, str):
        raise ApeTypeError(f"`algo` must be a name or an ape.Algo, not {algo!r}. Choose from {', '.join(Algo)}.")
    try:
        return Algo(algo.lower())
    except ValueError:
        raise ApeValueError(f"Unknown `algo` {algo!r}. Choose from {', '.join(Algo)}.") from None


def float_algos(is_double: bool) -> tuple[Algo, ...]:
    return FLOAT64_ALGOS if is_double else FLOAT32_ALGOS


def require_fit(algo: Algo, dtype: np.dtype) -> None:
    if algo not in (choices := float_algos(dtype in DOUBLES)):
        raise ApeValueError(f"`algo` '{algo}' cannot multiply {dtype}. Choose from {', '.join(choices)}.")


def recipe_for(algo: Algo, dtype: np.dtype) -> Recipe | NativeRecipe:
    """Return how `algo` computes a real or complex product in FP32."""
    require_fit(algo, dtype)
    return NATIVE if algo is Algo.NATIVE else _FLOAT32_RECIPES[algo]


def double_recipe(algo: Algo, dtype: np.dtype, k: int) -> ResidueRecipe | NativeRecipe:
    """Return how `algo` computes a real or complex product in FP64, with sums of k terms."""
    require_fit(algo, dtype)
    return NATIVE if algo is Algo.NATIVE or k == 0 else residue_recipe(dtype.kind == "c", k)


@cache
def narrow_recipe(algo: Algo, a: np.dtype, b: np.dtype) -> Recipe | NativeRecipe:
    """Return how `algo` multiplies floats of up to 32 bits, without the pieces that a narrow type does not have."""
    if recipe_for(algo, FLOAT32) is NATIVE or a == b == FLOAT32:
        return recipe_for(algo, FLOAT32)
    recipe = _FLOAT32_RECIPES[algo]
    if recipe.scheme.blend:
        raise ApeValueError(f"`algo` '{algo}' splits float32, and cannot multiply {a} by {b}. Use 'auto'.")
    first, second = recipe.scheme, recipe.fallback
    if second and a == b == BFLOAT16:  # in bf16 each operand is one piece, and keeps its whole range
        first, second = second, None
    elif second and FLOAT16 in (a, b):  # float16 takes two pieces of bf16, but only one of tf32
        second = FP32T
    return Recipe(first.for_operands(a, b), second and second.for_operands(a, b), recipe.strict)


def integer_recipe(algo: Algo, a: np.dtype, b: np.dtype, result_bytes: int | None) -> IntegerRecipe:
    """Return how `algo` multiplies two integer types. With no `result_bytes`, every term is kept."""
    choices = (*AUTOMATIC, Algo.INT16)
    if algo not in choices:
        raise ApeValueError(f"`algo` '{algo}' cannot multiply integers. Choose from {', '.join(choices)}.")
    narrows = algo in AUTOMATIC and max(a.itemsize, b.itemsize) > 1
    return IntegerRecipe(IntegerScheme((a.itemsize, b.itemsize), result_bytes), narrows)
