"""The host's time, in seconds, and the verdicts that weigh it with the device's."""

from collections.abc import Iterable
from typing import NamedTuple

from ape.costs.cards import Card
from ape.formats import DOUBLES
from ape.problem import Problem

# Measured from Python on a server's CPU, which is slower than a desktop's.
_CALL = 7e-6  # looking up the plan, and allocating the result
_WORKSPACE = 1.3e-6
_LAUNCH = 3e-6
_GEMM = 8.5e-6  # one call of cuBLAS

_CPU_FLOPS = 3e11
_COPY_BYTES_PER_SECOND = 8e9
_COPY_LATENCY = 1e-3

# SGEMM's time strays far from any simple model, and most where launches dominate. So emulation must win clearly.
_MARGIN = 1.2
_THIN_MARGIN = 1.8  # cuBLAS has kernels for a few rows, which some shapes get
_LONG_THIN_MARGIN, _LONG_CALL = 1.4, 60e-6
_FP64_MARGIN = 1.08  # the estimate is for sides that fill their tiles by half
CONVOLUTION_MARGIN = 1.1  # against cuDNN
_MARGIN_SECONDS = 1.5e-6
_LITTLE_FP64_MARGIN = 1.5  # on a card with slow FP64, repairing hard data costs far more than easy data gains

# The host's time for a routed call to reach ape from the framework's kernel, and for a whole call that is handed back.
# A convolution's are those of backward passes, in which reaching Python is slowest. One that is left passes the gate.
# A call that the interposer takes spends no time in Python, and one that it leaves is only cuBLAS's.
_ROUTING = {"product": 9e-6, "convolution": 40e-6, "interposed": -_CALL}
_HANDED_BACK = {"product": 20e-6, "convolution": 16e-6, "interposed": 7e-6}
_ATTENTION, _FUSED_ATTENTION, _COMPOSED_ATTENTION = 49e-6, 35e-6, 130e-6  # whole calls: ours, and those handed back
CALLBACK = 100e-6  # a call from XLA into Python, which also ends a fusion and a command buffer
LEAST_ROUTED_FLOPS = 10**8  # a smaller call takes the device less time than it takes the host
PLANNING = 1e-3  # the time to plan a new shape
PLANNING_ALLOWANCE = 2.0  # seconds that routing may spend on new shapes before it has saved anything
PLANNING_PER_FLOP = 0.02 / 5e13  # after that it may spend 2% of the time of the calls that wait for their plans


class Estimate(NamedTuple):
    """What one way to run a problem takes."""

    device: float  # seconds
    launches: int = 0
    gemms: int = 0

    @classmethod
    def total(cls, parts: Iterable["Estimate"]) -> "Estimate":
        return cls._make(map(sum, zip(cls(0), *parts, strict=True)))

    def after(self, seconds: float) -> "Estimate":
        """Return the estimate with one more launch, which takes this long."""
        return self._replace(device=self.device + seconds, launches=self.launches + 1)

    @property
    def host(self) -> float:
        return _CALL + _LAUNCH * self.launches + _GEMM * self.gemms + _WORKSPACE * (self.launches > 1 or self.gemms > 0)

    def seconds(self, problem: Problem, margin: float = 1) -> float:
        """Return the time of one call among many. The host and the device overlap, so the slower sets the pace."""
        return max(margin * self.device, self.host * problem.counts_host)


def on_the_cpu(problem: Problem, products: int) -> Estimate:
    return Estimate(2 * problem.out.size * problem.k * products * (4 if problem.is_complex else 1) / _CPU_FLOPS)


def copies_pay(problem: Problem, on_the_host: Estimate) -> bool:
    """Whether host arrays are multiplied sooner by way of a GPU."""
    moved = sum(x.nbytes for x in (problem.a, problem.b, problem.c, problem.out) if x)
    return on_the_host.device > _COPY_LATENCY + moved / _COPY_BYTES_PER_SECOND


def _card_margin(card: Card) -> float:
    return _LITTLE_FP64_MARGIN if card.rates.fp64_per_sm < 1 / 4 else 1


def sgemm_margin(problem: Problem, native: float) -> float:
    """Return the factor by which emulation must win a product that SGEMM should finish in `native` seconds."""
    side, is_long = min(problem.m, problem.n), native >= _LONG_CALL
    if side < 16:
        return _LONG_THIN_MARGIN if is_long else _THIN_MARGIN
    return 1 if is_long and side >= 512 and problem.k <= 128 else _MARGIN  # we overestimate writing a large result


def emulation_pays(problem: Problem, emulated: Estimate, native: Estimate, card: Card) -> bool:
    if native.gemms == 0:  # plain kernels of our own are easier to predict
        return emulated.seconds(problem, _card_margin(card)) < native.seconds(problem)
    margin = _FP64_MARGIN if problem.dtype in DOUBLES else _card_margin(card) * sgemm_margin(problem, native.device)
    return emulated.seconds(problem, margin) + _MARGIN_SECONDS < native.seconds(problem)


def routing_gain(operation: str, ours: Estimate, theirs: float, card: Card) -> float:
    """Return what the device saves, less what the host loses. Whichever bounds the program, it must not be slower."""
    host, saved = ours.host + _ROUTING[operation], theirs - _card_margin(card) * ours.device - _MARGIN_SECONDS
    return 0 if host > theirs else saved - max(host - _HANDED_BACK[operation], 0)


def attention_gain(ours: float, theirs: float, is_composed: bool, card: Card) -> float:
    """Return what routing attention saves, from the device's times. PyTorch's is one kernel, unless `is_composed`."""
    host, ours = _COMPOSED_ATTENTION if is_composed else _FUSED_ATTENTION, _card_margin(card) * ours
    if theirs - ours <= max(_ATTENTION - host, 0):
        return 0
    return max(theirs, host) - max(ours, _ATTENTION)
