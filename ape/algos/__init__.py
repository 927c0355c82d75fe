"""The mathematics as frozen data. Every engine reads it, and none branches on a scheme's name."""

from ape.algos.recipes import AUTOMATIC, Algo, Recipe, parse_algo, recipe_for
from ape.algos.schemes import FP32B, FP32F, FP32T, SCHEMES, Scheme, Term, Window

__all__ = [
    "AUTOMATIC",
    "FP32B",
    "FP32F",
    "FP32T",
    "SCHEMES",
    "Algo",
    "Recipe",
    "Scheme",
    "Term",
    "Window",
    "parse_algo",
    "recipe_for",
]
