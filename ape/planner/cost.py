"""Rough estimates of time, in seconds. They are constants, so that the same call always takes the same path."""

from ape.algos import AnyRecipe
from ape.cuda.device import Card
from ape.problem import Problem

_HOST_FLOPS = 3e11
_COPY_BYTES_PER_SECOND = 8e9
_COPY_LATENCY = 1e-3

# The cards whose tensor cores are over ten times as fast as their FP32 units. On the others it is two to four times.
_FAST_TENSOR_CORES = ((8, 0), (9, 0), (10, 0), (10, 3))

# By engine: the least m and n, and the least m * n * k, from which emulation beats SGEMM.
_BREAK_EVEN = {"hopper": (96, 640**3), "cublas": (1024, 2048**3)}
_LEAST_K = 96


def copies_pay(problem: Problem, recipe: AnyRecipe) -> bool:
    """Whether host arrays are multiplied sooner by way of a GPU."""
    products = len(recipe.scheme.terms) if recipe else 1
    on_host = 2 * problem.out.size * problem.k * products / _HOST_FLOPS
    moved = sum(x.nbytes for x in (problem.a, problem.b, problem.c, problem.out) if x)
    return on_host > _COPY_LATENCY + moved / _COPY_BYTES_PER_SECOND


def emulation_pays(problem: Problem, engine: str, card: Card) -> bool:
    least_side, least_work = _BREAK_EVEN[engine]
    large = min(problem.m, problem.n) >= least_side and problem.k >= _LEAST_K
    return card.capability in _FAST_TENSOR_CORES and large and problem.out.size * problem.k >= least_work
