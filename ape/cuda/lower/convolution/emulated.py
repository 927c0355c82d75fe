"""An emulated convolution: the choice of the product that stands for it."""

import math

from ape.algos import Recipe
from ape.costs import Card, Estimate
from ape.costs.device import POINTWISE_MARGIN
from ape.cuda.lower.arguments import LINE_BYTES, MAX_MATRICES
from ape.cuda.lower.convolution import lanes, unfolding
from ape.cuda.lower.convolution.arguments import with_windows
from ape.cuda.lower.convolution.unfolding import Unfolding
from ape.cuda.lower.main_loops import Draft, MainLoops
from ape.cuda.lower.product import floats
from ape.cuda.runtime import Kernel
from ape.problem import Convolution

_MOST_PACKED = 2**30  # rows of all groups, and values in a row of B: the kernels count them in 32 bits


def kernels(recipe: Recipe, loops: MainLoops) -> list[Kernel]:
    """Return the kernels that a convolution can need beyond a product's."""
    found = [*map(with_windows, floats.packed_kernels(recipe, loops, has_taps=True))]
    if not loops.calls_cublas:
        found += map(unfolding.join_kernel, floats.schemes_of(recipe, loops))
        found += () if recipe.scheme.blend else lanes.kernels(recipe.in_one_pass().scheme)
    return found


def _draft(how: Unfolding, recipe: Recipe, card: Card, loops: MainLoops) -> Draft:
    if isinstance(how, lanes.ByLanes):
        plain, program = lanes.draft(how, recipe, card, loops)
    else:
        plain, program = floats.packed(how, recipe, card, loops)
    return Draft(plain._replace(device=plain.device + how.gathering(card)), program)


def _by_pixels(
    problem: Convolution, recipe: Recipe, loops: MainLoops, sharing: Convolution | None = None
) -> Unfolding | None:
    step = loops.packing(recipe.scheme).line_unit * LINE_BYTES // recipe.scheme.itemsize
    how = unfolding.by_pixels(problem, step, sharing)
    fits = max(problem.matrices * how.packed_rows, how.product.k) <= _MOST_PACKED
    return how if fits and not loops.calls_cublas else None


def _packed(problem: Convolution, recipe: Recipe, card: Card, loops: MainLoops) -> Draft:
    """Return the way to pack that finishes soonest."""
    forms: list[Unfolding | None] = [unfolding.by_windows(problem)]
    wanted, scheme = problem.override and problem.override.form, recipe.in_one_pass().scheme
    if problem.low_workspace and problem.has_long_filters and not wanted:  # only lanes can cut a long k
        wanted = "lanes"
    if math.prod(problem.taps) > 1:
        forms.append(_by_pixels(problem, recipe, loops))
    if (problem.has_long_filters or wanted == "lanes") and not loops.calls_cublas:
        forms.append(lanes.by_lanes(problem, scheme, loops.packing(scheme).line_unit))
    possible = [how for how in forms if how]
    allowed = [how for how in possible if how.form == wanted] or possible
    return min((_draft(how, recipe, card, loops) for how in allowed), key=lambda x: x.estimate.seconds(problem))


def draft(problem: Convolution, recipe: Recipe, card: Card, loops: MainLoops) -> Draft:
    """Return the packed way, or a streamed batch of plain products, which wins with few channels on one side."""
    packed, plain = _packed(problem, recipe, card, loops), problem.as_products()
    if not plain or plain.matrices > MAX_MATRICES or not (streamed := loops.streamed_loop(plain, recipe, card)):
        return packed
    is_wanted = problem.override and problem.override.kernel == streamed.kernel
    is_faster = streamed.draft.estimate.seconds(problem, POINTWISE_MARGIN) < packed.estimate.seconds(problem)
    return streamed.draft if is_wanted or is_faster else packed


def together(problems: list[Convolution], recipe: Recipe, card: Card, loops: MainLoops) -> list[Draft]:
    """Return the drafts of convolutions that run in turn, in one workspace, on the ends of the first's windows.

    The images are packed once for them all, unless each is faster by itself.
    """
    first, apart = problems[0], [_packed(problem, recipe, card, loops) for problem in problems]
    forms = [how for problem in problems if (how := _by_pixels(problem, recipe, loops, first))]
    if len(forms) < len(problems):
        return apart
    shared = [_draft(how, recipe, card, loops) for how in forms]
    if first.override and first.override.form:
        return shared if first.override.form == "pixels" else apart
    return min(shared, apart, key=lambda drafts: Estimate.total(x.estimate for x in drafts).seconds(first))
