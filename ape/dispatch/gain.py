"""What a call would gain by ape's plan, rather than by its framework or by cuBLAS."""

import sys
from typing import NamedTuple

from ape.algos import Algo
from ape.arrays import HOST, Geometry
from ape.costs import Card, Estimate, attention, decompositions, host, level3, solvers, vendor
from ape.costs import device as costs
from ape.cuda.lower.convolution import depthwise
from ape.cuda.lower.product import dots
from ape.cuda.runtime import device
from ape.dispatch import settings
from ape.dispatch.checks import shapes
from ape.dispatch.plans import CachedPlan, plan_for, plan_for_calls
from ape.formats import DOUBLES, FLOAT32
from ape.planner.plan import Plan
from ape.problem import Attention, Problem, Product, Routine, Sliding


class Gain(NamedTuple):
    """Estimates for one call, in seconds."""

    saves: float = 0  # after the host's time and every margin. A loss is 0 or less.
    ours: float = 0  # the device's time, as is the next
    theirs: float = 0


def limit_for(operand: Geometry) -> int:
    """Return the workspace limit of a routed product of such operands."""
    needs_room = operand.device != HOST and operand.dtype in DOUBLES
    return settings.routed_limit(device.card(operand.device).memory if needs_room else 0)


def _plan(problem: Problem, limit: int) -> CachedPlan:
    return plan_for_calls(problem, min(settings.workspace_limit, limit))


def of_product(a: Geometry, b: Geometry, algo: Algo, copied: list[int], limit: int) -> Gain:
    """Weigh a @ b, by NumPy's rules. The framework must first copy operands with these many bytes."""
    a, b, (out,) = shapes.as_matrices(a, b, [Geometry.dense(shapes.result_shape(a, b), a.dtype, a.device)])
    problem = Product(a, b, None, out, algo)
    plan, card = _plan(problem, limit), device.card(problem.device)
    return of_planned_product(plan, card, "product", copied)


def of_planned_product(plan: Plan, card: Card, route: str, copied: list[int], share: float = 1) -> Gain:
    """`route` is as for `host.routing_gain`, and cuBLAS would do this `share` of the usual work."""
    problem, ours = plan.problem, plan.estimate
    may_gain = plan.algo != Algo.NATIVE
    if isinstance(problem, Routine):
        theirs, problem = level3.by_cublas(card.rates, problem), problem.as_much_work()
    else:
        assert isinstance(problem, Product)
        theirs = share * (costs.dgemm if problem.dtype in DOUBLES else costs.sgemm)(card.rates, problem)
        # A batch by pointers would be copied too, and those copies give each tiny matrix a whole block.
        may_gain |= (ours.launches, ours.gemms) == (1, 0) and dots.beats_tiles(problem, card)
    if not may_gain:
        return Gain(0, theirs, theirs)
    if problem.dtype in DOUBLES:
        return Gain(theirs - ours.device, ours.device, theirs)
    for n_bytes in copied:
        ours = ours.after(costs.passes(card.rates, [], [n_bytes // 4]))
    if problem.is_complex and problem.a.strides[-1] != problem.dtype.itemsize:
        ours = ours.after(costs.transpose(card.rates, problem.a.distinct().nbytes))
    return _weighed(route, ours, host.sgemm_margin(problem, theirs), theirs, card)


def _weighed(route: str, ours: Estimate, margin: float, theirs: float, card: Card) -> Gain:
    return Gain(host.routing_gain(route, ours._replace(device=margin * ours.device), theirs, card), ours.device, theirs)


def of_solver(operation: str, matrix: Geometry, columns: int) -> Gain:
    """Weigh one of `solvers.OPERATIONS`. Its largest product says whether this card gains at all."""
    n, dtype = matrix.shape[-1], FLOAT32 if operation.startswith("refined") else matrix.dtype
    if not solvers.is_large_enough(operation, dtype, n, columns):
        return Gain()
    block = Geometry.dense((n // 2, n // 2), dtype, matrix.device)
    each = of_product(block, block, Algo.AUTO, [], sys.maxsize)
    count = solvers.flops(operation, n, columns) / (2 * block.size * block.shape[0])
    saves = each.saves * count / 2  # the panels gain nothing
    return Gain(saves, each.theirs * count - saves, each.theirs * count)


def of_decomposition(operation: str, matrix: Geometry) -> Gain:
    """Weigh one of `decompositions.OPERATIONS`. In single precision, a large product says whether this card gains."""
    if not decompositions.is_large_enough(operation, matrix.dtype, *matrix.shape):
        return Gain()
    rates, block = device.card(matrix.device).rates, Geometry.dense((4096, 4096), matrix.dtype, matrix.device)
    if matrix.dtype in DOUBLES:
        pays = rates.fp64 >= decompositions.LEAST_FP64
    else:
        pays = of_product(block, block, Algo.AUTO, [], sys.maxsize).saves > 0
    ours, theirs = decompositions.seconds(rates, operation, *matrix.shape)
    return Gain(pays * (theirs - ours), ours, theirs)


def of_convolution(problem: Problem, forward: Sliding, role: str, limit: int) -> Gain:
    """Weigh the problem whose result has this `role` in `forward`: its "y", or the gradient for "x" or "weight"."""
    plan, card = _plan(problem, limit), device.card(problem.device)
    is_slow = role == "weight" and depthwise.takes(problem) and vendor.is_slow_for_a_depthwise_weight(forward)
    theirs = vendor.cudnn_slowly(card.rates, forward) if is_slow else vendor.cudnn(card.rates, forward, role)
    # Our FP32 kernels beat no other of cuDNN's, and each panel of a weight's gradient would pack all of k again.
    if (plan.algo == Algo.NATIVE and not is_slow) or (role == "weight" and plan.panels > 1):
        return Gain(0, theirs, theirs)
    return _weighed("convolution", plan.estimate, host.CONVOLUTION_MARGIN, theirs, card)


def of_attention(problem: Attention, is_composed: bool, limit: int) -> Gain:
    """Weigh the fused kernels against PyTorch's own, or against its attention that `is_composed` of products."""
    plan, card = plan_for(problem, min(settings.workspace_limit, limit)), device.card(problem.device)
    ours = plan.estimate.device
    theirs = (attention.vendors_composed if is_composed else attention.vendors_fused)(card, problem)
    return Gain(host.attention_gain(ours, theirs, is_composed, card), ours, theirs)
