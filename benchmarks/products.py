"""One product's time and error beside its peer's, and the verdicts on many."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass

import torch

import ape
from ape.measure import timing
from ape.measure.accuracy import Error
from ape.measure.timing import Step
from ape.measure.trial import summary
from ape.measure.validation import FROBENIUS_LIMITS
from benchmarks.deepbench import Shape
from benchmarks.report import Line, compared
from benchmarks.saved import Row

COLUMNS = "m x n x k, layout, speed-up, our time/theirs, Frobenius error, contract; what ran"

_SLOWEST_SHOWN = 8
_NORM_MARGIN, _LEAST_NORM_LIMIT = 4, FROBENIUS_LIMITS["cublas"]


@dataclass(frozen=True)
class Result:
    shape: Shape
    ours: float  # seconds
    theirs: float
    frobenius: float
    kept: bool  # the contract
    ran: str

    @property
    def speedup(self) -> float:
        return self.theirs / self.ours

    def row(self, **labels: object) -> Row:
        labels |= asdict(self.shape) | {"ran": self.ran}
        return compared((self.ours, self.theirs), (self.frobenius,), self.kept, **labels)

    def __str__(self) -> str:
        return (
            f"{self.shape!s:<21} {self.speedup:5.2f}x {self.ours * 1e6:7.1f}/{self.theirs * 1e6:7.1f} us"
            f" {self.frobenius:.1e} {'kept' if self.kept else 'BROKEN'}; {self.ran}"
        )


def plain_seconds(step: Step, budget: float | None) -> float:
    """Time plain calls, back to back on the GPU for about `budget` seconds, or with no budget one call on the CPU."""
    if budget is None:
        return timing.wall_seconds(step)
    return timing.sustained_seconds(step, torch.cuda.synchronize, budget, fewest=5)


def seconds_in_turns(ours: Step, theirs: Step, budget: float | None) -> tuple[float, float]:
    """Each side's better of two turns of `plain_seconds`, in mirrored order."""
    first, second, third, fourth = (plain_seconds(step, budget) for step in (ours, theirs, theirs, ours))
    return min(first, fourth), min(second, third)


def _within_bound(k: int, error: Error) -> bool:
    return error.worst <= k + 22


def is_accurate(k: int, error: Error, peer_error: Error) -> bool:
    """Check a product of any data. At a long k the bound lets even zeros pass, so the norm must be near the peer's."""
    return _within_bound(k, error) and error.frobenius <= max(_NORM_MARGIN * peer_error.frobenius, _LEAST_NORM_LIMIT)


def judged(shape: Shape, ours: float, theirs: float, error: Error, peer_error: Error, ran: ape.Explanation) -> Result:
    kept = _within_bound(shape.k, error)
    if min(shape.m, shape.n) >= 64 and ran.engine in FROBENIUS_LIMITS:
        kept = kept and error.frobenius <= max(peer_error.frobenius, FROBENIUS_LIMITS[ran.engine])
    streamed = ", streamed" if "streamed" in ran.reason else ""
    return Result(shape, ours, theirs, error.frobenius, kept, summary(ran) + streamed)


def mean_speedup(results: Iterable[Result]) -> float:
    return statistics.geometric_mean(result.speedup for result in results)


def survey(
    name: str, results: list[Result], floor: float, family: Callable[[Result], str], verbose: bool
) -> Iterator[Line]:
    """The verdicts on a set of shapes, the mean of each family, and the shapes that did worst."""
    ranked = sorted(results, key=lambda result: result.speedup)
    below, broken = sum(x.speedup < floor for x in results), [x for x in results if not x.kept]
    yield from (Line(None, "", result.row(group=name)) for result in results)
    yield Line(not below, f"{name}: slowest {ranked[0].speedup:.2f}x of {floor}x, {below} below it")
    yield Line(not broken, f"{name}: {len(results) - len(broken)} of {len(results)} keep the contract")
    families = defaultdict(list)
    for result in ranked:
        families[family(result)].append(result)
    for label, members in sorted(families.items()):
        span = f"{members[0].speedup:.2f}x to {members[-1].speedup:.2f}x"
        yield Line(None, f"{label}: mean of {len(members)} {mean_speedup(members):.2f}x, {span}")
    for result in results if verbose else dict.fromkeys(ranked[:_SLOWEST_SHOWN] + broken[:_SLOWEST_SHOWN]):
        yield Line(None, str(result))
