"""The launches that certify squares and multiply residues, both on the packed main loop."""

from dataclasses import replace

from ape.algos import ResidueScheme
from ape.algos.residues import LONGEST_SUM
from ape.arrays import ceil_div
from ape.costs import Card, Estimate
from ape.costs import device as costs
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


def kernels(scheme: ResidueScheme) -> list[Kernel]:
    loop = {"FORMAT": "Int8", **loop_defines(_TILE, ONE_PIECE)}
    products = residues.kernel("packed_residues", scheme, **loop, MOST_STEPS=_MOST_STEPS)
    return [residues.kernel("packed_bounds", scheme, **loop), products]


def estimate(scheme: ResidueScheme, squares: int, k: int, card: Card) -> Estimate:
    clusters, sample = card.sms // _TILE.cluster, max(k // _WIDEST_SPACING, _LEAST_SAMPLE * STEP) + 4 * STEP
    seconds = costs.residue_products(card.rates, waves=ceil_div(squares * len(scheme.terms), clusters), k=k)
    seconds += scheme.parts**2 * costs.residue_products(card.rates, waves=ceil_div(squares, clusters), k=sample)
    return Estimate(seconds, launches=3)


def multiply(problem: Product, scheme: ResidueScheme, args: ResidueArgs, card: Card, arena: Arena) -> list[Step]:
    (bounds, products), steps = kernels(scheme), args.lines * LINE_BYTES // STEP
    closest = ceil_div(steps, _MOST_STEPS)
    spacings = max(min(steps // _LEAST_SAMPLE, _WIDEST_SPACING), closest), closest
    jobs = [(bounds, replace(args, level=level, sample_spacing=x)) for level, x in enumerate(spacings)]
    jobs.append((products, replace(args, plane_count=len(scheme.terms))))
    return [main_launch(kernel, ONE_PIECE, _TILE, own, card) for kernel, own in jobs]
