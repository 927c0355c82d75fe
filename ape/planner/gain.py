"""The time that a call saves by running through ape rather than through its framework. Nothing is compiled."""

import sys
from dataclasses import replace
from typing import Any

from ape.algos import NATIVE, Algo
from ape.arrays import Geometry
from ape.costs import Card, Estimate, attention, host, solvers, vendor
from ape.costs import device as costs
from ape.cuda.engines.gpu import GpuEngine
from ape.cuda.lower.convolution import emulated
from ape.cuda.runtime import device
from ape.errors import UnavailableError
from ape.formats import DOUBLES, FLOAT32
from ape.planner import doubles, tuning
from ape.planner.choice import CUBLAS, HOPPER
from ape.problem import Attention, Problem, Product, Sliding


def of_product(problem: Problem, resolved: list[int], limit: int = sys.maxsize) -> float:
    """In seconds, and negative for a loss. The framework first copies lazy operands with these many bytes."""
    problem = tuning.applied(replace(problem, counts_host=True))
    if problem.override and problem.override.kernel == "native":
        return 0
    if problem.dtype in DOUBLES:
        return doubles.seconds_saved(problem, _engine(problem), limit)
    ours, card = _estimate(problem), device.card(problem.device)
    for n_bytes in resolved:
        ours = ours.after(costs.passes(card.rates, [], [n_bytes // 4]))
    if problem.is_complex and problem.a.strides[-1] != problem.dtype.itemsize:
        ours = ours.after(costs.transpose(card.rates, problem.a.distinct().nbytes))
    theirs = costs.sgemm(card.rates, problem)
    ours = ours._replace(device=ours.device * host.sgemm_margin(problem, theirs))
    return host.routing_gain("product", ours, theirs, card)


def of_solver(operation: str, matrix: Geometry, columns: int) -> float:
    """The same for one of `solvers.OPERATIONS`. Its largest product says whether this card gains at all."""
    n, dtype = matrix.shape[-1], FLOAT32 if operation.startswith("refined") else matrix.dtype
    if not solvers.is_large_enough(operation, dtype, n, columns):
        return 0
    block = Geometry.dense((n // 2, n // 2), dtype, matrix.device)
    saved = of_product(Product(block, block, None, block, Algo.AUTO), [])
    return saved * solvers.flops(operation, n, columns) / (2 * block.size * block.shape[0]) / 2


def of_convolution(problem: Problem, forward: Sliding, makes: str, limit: int = sys.maxsize) -> float:
    """The same for the problem that `makes` the "y" of `forward`, or the gradient for its "x" or its "weight"."""
    problem = replace(problem, counts_host=True)
    emulated, card = _estimate(problem), device.card(problem.device)
    plain = _engine(problem).estimate(problem, NATIVE)
    if plain and not host.emulation_pays(problem, emulated, plain, card):  # our FP32 kernels never beat cuDNN's
        return 0
    if makes == "weight" and _workspace(problem, card) > limit:  # each of its panels would pack all of k again
        return 0
    ours = emulated._replace(device=host.CONVOLUTION_MARGIN * emulated.device)
    return host.routing_gain("convolution", ours, vendor.cudnn(card.rates, forward, makes), card)


def of_attention(problem: Attention, is_composed: bool) -> float:
    """The same for the fused kernels, against PyTorch's own, or its attention that `is_composed` of products."""
    card = device.card(problem.device)
    theirs = (attention.vendors_composed if is_composed else attention.vendors_fused)(card, problem)
    return host.attention_gain(attention.fused(card, problem.with_groups_as_queries()), theirs, is_composed, card)


def _workspace(problem: Any, card: Card) -> int:
    return emulated.packed_workspace(problem, problem.recipe, card, _engine(problem))


def _engine(problem: Problem) -> GpuEngine:
    for engine in (HOPPER, CUBLAS):
        if not (reason := engine.refusal(problem, problem.recipe)):
            return engine
    raise UnavailableError(reason)


def _estimate(problem: Problem) -> Estimate:
    emulated = _engine(problem).estimate(problem, problem.recipe)
    return emulated or Estimate(costs.passes(device.card(problem.device).rates, [], [problem.out.size]), launches=1)
