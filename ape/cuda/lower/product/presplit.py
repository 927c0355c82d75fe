"""Packing B alone, into a workspace that outlives the call."""

from typing import Any

from ape.algos import IntegerRecipe, Recipe
from ape.costs import Card
from ape.cuda.lower import packing
from ape.cuda.lower.arguments import FloatArgs, IntegerArgs, Operand, PackedArgs
from ape.cuda.lower.product import floats, integers
from ape.cuda.runtime import Arena, Fill, Kernel, Program
from ape.problem import Product


def _of_floats(problem: Product, recipe: Recipe, fields: dict[str, Any]) -> tuple[Kernel, PackedArgs]:
    return floats.pack_kernel(recipe.scheme), FloatArgs.of(problem, **fields, strict=recipe.strict)


def _of_integers(problem: Product, recipe: IntegerRecipe, fields: dict[str, Any]) -> tuple[Kernel, PackedArgs]:
    return integers.pack_kernel(recipe.scheme), IntegerArgs.of(problem, **fields, narrows=recipe.narrows)


_PACKS: dict[str, Any] = {"floats": _of_floats, "integers": _of_integers}


def program(problem: Product, recipe: Recipe | IntegerRecipe, wanted: packing.Packing, card: Card) -> Program:
    arena = Arena()
    b = packing.prepared_operand(problem, wanted, card, arena)
    fields = {"a": Operand(), "b": b, "k": problem.k, "lines": wanted.lines(problem.k), "swizzle": wanted.swizzled}
    kernel, args = _PACKS[recipe.kind](problem, recipe, fields)
    return Program((Fill(0, len(packing.PIECE_COUNTS)), packing.launch(kernel, args, card)), arena.size)
