"""The names that `algo` takes, and the schemes that each stands for."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from ape.algos.schemes import FP32B, FP32F, SCHEMES, Scheme
from ape.errors import ApeTypeError, ApeValueError


class Algo(StrEnum):
    """A way to compute a product. Members compare equal to their lower-case names."""

    AUTO = "auto"
    AUTO_STRICT = "auto_strict"
    FP32F = "fp32f"
    FP32B = "fp32b"
    FP32T = "fp32t"
    NATIVE = "native"


AUTOMATIC = (Algo.AUTO, Algo.AUTO_STRICT)


@dataclass(frozen=True)
class Recipe:
    """An emulated product: `scheme` first, `fallback` where many entries fail, and then the repair."""

    scheme: Scheme
    fallback: Scheme | None = None
    strict: bool = False  # fail every entry whose row or column lost a value

    def in_one_pass(self) -> "Recipe":
        """The recipe for an engine that will not multiply twice."""
        if self.strict and self.fallback:  # most long rows hold a value that the narrow scheme loses
            return Recipe(self.fallback, strict=True)
        return Recipe(self.scheme, strict=self.strict)


_FLOAT32_RECIPES = {
    Algo.AUTO: Recipe(FP32F, FP32B),
    Algo.AUTO_STRICT: Recipe(FP32F, FP32B, strict=True),
    **{Algo(scheme.name): Recipe(scheme) for scheme in SCHEMES},
}


def parse_algo(algo: object) -> Algo:
    if not isinstance(algo, str):
        raise ApeTypeError(f"`algo` must be a name or an ape.Algo, not {algo!r}. Choose from {', '.join(Algo)}.")
    try:
        return Algo(algo.lower())
    except ValueError:
        raise ApeValueError(f"Unknown `algo` {algo!r}. Choose from {', '.join(Algo)}.") from None


def recipe_for(algo: Algo, dtype: np.dtype) -> Recipe | None:
    """Return how `algo` emulates a product of `dtype`, or None for the vendor's own GEMM."""
    if algo is Algo.NATIVE or (algo in AUTOMATIC and dtype == np.float64):
        return None
    if dtype != np.float32:
        raise ApeValueError(f"`algo` '{algo}' emulates float32 and cannot multiply {dtype}. Use 'auto' or 'native'.")
    return _FLOAT32_RECIPES[algo]
