"""The seconds that a call would save by ape's plan, rather than by its framework. A loss is 0 or less."""

import sys

from ape.algos import Algo
from ape.arrays import Geometry
from ape.costs import attention, host, solvers, vendor
from ape.costs import device as costs
from ape.cuda.runtime import device
from ape.dispatch import settings
from ape.dispatch.checks import shapes
from ape.dispatch.plans import CachedPlan, plan_for, plan_for_calls
from ape.formats import DOUBLES, FLOAT32
from ape.problem import Attention, Problem, Product, Sliding


def _plan(problem: Problem, limit: int) -> CachedPlan:
    return plan_for_calls(problem, min(settings.workspace_limit, limit))


def of_product(a: Geometry, b: Geometry, algo: Algo, copied: list[int], limit: int) -> float:
    """Weigh a @ b, by NumPy's rules. The framework must first copy operands with these many bytes."""
    a, b, (out,) = shapes.as_matrices(a, b, [Geometry.dense(shapes.result_shape(a, b), a.dtype, a.device)])
    problem = Product(a, b, None, out, algo)
    if (plan := _plan(problem, limit)).algo == Algo.NATIVE:
        return 0
    ours, card = plan.estimate, device.card(problem.device)
    if problem.dtype in DOUBLES:
        return costs.dgemm(card.rates, problem) - ours.device
    for n_bytes in copied:
        ours = ours.after(costs.passes(card.rates, [], [n_bytes // 4]))
    if problem.is_complex and a.strides[-1] != problem.dtype.itemsize:
        ours = ours.after(costs.transpose(card.rates, a.distinct().nbytes))
    theirs = costs.sgemm(card.rates, problem)
    ours = ours._replace(device=ours.device * host.sgemm_margin(problem, theirs))
    return host.routing_gain("product", ours, theirs, card)


def of_solver(operation: str, matrix: Geometry, columns: int) -> float:
    """Weigh one of `solvers.OPERATIONS`. Its largest product says whether this card gains at all."""
    n, dtype = matrix.shape[-1], FLOAT32 if operation.startswith("refined") else matrix.dtype
    if not solvers.is_large_enough(operation, dtype, n, columns):
        return 0
    block = Geometry.dense((n // 2, n // 2), dtype, matrix.device)
    saved = of_product(block, block, Algo.AUTO, [], sys.maxsize)
    return saved * solvers.flops(operation, n, columns) / (2 * block.size * block.shape[0]) / 2


def of_convolution(problem: Problem, forward: Sliding, role: str, limit: int) -> float:
    """Weigh the problem whose result has this `role` in `forward`: its "y", or the gradient for "x" or "weight"."""
    plan, card = _plan(problem, limit), device.card(problem.device)
    # Our FP32 kernels never beat cuDNN's, and each panel of a weight's gradient would pack all of k again.
    if plan.algo == Algo.NATIVE or (role == "weight" and plan.panels > 1):
        return 0
    ours = plan.estimate._replace(device=host.CONVOLUTION_MARGIN * plan.estimate.device)
    return host.routing_gain("convolution", ours, vendor.cudnn(card.rates, forward, role), card)


def of_attention(problem: Attention, is_composed: bool, limit: int) -> float:
    """Weigh the fused kernels against PyTorch's own, or against its attention that `is_composed` of products."""
    plan, card = plan_for(problem, min(settings.workspace_limit, limit)), device.card(problem.device)
    theirs = (attention.vendors_composed if is_composed else attention.vendors_fused)(card, problem)
    return host.attention_gain(plan.estimate.device, theirs, is_composed, card)
