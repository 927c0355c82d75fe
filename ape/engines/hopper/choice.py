"""Which of the two main loops runs a product. Pure: nothing here touches a device."""

from ape.algos import Recipe
from ape.costs.cards import Card
from ape.cuda.lower.unfolding import Unfolded
from ape.engines.hopper import packed, streamed
from ape.problem import Problem


def _typical_resident_clusters(card: Card) -> tuple[int, ...]:
    """Near enough for an estimate, and known before any kernel is compiled."""
    sms = card.sms
    return tuple(
        sms // cluster_size if cluster_size <= 2 else sms * 9 // (10 * cluster_size) - (cluster_size > 4)
        for cluster_size in streamed.CLUSTER_SIZES
    )


def streamed_shape(
    problem: Problem, recipe: Recipe, card: Card, resident_clusters: tuple[int, ...] | None = None
) -> streamed.Tiling | None:
    """The streamed kernel's shape, if it is the one to use. Without the GPU's own count, an estimate."""
    wanted = problem.override.kernel if problem.override else None
    if not streamed.recipe_for(recipe) or wanted == "packed" or isinstance(problem, Unfolded):
        return None
    shape = streamed.choose(problem, card, resident_clusters or _typical_resident_clusters(card))
    settled = wanted == "streamed" or problem.batch_invariant  # the choice of kernel must not depend on m
    return shape if settled or shape.seconds < packed.seconds(problem, recipe, card) else None


def seconds(problem: Problem, recipe: Recipe, card: Card) -> float:
    shape = streamed_shape(problem, recipe, card)
    return shape.seconds if shape else packed.seconds(problem, recipe, card)
