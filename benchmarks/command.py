"""What the benchmarks' command lines have in common."""

import argparse
import sys
from collections.abc import Callable
from typing import NoReturn

import ape

SHRINK = 128  # what --tiny divides sizes by


def parser_for(name: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m benchmarks.{name}", description=description)
    parser.add_argument("--tiny", action="store_true", help="only exercise this script: small, on the CPU, no targets")
    return parser


def exit_with(main: Callable[[], int]) -> NoReturn:
    """Exit with the status that `main` returns, or with one line for an error of ape's."""
    try:
        sys.exit(main())
    except ape.ApeError as error:
        sys.exit(f"ape: {error}")
