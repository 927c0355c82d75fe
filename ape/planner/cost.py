"""Rough estimates of time, in seconds. They are constants, so that the same call always takes the same path."""

from ape.algos import AnyRecipe
from ape.cuda.device import Card
from ape.problem import Problem

_HOST_FLOPS = 3e11
_COPY_BYTES_PER_SECOND = 8e9
_COPY_LATENCY = 1e-3

# The cards whose tensor cores are over ten times as fast as their FP32 units. On the others it is two to four times.
_FAST_TENSOR_CORES = ((8, 0), (9, 0), (10, 0), (10, 3))

# SGEMM on an H200, at its best.
_SGEMM_LATENCY = 2.5e-6
_SGEMM_FLOPS = 52e12
_SGEMM_BYTES_PER_SECOND = 4e12


def copies_pay(problem: Problem, recipe: AnyRecipe) -> bool:
    """Whether host arrays are multiplied sooner by way of a GPU."""
    products = len(recipe.scheme.terms) if recipe else 1
    on_host = 2 * problem.out.size * problem.k * products / _HOST_FLOPS
    moved = sum(x.nbytes for x in (problem.a, problem.b, problem.c, problem.out) if x)
    return on_host > _COPY_LATENCY + moved / _COPY_BYTES_PER_SECOND


def sgemm_seconds(problem: Problem) -> float:
    m, n, k = problem.m, problem.n, problem.k
    moved = 4 * problem.matrices * ((m + n) * k + m * n)
    return _SGEMM_LATENCY + max(2 * problem.out.size * k / _SGEMM_FLOPS, moved / _SGEMM_BYTES_PER_SECOND)


def emulation_pays(problem: Problem, seconds: float, card: Card) -> bool:
    return card.capability in _FAST_TENSOR_CORES and seconds < sgemm_seconds(problem)
