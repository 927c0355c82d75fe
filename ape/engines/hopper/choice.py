"""Which of the two main loops runs a product. Pure: nothing here touches a device."""

from ape.algos import Recipe
from ape.cuda.cards import Card
from ape.cuda.unfolding import Unfolded
from ape.engines.hopper import packed, streamed
from ape.problem import Problem


def _typical_seats(card: Card) -> tuple[int, ...]:
    """Near enough for an estimate, and known before any kernel is compiled."""
    sms = card.sms
    return tuple(sms // team if team <= 2 else sms * 9 // (10 * team) - (team > 4) for team in streamed.TEAMS)


def streamed_shape(
    problem: Problem, recipe: Recipe, card: Card, seats: tuple[int, ...] | None = None
) -> streamed.Shape | None:
    """The streamed kernel's shape, if that is the kernel to use. Without the GPU's own `seats`, it is an estimate."""
    wanted = problem.override.kernel if problem.override else None
    if not streamed.recipe_for(recipe) or wanted == "packed" or isinstance(problem, Unfolded):
        return None
    shape = streamed.choose(problem, card, seats or _typical_seats(card))
    settled = wanted == "streamed" or problem.batch_invariant  # the choice of kernel must not depend on m
    return shape if settled or shape.seconds < packed.seconds(problem, recipe, card) else None


def seconds(problem: Problem, recipe: Recipe, card: Card) -> float:
    shape = streamed_shape(problem, recipe, card)
    return shape.seconds if shape else packed.seconds(problem, recipe, card)
