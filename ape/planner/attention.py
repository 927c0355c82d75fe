"""Whether attention runs in the fused kernels, or is composed of ape's products."""

from ape.algos import Algo
from ape.arrays import HOST
from ape.cuda.lower import attention as lowering
from ape.cuda.runtime import device
from ape.cuda.runtime.executor import Executable
from ape.planner.caches import plan_cache
from ape.planner.choice import HOPPER
from ape.problem import Attention

FUSED_ALGOS = (Algo.AUTO, Algo.FP32F)


def why_composed(problem: Attention, limit: int) -> str | None:
    """Return why the fused kernels cannot run the problem, or None. Nothing is compiled."""
    if problem.device == HOST or problem.engine not in (None, HOPPER.name):
        return "the fused kernels are the hopper engine's, for arrays on its GPU"
    if problem.algo not in FUSED_ALGOS:
        return f"algo '{problem.algo}' has no fused kernels"
    return HOPPER.card_refusal(problem.device) or lowering.refusal(problem.with_groups_as_queries(), limit)


@plan_cache
def fused(problem: Attention, limit: int) -> Executable | None:
    if why_composed(problem, limit):
        return None
    gpu = device.gpu(problem.device)
    return Executable(gpu, lowering.program(problem.with_groups_as_queries(), gpu.card, limit))
