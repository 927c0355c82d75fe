"""Choosing the command, and turning every expected failure into one line."""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import ape
from ape.cli import bench, compile, config, demo, info, run, tune
from ape.cli.probe import command as probe

_COMMANDS = {
    "run": run,
    "demo": demo,
    "info": info,
    "bench": bench,
    "tune": tune,
    "probe": probe,
    "compile": compile,
    "config": config,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"ape: {message} (see `{self.prog} --help`)\n")


def _parser() -> argparse.ArgumentParser:
    # Without abbreviations, a new flag cannot change the meaning of an old command line.
    parser = _Parser(prog="ape", description="A precision-emulation BLAS.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"ape {ape.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="{" + ",".join(_COMMANDS) + "}", required=True)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__, allow_abbrev=False)
        if hasattr(module, "add_arguments"):
            module.add_arguments(command)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    options = _parser().parse_args(arguments)
    if options.command == "run":  # its failures are the program's own
        if not sys.flags.safe_path:
            sys.path[0] = os.getcwd()  # as `python -m ape` has it, where the console script has its own folder
        run.run(options)
        return 0
    try:
        _COMMANDS[options.command].run(options)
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
