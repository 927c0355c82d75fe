"""Packing B alone, into a workspace that outlives the call."""

from ape.algos import IntegerRecipe, Recipe, ResidueRecipe
from ape.costs import Card
from ape.cuda.lower import packing
from ape.cuda.lower.arguments import FloatArgs, IntegerArgs, Operand
from ape.cuda.lower.main_loops import MainLoops
from ape.cuda.lower.product import float_kernels, floats, integers, residues
from ape.cuda.runtime import Arena, Fill, Program
from ape.problem import Pieces, Product


def program(
    problem: Product, recipe: Recipe | IntegerRecipe | ResidueRecipe, card: Card, loops: MainLoops
) -> tuple[Program, Pieces]:
    """Split B as the product's first pass would, for such products with any number of rows."""
    if isinstance(recipe, ResidueRecipe):
        return residues.presplit(problem, recipe, loops), Pieces(loops.name, recipe.split)
    if isinstance(recipe, Recipe):
        packer = packing.Packer(problem)
        recipe = floats.fitted(packer, recipe, card, loops.float_loop(packer, card, recipe.scheme))
    wanted, arena = loops.packing(recipe.scheme), Arena()
    b = packing.prepared_operand(problem, wanted, card, arena)
    fields: dict[str, object] = {"a": Operand(), "b": b, "k": problem.k, "lines": wanted.lines(problem.k)}
    if isinstance(recipe, Recipe):
        args = FloatArgs.of(problem, **fields, swizzle=wanted.swizzled, strict=recipe.strict)
        pack = packing.launch(float_kernels.pack_kernel(recipe.scheme), args, card)
    else:
        exact = IntegerArgs.of(problem, **fields, swizzle=wanted.swizzled, narrows=recipe.narrows)
        pack = packing.launch(integers.pack_kernel(recipe.scheme), exact, card)
    return Program((Fill(0, len(packing.PIECE_COUNTS)), pack), arena.size), Pieces(loops.name, recipe.split)
