"""Whole PyTorch programs under `ape run`, on a Hopper GPU: `python -m benchmarks.switch [PROGRAM ...]`.

The script starts itself again under `ape run`, and turns routing off for the peers. Four contenders take turns, in a
new order in each round: PyTorch in FP32, ape, a `precision` block, and PyTorch with TF32. Each keeps its best turn,
because programs that are bound by the host vary a lot. The turns go on until every contender's best three agree, or
time is up. The exit status is 1 if a target is missed or a program fails.
"""

import contextlib
import gc
import os
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import torch

import ape
import ape.torch
from ape.costs.host import PLANNING_ALLOWANCE
from ape.measure.accuracy import relative_error
from ape.measure.timing import wall_seconds
from ape.native import library
from ape.routing import verdict
from ape.routing.aten import scopes
from ape.routing.report import Report, reset
from benchmarks.command import exit_with, parse_with_words, parser_for
from benchmarks.report import Line, compared, report
from benchmarks.setting import Setting, enabled, place_to_measure, tf32
from benchmarks.workloads import PROGRAMS
from benchmarks.workloads.steps import Step

_AGREEMENT, _SECONDS = 1.01, 20.0  # of the best three turns, and the time after which no round begins
_TARGETS = {"gpt2": 2.3, "vit_b": 2.4, "whisper": 2.6, "llama": 3, "llama_ckpt": 3, "cdist_knn": 1.8}
_TARGETS |= {"resnet50": 1.3, "unet3d": 2, "lstm": 2.1}
_MEAN, _LEAST, _LEAST_UNDER_PRECISION = 1.8, 0.97, 0.85
_MOST_EXTRA_BYTES = 1 << 30
_NEGLIGIBLE = 1e-5
_ATTENTION = torch.nn.functional.scaled_dot_product_attention


@dataclass
class Turns:
    """One contender's result, peak memory and times."""

    result: torch.Tensor
    peak: int  # bytes
    seconds: list[float] = field(default_factory=list)

    @property
    def is_settled(self) -> bool:
        return len(self.seconds) >= 3 and sorted(self.seconds)[2] <= _AGREEMENT * min(self.seconds)


def _contenders(algo: str) -> dict[str, Callable[[], AbstractContextManager[object]]]:
    @contextlib.contextmanager
    def precision() -> Iterator[None]:
        with ape.torch.precision(algo):
            yield
        if scopes.LIVE:
            gc.collect()
        ape.disable()  # so that the others run on PyTorch's own kernels

    return {"FP32": contextlib.nullcontext, "ape": lambda: enabled(algo), "precision": precision, "TF32": tf32}


def _without_dropout(*arguments: Any, **options: Any) -> torch.Tensor:
    """ape drops other probabilities than PyTorch does, so the step whose results are compared drops none."""
    named = dict(zip(("query", "key", "value", "attn_mask", "dropout_p", "is_causal"), arguments, strict=False))
    return _ATTENTION(**named | options | {"dropout_p": 0.0})


def _released_by_ape() -> int:
    """Empty the pool of the interposer's workspace, which PyTorch does not count, and return its bytes."""
    torch.cuda.synchronize()
    before, _ = torch.cuda.mem_get_info()
    library.loaded().ape_release_workspace()
    return int(torch.cuda.mem_get_info()[0] - before)


def _first_turn(step: Step, is_tiny: bool) -> Turns:
    step()  # which compiles, tunes cuDNN and allocates the libraries' workspaces
    reset()
    if not is_tiny:
        _released_by_ape()
        torch.cuda.reset_peak_memory_stats()
    torch.manual_seed(1)
    with mock.patch.object(torch.nn.functional, "scaled_dot_product_attention", _without_dropout):
        result = step().detach().cpu()
    result = torch.view_as_real(result) if result.is_complex() else result.float()
    return Turns(result, 0 if is_tiny else torch.cuda.max_memory_allocated() + _released_by_ape())


def race(step: Step, at: Setting) -> tuple[dict[str, Turns], Report]:
    """Return each contender's turns, and the report of one step under ape."""
    contenders, turns = _contenders(at.algo()), {}
    is_tiny, wait = at.is_small, at.wait
    for name, context in contenders.items():
        with context():
            turns[name] = _first_turn(step, is_tiny)
        if name == "ape":
            seen = ape.report()
    deadline = time.perf_counter() + (0 if is_tiny else _SECONDS)
    order = random.Random(0)
    while True:
        for name in order.sample([*contenders], len(contenders)):
            with contenders[name]():
                seconds = wall_seconds(step, wait)
                calls = 0 if is_tiny else int(0.1 / seconds)
                turns[name].seconds.append(wall_seconds(step, wait, calls) if calls else seconds)
        if time.perf_counter() > deadline or all(x.is_settled for x in turns.values()):
            return turns, seen


