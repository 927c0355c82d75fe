"""Jobs from scientific libraries under `ape.enable`, on a Hopper GPU: `python -m benchmarks.jobs [JOB ...]`.

Each job runs with ape and without it in turns, and each side keeps its best turn. The errors are relative to a plain
run in float64, so for a job in float64 they are differences from the plain run. `matrix_exp` runs with TF32 allowed as
well. There are no targets for speed. The exit status is 1 if an answer is wrong or a job cannot run.
"""

import contextlib
import gc
import math
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

import ape
from ape.measure.accuracy import relative_error
from ape.measure.timing import wall_seconds
from ape.routing.report import Report
from benchmarks.command import exit_with, parse_with_words, parser_for
from benchmarks.report import Line, compared, report
from benchmarks.setting import Setting, enabled, place_to_measure, tf32
from benchmarks.workloads import jobs

_FEWEST_TURNS, _SECONDS = 2, 2.0  # and the time after which no further round begins

# An error is right if it is negligible, or within a factor of the plain run's. However poor that is, the limit holds.
_FACTOR, _LIMIT = 4, 1e-2


@dataclass(frozen=True)
class Job:
    prepare: Callable[[Setting, torch.dtype], jobs.Run]
    dtype: torch.dtype = torch.float32  # of its real numbers
    negligible: float = 1e-5
    tries_tf32: bool = False


@dataclass
class Outcome:
    """One contender's best time, and its largest error in any answer of any turn."""

    seconds: float = math.inf
    error: float = 0


JOBS = {
    "sklearn": Job(jobs.scikit_learn),
    "gpytorch": Job(jobs.gaussian_process, torch.float64, negligible=1e-9),
    "soap": Job(jobs.soap_training, negligible=1e-3),  # its last eigenvectors are sensitive to rounding
    "tebd": Job(jobs.tebd, torch.float64, negligible=1e-9),
    "lstsq": Job(jobs.least_squares),
    "matrix_exp": Job(jobs.matrix_exp, tries_tf32=True),
    # JAX comes last, since it keeps the memory that it has taken. Rounding changes the steps that `odeint` chooses.
    "jax_ode": Job(jobs.jax_ode, negligible=1e-4),
}


def _prepared(job: Job, at: Setting, dtype: torch.dtype) -> jobs.Run:
    torch.manual_seed(0)
    return job.prepare(at, dtype)


def _answers(run: jobs.Run) -> list[Tensor]:
    answers = (x if isinstance(x, Tensor) else torch.from_numpy(np.array(x)) for x in run())
    return [torch.view_as_real(x) if x.is_complex() else x for x in answers]


def _race(job: Job, at: Setting) -> tuple[dict[str, Outcome], int, Report]:
    """Return each contender's outcome, the number of turns, and the report of ape's last turn."""
    exact = _answers(_prepared(job, at, torch.float64))
    if not all(x.isfinite().all() for x in exact):
        raise ArithmeticError("the answer in float64 is not finite")
    run, algo = _prepared(job, at, job.dtype), at.algo(job.dtype)
    contenders: dict[str, Callable[[], AbstractContextManager[object]]]
    contenders = {"plain": contextlib.nullcontext, "ape": lambda: enabled(algo)}
    if job.tries_tf32:
        contenders["tf32"] = tf32
    outcomes, turns = {name: Outcome() for name in contenders}, 0
    deadline = time.perf_counter() + _SECONDS
    while turns < at.size(_FEWEST_TURNS, 1) or (at.place.is_gpu and time.perf_counter() < deadline):
        for name, context in contenders.items():
            with context():
                answers = _answers(run)  # which also warms up: JAX compiles again after each switch
                seconds = wall_seconds(run, at.wait)
            errors = (relative_error(*pair) for pair in zip(answers, exact, strict=True))
            outcomes[name] = Outcome(min(outcomes[name].seconds, seconds), max(outcomes[name].error, *errors))
        turns += 1
    return outcomes, turns, ape.report()


def _line(name: str, job: Job, outcomes: dict[str, Outcome], turns: int, share: float) -> Line:
    ours, plain, dtype = outcomes["ape"], outcomes["plain"], str(job.dtype).removeprefix("torch.")
    is_right = ours.error <= min(max(job.negligible, _FACTOR * plain.error), _LIMIT)
    labels = {"name": name, "dtype": dtype, "share": share, "turns": turns}
    row = compared((ours.seconds, plain.seconds), (ours.error, plain.error), is_right, **labels)
    text = (
        f"{name:<10} {dtype} {plain.seconds / ours.seconds:5.2f}x of {1e3 * plain.seconds:7.1f} ms, "
        f"{share:4.0%} taken  {ours.error:.1e}; {plain.error:.1e}"
    )
    if rough := outcomes.get("tf32"):
        row |= {"tf32_seconds": rough.seconds, "tf32_error": rough.error}
        text += f"  with TF32 allowed {plain.seconds / rough.seconds:.2f}x and {rough.error:.1e}"
    return Line(is_right, text if is_right else f"{text} WRONG", row)


def lines(chosen: dict[str, Job], at: Setting, is_verbose: bool = False) -> Iterator[Line]:
    """A job that cannot run gets a line with no row, and the others go on."""
    for name, job in chosen.items():
        try:
            gc.collect()
            torch.cuda.empty_cache()
            outcomes, turns, seen = _race(job, at)
        except ModuleNotFoundError as error:
            yield Line(False, f"{name:<10} needs {error.name}, which the `programs` or the `jax` extra installs")
        except Exception as error:
            traceback.print_exc()
            yield Line(False, f"{name:<10} failed: {error!r}")
        else:
            yield _line(name, job, outcomes, turns, seen.share)
            if is_verbose:
                yield Line(None, str(seen))


def main() -> int:
    parser = parser_for("benchmarks.jobs", __doc__)
    parser.add_argument("--report", action="store_true", help="print each job's ape.report(), which covers two runs")
    options, rows = parse_with_words(parser, [(name,) for name in JOBS])
    place = place_to_measure(options.tiny)
    print("Speeds are over the plain run's, and shares are of the FLOPs that ape saw. Errors: ours; the plain run's.")
    return report(lines({name: JOBS[name] for (name,) in rows}, Setting(place), options.report), options, place.name)


if __name__ == "__main__":
    exit_with(main)
