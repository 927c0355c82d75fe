"""Choosing the command, and turning every expected failure into one line."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

import ape

_COMMANDS = {
    "run": "ape.cli.run",
    "demo": "ape.cli.demo",
    "info": "ape.cli.info",
    "bench": "ape.cli.bench",
    "tune": "ape.cli.tune",
    "probe": "ape.cli.probe.command",
    "compile": "ape.cli.compile",
    "config": "ape.cli.config",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"ape: {message} (see `{self.prog} --help`)\n")


def _parser(first_word: str) -> argparse.ArgumentParser:
    """Return the parser, with only the command that `first_word` names, if any: the others are slow to import."""
    # Without abbreviations, a new flag cannot change the meaning of an old command line.
    parser = _Parser(prog="ape", description="A precision-emulation BLAS.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"ape {ape.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="{" + ",".join(_COMMANDS) + "}", required=True)
    for name in [first_word] if first_word in _COMMANDS else _COMMANDS:
        module = import_module(_COMMANDS[name])
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        if hasattr(module, "add_arguments"):
            module.add_arguments(command)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    words = sys.argv[1:] if arguments is None else arguments
    options = _parser(words[0] if words else "").parse_args(words)
    try:
        import_module(_COMMANDS[options.command]).run(options)
        sys.stdout.flush()
    except ape.ApeError as error:
        return _fail(str(error))
    except MemoryError as error:
        return _fail(f"Out of memory: {error}")
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # the reader has left, so Python's own last flush must go somewhere else
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0


def _fail(message: str) -> int:
    print(f"ape: {message}", file=sys.stderr)
    return 1