def _line(name: str, turns: dict[str, Turns], share: float) -> Line:
    plain, routed, scoped, rough = turns.values()
    ours, in_a_block, with_tf32 = (min(plain.seconds) / min(x.seconds) for x in (routed, scoped, rough))
    *differences, of_tf32 = (relative_error(x.result, plain.result.double()) for x in (routed, scoped, rough))
    # With cuDNN's default flags the plain run has TF32's errors itself, and so is no reference.
    is_right = torch.backends.cudnn.allow_tf32 or max(differences) <= max(of_tf32, _NEGLIGIBLE)
    extra = routed.peak - plain.peak
    by_medians = statistics.median(plain.seconds) / statistics.median(routed.seconds)
    is_met = by_medians >= _LEAST and extra <= _MOST_EXTRA_BYTES
    if not torch.backends.cudnn.allow_tf32:
        is_met &= ours >= _TARGETS.get(name, 0) and in_a_block >= _LEAST_UNDER_PRECISION
    row = compared((min(routed.seconds), min(plain.seconds)), (), is_right, name=name, share=share) | {
        "precision_seconds": min(scoped.seconds),
        "tf32_seconds": min(rough.seconds),
        "turns": len(plain.seconds),
        "median_seconds": statistics.median(routed.seconds),
        "native_median_seconds": statistics.median(plain.seconds),
        "bytes": routed.peak,
        "native_bytes": plain.peak,
        "difference": max(differences),
        "tf32_difference": of_tf32,
    }
    return Line(
        is_met and is_right,
        f"{name:<13} {ours:6.2f} {in_a_block:9.2f} {with_tf32:5.2f} {1e3 * min(plain.seconds):8.1f} {share:6.0%} "
        f"{by_medians:7.2f} {plain.peak / 2**20:7.0f} {extra / 2**20:+7.0f}  {max(differences):.0e}; {of_tf32:.0e}",
        row,
    )


def lines(names: list[str], at: Setting, is_verbose: bool) -> Iterator[Line]:
    speedups = []
    for name in names:
        torch.manual_seed(0)
        verdict.PLANNING.credit = PLANNING_ALLOWANCE  # as in a process of its own
        try:
            turns, seen = race(PROGRAMS[name](at), at)
        except ImportError as error:
            yield Line(False, f"{name:<13} needs {error.name}, which the `programs` extra installs")
            continue
        plain, *others = (min(x.seconds) for x in turns.values())
        speedups.append([plain / seconds for seconds in others])
        yield _line(name, turns, seen.share)
        if is_verbose:
            yield Line(None, str(seen))
        gc.collect()
        torch.cuda.empty_cache()
    if speedups:
        ours, scoped, rough = map(statistics.geometric_mean, zip(*speedups, strict=True))
        is_whole = len(speedups) == len(PROGRAMS) and not torch.backends.cudnn.allow_tf32
        yield Line(
            ours >= max(_MEAN, rough) if is_whole else None, f"{'mean':<13} {ours:6.2f} {scoped:9.2f} {rough:5.2f}"
        )


def main() -> int:
    parser = parser_for("benchmarks.switch", __doc__)
    parser.add_argument("--report", action="store_true", help="print each program's ape.report()")
    parser.add_argument("--default-flags", action="store_true", help="let cuDNN use TF32, as PyTorch does by default")
    options, rows = parse_with_words(parser, [(name,) for name in PROGRAMS])
    if "APE_ALGO" not in os.environ:
        os.execv(sys.executable, [sys.executable, "-m", "ape", "run", sys.executable, *sys.orig_argv[1:]])
    ape.disable()
    place = place_to_measure(options.tiny)
    if options.default_flags:
        print("But cuDNN has its default flags: TF32 is on, and the autotuner is off.")
        torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark, options.name = True, False, "default_flags"
    print("Speeds are over FP32's, with their geometric mean. The differences are from FP32's result: ape's; TF32's.")
    print(f"{'':<18}    ape precision  TF32  FP32 ms  taken medians     MiB    more  differences")
    return report(lines([name for (name,) in rows], Setting(place), options.report), options, place.name)


if __name__ == "__main__":
    exit_with(main)
