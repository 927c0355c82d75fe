"""The launches that certify entries and multiply residues, both on the packed main loop."""

from dataclasses import replace

from ape.algos import ResidueRecipe, ResidueScheme
from ape.algos.residues import LONGEST_SUM
from ape.costs import Card, Estimate
from ape.costs import residues as costs
from ape.cuda.engines.hopper.packed import loop_defines, main_launch
from ape.cuda.engines.hopper.packed_tiles import ONE_PIECE, TILES
from ape.cuda.lower.arguments import LINE_BYTES, ResidueArgs
from ape.cuda.lower.product import residues
from ape.cuda.lower.product.residues import STEP
from ape.cuda.runtime import Arena, Kernel, Step
from ape.problem import Product

_TILE = TILES[0]
_MOST_STEPS = LONGEST_SUM // STEP
_LEAST_SAMPLE, _WIDEST_SPACING = 2, 16  # in steps


def kernels(recipe: ResidueRecipe) -> list[Kernel]:
    loop = loop_defines(_TILE, ONE_PIECE)
    products = residues.kernel("packed_residues", recipe, FORMAT="Int8", **loop, MOST_STEPS=_MOST_STEPS)
    return [residues.kernel("packed_bounds", recipe, FORMAT="Bf16", **loop), products]


def estimate(scheme: ResidueScheme, squares: float, k: float, card: Card) -> Estimate:
    waves, sample = squares / (card.sms // _TILE.cluster), max(k / _WIDEST_SPACING, _LEAST_SAMPLE * STEP) + 4 * STEP
    seconds = costs.products(card.rates, waves=waves * len(scheme.terms), k=k)
    return Estimate(seconds + scheme.parts**2 * costs.products(card.rates, waves=waves, k=sample), launches=3)


def multiply(problem: Product, recipe: ResidueRecipe, args: ResidueArgs, card: Card, arena: Arena) -> list[Step]:
    (bounds, products), steps = kernels(recipe), args.lines * LINE_BYTES // STEP
    spacings = max(min(steps // _LEAST_SAMPLE, _WIDEST_SPACING), 1), 1
    jobs = [(bounds, replace(args, level=level, sample_spacing=x)) for level, x in enumerate(spacings)]
    jobs.append((products, replace(args, plane_count=len(recipe.wide.terms))))
    return [main_launch(kernel, ONE_PIECE, _TILE, own, card) for kernel, own in jobs]
