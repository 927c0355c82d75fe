"""Whether attention runs in the fused kernels, or is composed of ape's products."""

from ape.algos import Algo
from ape.arrays import HOST
from ape.costs import Card
from ape.cuda.lower import attention as lowering
from ape.cuda.runtime import device
from ape.planner.choice import HOPPER
from ape.problem import Attention

FUSED_ALGOS = (Algo.AUTO, Algo.FP32F)


def why_composed(problem: Attention, limit: int, card: Card | None = None) -> str | None:
    """Return why the fused kernels cannot run the problem, or None."""
    if problem.device == HOST or problem.engine not in (None, HOPPER.name):
        return "the fused kernels are the hopper engine's, for arrays on its GPU"
    if problem.algo not in FUSED_ALGOS:
        return f"algo '{problem.algo}' has no fused kernels"
    if not card and (reason := device.refusal(problem.device)):
        return reason
    card = card or device.card(problem.device)
    return HOPPER.refusal(card) or lowering.refusal(problem.with_groups_as_queries(), limit)
