"""The `hopper` engine: all of a scheme's products, and their recombination, in one kernel."""

from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from ape.algos import AnyRecipe, IntegerRecipe, IntegerScheme, Recipe, Scheme
from ape.cuda import certified, device, integers
from ape.cuda.compiler import Kernel
from ape.cuda.device import Card, Gpu
from ape.cuda.launch import Launches, Steps
from ape.cuda.layout import MAX_MATRICES
from ape.cuda.packing import Packing
from ape.cuda.unfolding import Unfolded
from ape.engines.gpu import GpuEngine
from ape.engines.hopper import convolution, packed, streamed
from ape.engines.protocol import Program
from ape.problem import Convolution, Operands, Outcome, Override, Problem

_TEAMS = range(1, streamed.MAX_TEAM + 1)
_POINTWISE_MARGIN = 1.25  # the streamed kernel's estimate is this much too low for a short k


@cache
def _seats(gpu: Gpu) -> tuple[int, ...]:
    """How many clusters of each size run at once. Every width takes a whole multiprocessor."""
    width = streamed.WIDTHS[-1]
    launch = streamed.kernel(width), streamed.THREADS, streamed.shared_bytes(width)
    return (gpu.card.sms, *(gpu.seats(*launch, team) for team in _TEAMS[1:]))


def _typical_seats(card: Card) -> tuple[int, ...]:
    """Near enough for an estimate, and known before any kernel is compiled."""
    return tuple(card.sms // team if team <= 2 else card.sms * 9 // (10 * team) - (team > 4) for team in _TEAMS)


def _streamed_kernels(recipe: Recipe) -> list[Kernel]:
    return streamed.kernels() if streamed.recipe_for(recipe) else []


def _streamed_shape(problem: Problem, recipe: Recipe, card: Card, seats: tuple[int, ...]) -> streamed.Shape | None:
    """The streamed kernel's shape, if that is the kernel to use."""
    wanted = problem.override.kernel if problem.override else None
    if not streamed.recipe_for(recipe) or wanted == "packed" or isinstance(problem, Unfolded):
        return None
    shape = streamed.choose(problem, seats)
    settled = wanted == "streamed" or problem.batch_invariant  # the choice of kernel must not depend on m
    return shape if settled or shape.seconds < packed.seconds(problem, recipe, card) else None


@dataclass(frozen=True)
class _Streamed:
    gpu: Gpu
    launches: Launches
    workspace: int
    entries: int

    def __call__(self, operands: Operands) -> None:
        if operands.log is None:
            self.launches(operands)
            return
        count = np.zeros(1, np.uint64)
        counter = self.gpu.allocate(count.nbytes, operands.stream)
        try:
            self.gpu.zero(counter, count.nbytes // 4, operands.stream)
            self.launches(operands._replace(counter=counter))
            self.gpu.download(count, counter, operands.stream)
        finally:
            self.gpu.free(counter, operands.stream)
        repaired = min(int(count[0]), self.entries)  # each plane counts an entry for itself
        note = "the operands are streamed, and split on their way to the tensor cores"
        operands.log.append(Outcome(streamed.SCHEME.name, len(streamed.SCHEME.terms), repaired, note))


class HopperEngine(GpuEngine):
    name = "hopper"

    def refusal(self, problem: Problem, recipe: AnyRecipe) -> str | None:
        if reason := device.refusal(problem.device):
            return reason
        card = device.card(problem.device)
        if card.capability != (9, 0):
            return "it needs compute capability 9.0, and the {} has {}.{}".format(card.name, *card.capability)
        return super().refusal(problem, recipe)

    def kernels(self, recipe: Recipe) -> list[Kernel]:
        return packed.kernels(recipe) + _streamed_kernels(recipe)

    def convolution_kernels(self, recipe: Recipe) -> list[Kernel]:
        return packed.kernels(recipe, windows=True) + _streamed_kernels(recipe)

    def _unfolded(self, problem: Convolution, recipe: Recipe) -> Problem:
        card = device.card(problem.device)
        unfolded, plain = convolution.unfolded(problem, recipe, card), problem.pointwise()
        if not plain or plain.matrices > MAX_MATRICES:
            return unfolded
        # With few output channels, reading the images once is faster than packing them.
        shape = _streamed_shape(plain, recipe, card, _typical_seats(card))
        if shape and (problem.override or _POINTWISE_MARGIN * shape.seconds < packed.seconds(unfolded, recipe, card)):
            return replace(plain, override=problem.override or Override("streamed"))
        return unfolded

    def _seconds(self, problem: Problem, recipe: Recipe) -> float:
        card = device.card(problem.device)
        shape = _streamed_shape(problem, recipe, card, _typical_seats(card))
        return shape.seconds if shape else packed.seconds(problem, recipe, card)

    def _first_pass(self, problem: Problem, recipe: Recipe) -> Recipe:
        return packed.fitted(problem, recipe, device.card(problem.device))

    def _packing(self, scheme: Scheme | IntegerScheme) -> Packing:
        return packed.packing_for(scheme)

    def _emulate(self, gpu: Gpu, problem: Problem, recipe: Recipe) -> Program:
        in_its_place = None if isinstance(problem, Unfolded) else streamed.recipe_for(recipe)
        if in_its_place and (shape := _streamed_shape(problem, recipe, gpu.card, _seats(gpu))):
            launches, workspace = streamed.launches(problem, in_its_place, shape, gpu.card)
            return _Streamed(gpu, Launches(gpu, *launches), workspace, problem.out.size)
        schedule = packed.schedule(problem, recipe, gpu.card)
        outcome = partial(certified.outcome, gpu, schedule.launches[-1].layout, schedule.recipe)
        return Steps([Launches(gpu, *schedule.launches)], schedule.workspace, outcome)

    def integer_kernels(self) -> list[Kernel]:
        return [*packed.integer_kernels(), *super().integer_kernels()]

    def _multiply_integers(self, gpu: Gpu, problem: Problem, recipe: IntegerRecipe) -> Program:
        launch, workspace = packed.integer_launch(problem, recipe, gpu.card)
        return integers.program(gpu, problem, recipe, launch.layout, Launches(gpu, launch), workspace)
