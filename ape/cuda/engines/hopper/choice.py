"""Which main loop runs a product."""

from ape.algos import Recipe
from ape.costs import Card
from ape.costs.device import typical_resident_clusters
from ape.cuda.engines.hopper import packed, streamed_tiles
from ape.problem import Product


def forms_for(problem: Product, recipe: Recipe) -> list[streamed_tiles.Form]:
    """The streaming kernels that may run a product. Batch invariance needs one that serves any number of rows."""
    wanted = problem.override.kernel if problem.override else None
    if problem.unfolding or wanted == "packed":
        return []
    forms = [x for x in streamed_tiles.forms_for(recipe) if x is streamed_tiles.STREAMED or not problem.batch_invariant]
    return [x for x in forms if x.name == wanted] if wanted in streamed_tiles.FORMS else forms


def best_streaming(
    problem: Product, recipe: Recipe, card: Card, resident_clusters: tuple[int, ...] | None = None
) -> streamed_tiles.Tiling | None:
    """The tiling of the fastest streaming kernel. Without the GPU's own counts, it is an estimate."""
    if not (forms := forms_for(problem, recipe)):
        return None
    typical = [typical_resident_clusters(card.sms, size) for size in streamed_tiles.CLUSTER_SIZES]
    return streamed_tiles.choose(problem, forms, card, resident_clusters or typical)


def streamed_tiling(
    problem: Product, recipe: Recipe, card: Card, resident_clusters: tuple[int, ...] | None = None
) -> streamed_tiles.Tiling | None:
    """The same, if that is the kernel to use."""
    if not (best := best_streaming(problem, recipe, card, resident_clusters)):
        return None
    is_wanted = problem.override and problem.override.kernel == best.form.name
    # Only these kernels add up a batch, and under batch invariance the choice must not depend on m.
    if is_wanted or problem.summands > 1 or problem.batch_invariant:
        return best
    return best if best.estimate.seconds(problem) < packed.estimate(problem, recipe, card).seconds(problem) else None
