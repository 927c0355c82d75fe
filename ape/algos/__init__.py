"""The mathematics as frozen data. Every engine reads it, and none branches on a scheme's name."""

from ape.algos.integers import IntegerScheme
from ape.algos.recipes import (
    AUTOMATIC,
    FLOAT32_ALGOS,
    FLOAT64_ALGOS,
    NATIVE,
    ROUGH,
    Algo,
    AnyRecipe,
    IntegerRecipe,
    NativeRecipe,
    Recipe,
    parse_algo,
)
from ape.algos.residues import ResidueRecipe, ResidueScheme
from ape.algos.schemes import FP32B, FP32F, FP32T, SCHEMES, Piece, Scheme, Term

__all__ = [
    "AUTOMATIC",
    "FLOAT32_ALGOS",
    "FLOAT64_ALGOS",
    "FP32B",
    "FP32F",
    "FP32T",
    "NATIVE",
    "ROUGH",
    "SCHEMES",
    "Algo",
    "AnyRecipe",
    "IntegerRecipe",
    "IntegerScheme",
    "NativeRecipe",
    "Piece",
    "Recipe",
    "ResidueRecipe",
    "ResidueScheme",
    "Scheme",
    "Term",
    "parse_algo",
]
