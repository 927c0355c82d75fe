"""The command line that the benchmarks and paper_repro share."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import ape
from benchmarks.saved import ResultError

SHRINK = 128  # what --tiny divides sizes by

Words = tuple[str, ...]  # that name a row


def parser_for(module: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m {module}", description=description)
    parser.add_argument("--tiny", action="store_true", help="only exercise this script: small, on the CPU, no targets")
    parser.add_argument("--out", type=Path, metavar="FOLDER", help="save the rows that run there, as JSON")
    parser.set_defaults(name=module.rpartition(".")[2])
    return parser


def parse_with_words(parser: argparse.ArgumentParser, rows: list[Words]) -> tuple[argparse.Namespace, list[Words]]:
    """Parse a command line whose words choose among `rows`, and return those rows too. With no words, all run."""

    def matches(selector: str, words: Words) -> bool:
        return set(selector.lower().split("+")) <= {word.lower() for word in words}

    vocabulary = ", ".join(dict.fromkeys(word for words in rows for word in words))
    parser.add_argument("words", nargs="*", help=f"run the rows with any of these; a+b needs both: {vocabulary}")
    options = parser.parse_args()
    for selector in options.words:
        if not any(matches(selector, words) for words in rows):
            parser.error(f"no row matches {selector!r}. The words are {vocabulary}.")
    return options, [words for words in rows if not options.words or any(matches(x, words) for x in options.words)]


def exit_with(main: Callable[[], int]) -> NoReturn:
    """Exit with the status that `main` returns, or with one line for an error of ape's or of a file."""
    try:
        sys.exit(main())
    except (ape.ApeError, ResultError, OSError) as error:
        sys.exit(f"ape: {error}")
