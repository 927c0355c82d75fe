"""The mathematics as frozen data. Every engine reads it, and none branches on a scheme's name.

recipes                       the names that `algo` takes, and the schemes that each stands for
schemes, integers, residues   those schemes, for FP32, for integers and for FP64
certificate                   the constants of certify-and-repair
dropout                       the hash of attention's dropout
"""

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
