"""The mathematics as frozen data. Every engine reads it, and none branches on a scheme's name."""

from ape.algos.integers import IntegerRecipe, IntegerScheme
from ape.algos.recipes import (
    AUTOMATIC,
    FLOAT32_ALGOS,
    Algo,
    AnyRecipe,
    Recipe,
    integer_recipe,
    narrow_recipe,
    parse_algo,
    recipe_for,
)
from ape.algos.schemes import FP32B, FP32F, FP32T, SCHEMES, ExponentRange, Scheme, Term

__all__ = [
    "AUTOMATIC",
    "FLOAT32_ALGOS",
    "FP32B",
    "FP32F",
    "FP32T",
    "SCHEMES",
    "Algo",
    "AnyRecipe",
    "ExponentRange",
    "IntegerRecipe",
    "IntegerScheme",
    "Recipe",
    "Scheme",
    "Term",
    "integer_recipe",
    "narrow_recipe",
    "parse_algo",
    "recipe_for",
]
