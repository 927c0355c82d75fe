"""Whole PyTorch programs under `ape.enable`, on a Hopper GPU: `python -m benchmarks.switch [PROGRAM ...]`.

Four contenders take turns: PyTorch in FP32, `enable`, `precision`, and PyTorch with TF32. Each keeps its best turn,
because programs that are bound by the host vary a lot. The exit status is 1 if a target is missed or a program fails.
"""

import contextlib
import gc
import statistics
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch

import ape
import ape.torch
from ape.measure.accuracy import relative_error
from ape.measure.timing import wall_seconds
from benchmarks.command import exit_with, parse_with_words, parser_for
from benchmarks.report import Line, report
from benchmarks.setting import enabled, place_to_measure, tf32
from benchmarks.workloads import PROGRAMS
from benchmarks.workloads.setting import Setting, Step

_ROUNDS, _MOST_ROUNDS, _SECONDS = 2, 30, 4.0  # for one program. A quick one gets more rounds.
_TARGETS = {"gpt2": 2.3, "vit_b": 2.4, "whisper": 2.6, "llama": 3, "llama_ckpt": 3, "cdist_knn": 1.8}
_TARGETS |= {"resnet50": 1.3, "unet3d": 2}
_MEAN, _LEAST, _LEAST_UNDER_PRECISION = 1.35, 0.95, 0.85
_MOST_EXTRA_BYTES = 1 << 30
_NEGLIGIBLE = 1e-5
_ATTENTION = torch.nn.functional.scaled_dot_product_attention


@dataclass
class Turns:
    """One contender's."""

    result: torch.Tensor
    peak: int  # bytes
    seconds: float = float("inf")


def _contenders(algo: str) -> dict[str, Callable[[], AbstractContextManager[object]]]:
    @contextlib.contextmanager
    def precision() -> Iterator[None]:
        with ape.torch.precision(algo):
            yield
        gc.collect()
        ape.disable()  # so that the others run on PyTorch's own kernels

    return {"FP32": contextlib.nullcontext, "enable": lambda: enabled(algo), "precision": precision, "TF32": tf32}


def _without_dropout(*arguments: Any, **options: Any) -> torch.Tensor:
    """ape drops other probabilities than PyTorch does, so the step whose results are compared drops none."""
    named = dict(zip(("query", "key", "value", "attn_mask", "dropout_p", "is_causal"), arguments, strict=False))
    return _ATTENTION(**named | options | {"dropout_p": 0.0})


def _first_turn(step: Step, is_tiny: bool) -> Turns:
    if not is_tiny:
        torch.cuda.reset_peak_memory_stats()
    torch.manual_seed(1)
    with mock.patch.object(torch.nn.functional, "scaled_dot_product_attention", _without_dropout):
        result = step().detach().cpu()
    result = torch.view_as_real(result) if result.is_complex() else result.float()
    return Turns(result, 0 if is_tiny else torch.cuda.max_memory_allocated())


def race(step: Step, is_tiny: bool) -> tuple[dict[str, Turns], str, float]:
    """Return each contender's turns, and the report of one step under `enable` with its share."""
    contenders, turns, wait = (
        _contenders("fp32f" if is_tiny else "auto"),
        {},
        torch.cpu.synchronize if is_tiny else torch.cuda.synchronize,
    )
    step()  # libraries allocate their workspaces
    for name, context in contenders.items():
        with context():
            turns[name] = _first_turn(step, is_tiny)
        if name == "enable":
            seen = ape.report()
    spent = 0.0
    for done in range(1 if is_tiny else _MOST_ROUNDS):
        if done >= _ROUNDS and spent > _SECONDS:
            break
        for name, context in contenders.items():
            with context():
                seconds = wall_seconds(step, wait)
                calls = 0 if is_tiny else int(0.1 / seconds)
                turns[name].seconds = min(turns[name].seconds, wall_seconds(step, wait, calls) if calls else seconds)
            spent += seconds * (1 + calls)
    return turns, str(seen), seen.share


def lines(names: list[str], is_tiny: bool, is_verbose: bool) -> Iterator[Line]:
    speedups: dict[str, list[float]] = {"enable": [], "precision": [], "TF32": []}
    for name in names:
        torch.manual_seed(0)
        try:
            turns, table, share = race(PROGRAMS[name](Setting(is_tiny)), is_tiny)
        except ImportError as error:
            yield False, f"{name:<13} needs {error.name}, which the `programs` extra installs"
            continue
        plain = turns.pop("FP32")
        for contender, own in turns.items():
            speedups[contender].append(plain.seconds / own.seconds)
        ours, scoped, rough = (x[-1] for x in speedups.values())
        *differences, of_tf32 = (relative_error(x.result, plain.result.double()) for x in turns.values())
        extra = turns["enable"].peak - plain.peak
        is_met = ours >= _TARGETS.get(name, _LEAST) and scoped >= _LEAST_UNDER_PRECISION and extra <= _MOST_EXTRA_BYTES
        yield (
            is_met and max(differences) <= max(of_tf32, _NEGLIGIBLE),
            f"{name:<13} {ours:6.2f} {scoped:9.2f} {rough:5.2f} {1e3 * plain.seconds:8.1f} {share:6.0%} "
            f"{plain.peak / 2**20:7.0f} {extra / 2**20:+7.0f}  {max(differences):.0e}; {of_tf32:.0e}",
        )
        if is_verbose:
            yield None, table
        gc.collect()
        torch.cuda.empty_cache()
    if speedups["enable"]:
        ours, scoped, rough = map(statistics.geometric_mean, speedups.values())
        is_whole = len(speedups["enable"]) == len(PROGRAMS)
        yield ours >= _MEAN if is_whole else None, f"{'mean':<13} {ours:6.2f} {scoped:9.2f} {rough:5.2f}"


def main() -> int:
    parser = parser_for("switch", __doc__)
    parser.add_argument("--report", action="store_true", help="print each program's ape.report()")
    options, rows = parse_with_words(parser, [(name,) for name in PROGRAMS])
    place_to_measure(options.tiny)
    print("Speeds are over FP32's, with their geometric mean. The differences are from FP32's result: ape's; TF32's.")
    print(f"{'':<18} enable precision  TF32  FP32 ms  taken     MiB    more  differences")
    return report(lines([name for (name,) in rows], options.tiny, options.report), options.tiny)


if __name__ == "__main__":
    exit_with(main)
