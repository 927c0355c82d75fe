"""The command line that every script here shares."""

import argparse
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

import ape
from benchmarks.saved import ResultError
from paper_repro.machine import Machine
from paper_repro.results import Result


def _measure(results: Sequence[Result], machine: Machine, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    began = time.perf_counter()
    for number, result in enumerate(results, 1):
        print(f"[{number}/{len(results)}, {time.perf_counter() - began:.0f} s] {result.title}", flush=True)
        if machine.on_gpu or result.measures_accuracy:
            result.run(machine, folder)
        else:
            print("  Left out: it measures only speed.")
        torch.cuda.empty_cache()
    if not machine.on_gpu:
        print("Speeds were not measured: PyTorch sees no GPU.")
    print(f"Measured in {time.perf_counter() - began:.0f} s.")


def main(results: Sequence[Result], description: str | None, summarise: Callable[[Path], None] | None = None) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--small", action="store_true", help="use small sizes, as it always does without a GPU")
    place = parser.add_mutually_exclusive_group()
    place.add_argument("--out", type=Path, metavar="FOLDER", help="default: paper_repro/results/<the card's name>")
    place.add_argument(
        "--redraw", type=Path, metavar="FOLDER", help="measure nothing, and draw the results saved there"
    )
    options = parser.parse_args()
    try:
        if folder := options.redraw:
            if not any(result.load(folder) for result in results):
                raise ResultError(f"{folder} holds no results to draw.")
        else:
            machine = Machine.present(options.small)
            _measure(results, machine, folder := options.out or Path(__file__).parent / "results" / machine.folder_name)
        for result in results:
            result.draw(folder)
        if summarise:
            summarise(folder)
    except torch.OutOfMemoryError:
        sys.exit("The GPU is out of memory. The full sizes allocate up to 18 GB; --small needs little.")
    except (ape.ApeError, ResultError, OSError) as error:
        sys.exit(str(error))
    print(f"The results are in {folder}.")
