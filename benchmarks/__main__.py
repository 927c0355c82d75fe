"""Measure every figure of the manual on this GPU, in about 20 minutes: `python -m benchmarks`.

Each benchmark runs in a process of its own and saves its rows to benchmarks/results/<card>/, and paper_repro saves its
own. `python -m benchmarks.publish` then writes the tables. The exit status is 1 if one misses a target or fails.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from ape.measure import machine
from benchmarks import NAMES
from benchmarks.command import exit_with
from benchmarks.saved import folder_name


def main() -> int:
    argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__).parse_args()
    folder = f"benchmarks/results/{folder_name(machine.gpu().name)}"
    commands, failed = [*([f"benchmarks.{name}", "--out", folder] for name in NAMES), ["paper_repro"]], []
    for module, *arguments in commands:
        print(f"\n== {module}", flush=True)
        if subprocess.run([sys.executable, "-m", module, *arguments], cwd=Path(__file__).parents[1]).returncode:
            failed.append(module)
    print(f"\nMissed a target or failed: {', '.join(failed) or 'none'}.")
    return int(bool(failed))


if __name__ == "__main__":
    exit_with(main)
