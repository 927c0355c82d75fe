"""Rewrite the figures of the README and the manual from the saved results, and draw their plots."""

import argparse
from pathlib import Path

from ape.files import replace_text
from benchmarks.command import exit_with
from benchmarks.drawing import draw
from benchmarks.publish import pages, plots
from benchmarks.publish.figures import Run
from benchmarks.saved import reading


def publish(root: Path, card: str) -> None:
    run = Run(root, card)
    texts = pages.rewritten(root, run)
    for name, (title, plot) in plots.PLOTS.items():
        with reading(run.folder / f"{name}.json"):
            draw(plot, title, run.documents[name], run.folder / f"{name}.png")
    for path, text in texts.items():
        replace_text(path, text)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.publish", description=__doc__)
    parser.add_argument("card", nargs="?", default="h200", help="the name of the results' folders (default: h200)")
    publish(Path(__file__).parents[2], parser.parse_args().card)
    print("The README, the manual and the plots now have these results.")
    return 0


if __name__ == "__main__":
    exit_with(main)
