"""Rough estimates of time, in seconds. They are constants, so that the same call always takes the same path."""

from ape.algos import AnyRecipe
from ape.costs.cards import Card, Rates
from ape.cuda.lower import direct, native
from ape.cuda.lower.layout import round_up
from ape.problem import Convolution, Problem

_HOST_FLOPS = 3e11
_COPY_BYTES_PER_SECOND = 8e9
_COPY_LATENCY = 1e-3

# SGEMM's time strays far from any simple model, and most where launches dominate. So emulation must win clearly.
_MARGIN = 1.2
_THIN_MARGIN = 1.8  # cuBLAS has kernels for a few rows, which some shapes get
_MARGIN_SECONDS = 1.5e-6
_LITTLE_FP64_MARGIN = 1.5  # on such a card, hard data would cost far more than easy data gains


def copies_pay(problem: Problem, recipe: AnyRecipe) -> bool:
    """Whether host arrays are multiplied sooner by way of a GPU."""
    products = (len(recipe.scheme.terms) if recipe else 1) * (4 if problem.is_complex else 1)
    on_host = 2 * problem.out.size * problem.k * products / _HOST_FLOPS
    moved = sum(x.nbytes for x in (problem.a, problem.b, problem.c, problem.out) if x)
    return on_host > _COPY_LATENCY + moved / _COPY_BYTES_PER_SECOND


def sgemm_seconds(problem: Problem, rates: Rates, parts: int = 1) -> float:
    """Fitted to graph replays of about a thousand random shapes on an H200."""
    m, n, k = problem.m, problem.n, problem.k
    megabytes = 4e-6 * parts * problem.matrices * ((m + n) * k + m * n) / rates.memory
    if min(m, n) == 1:
        return 1e-6 * (2.3 + 0.6 * min(k / 128, 1) + 0.6 * min(k / 2048, 1) + 0.25 * megabytes)
    megaflops = 2e-6 * parts**2 * problem.matrices * round_up(m, 16) * round_up(n, 16) * k / rates.fp32
    return 1e-6 * (2.7 + 2.0 * min(k / 128, 1) + 4.4 * min(k / 2048, 1) + 0.02 * megaflops + 0.34 * megabytes)


def native_seconds(problem: Problem, card: Card) -> float:
    """With the casts before cuBLAS and the epilogue after it, which are passes over memory."""
    if isinstance(problem, Convolution):
        return direct.choose(problem, card).seconds
    a, b, rates, passes = problem.a, problem.b, card.rates, []
    if problem.is_complex:  # four real products, but only twice the bytes
        seconds = sgemm_seconds(problem, rates, parts=2)
    elif a.dtype == b.dtype and a.dtype.itemsize == 2:
        multiplying = 2 * problem.out.size * problem.k / (7e14 * rates.tensor)
        seconds = 3e-6 + max(multiplying, (a.nbytes + b.nbytes + problem.out.nbytes) / (4e12 * rates.memory))
    else:
        seconds = sgemm_seconds(problem, rates)
        passes = [12 * x.size for x in (a, b) if x.dtype.itemsize == 2]
    passes += [8 * problem.out.size] * native.finishes_apart(problem)
    return seconds + sum(2e-6 + n_bytes / (3e12 * rates.memory) for n_bytes in passes)


def emulation_pays(problem: Problem, seconds: float, card: Card) -> bool:
    if card.rates.fp64_per_sm < 1:
        seconds *= _LITTLE_FP64_MARGIN
    if isinstance(problem, Convolution):  # whose plain kernels are our own, and easier to predict
        return seconds < native_seconds(problem, card)
    margin = _MARGIN if min(problem.m, problem.n) >= 16 else _THIN_MARGIN
    return margin * seconds + _MARGIN_SECONDS < native_seconds(problem, card)
