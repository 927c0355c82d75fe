"""Run any program, and its children, with their products and convolutions routed through ape."""

import argparse
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NoReturn

from ape.algos import Algo
from ape.cli import child, program
from ape.routing import interposer, startup
from ape.routing.report import gathered
from ape.routing.tally import FOLDER_VARIABLE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] [--algo ALGO] [--report] (program | script.py | -m module | -c code) [arguments]"
    algos = [algo.value for algo in Algo]
    listed = f"{', '.join(algos)} (default: auto)"
    parser.add_argument("--algo", type=str.lower, choices=algos, default="auto", metavar="ALGO", help=listed)
    parser.add_argument(
        "--report", action="store_true", help="at the end, print what ran through ape to standard error"
    )
    kinds = parser.add_mutually_exclusive_group()
    for flag, kind in (("-m", "a module"), ("-c", "code")):
        about = f"the program is {kind}, as for python {flag}"
        kinds.add_argument(flag, dest="python_flag", action="store_const", const=flag, help=about)
    parser.add_argument("program", nargs=argparse.REMAINDER, help="the program, and its own arguments")
    parser.set_defaults(refuse=parser.error)
    parser.epilog = (
        "ape's own Python, with any options given before `-m ape`, runs -m, -c, a folder, and a .py, .pyc or zip file. "
        "It also runs a text file with no #! line or one that names Python, unless that ends in .sh or .bash, or is a "
        "command that lies beside its environment's `python`. Anything else runs as from a shell: the status is 127 if "
        "it is not found, and 126 if it cannot be executed. With --report, ape stays as the program's parent, and ends "
        "with the same status or signal. On Linux it passes on signals, except those that stop and continue a job, and "
        "killing it kills the program. Inside another `ape run --report`, the counts go to the outer report."
    )


def run(options: argparse.Namespace) -> NoReturn:
    words = options.program[1:] if options.program[:1] == ["--"] else options.program
    if not words:
        options.refuse("run needs a program")
    command = program.in_python(options.python_flag, *words) if options.python_flag else program.command(words)
    environment = _environment(Algo(options.algo))
    try:
        if options.report and not os.path.isdir(environment.get(FOLDER_VARIABLE, "")):  # an outer run's report has it
            child.end_like(_run_and_report(command, environment))
        _execute(command, environment)
    except OSError as error:
        is_missing = isinstance(error, FileNotFoundError)
        cause = "command not found" if is_missing and not os.path.dirname(command[0]) else error.strerror
        print(f"ape: {command[0]}: {cause}", file=sys.stderr)
        sys.exit(127 if is_missing else 126)


def _environment(algo: Algo) -> dict[str, str]:
    environment = os.environ | interposer.environment(algo)
    theirs = environment["PYTHONPATH"].split(os.pathsep) if environment.get("PYTHONPATH") else []
    hook = os.path.join(*startup.__name__.split("."))  # an outer run may have added its own
    environment["PYTHONPATH"] = os.pathsep.join([*startup.__path__, *(x for x in theirs if not x.endswith(hook))])
    with suppress(OSError):  # Python replaces the C locale's LC_CTYPE as it starts, and Linux keeps what it was given
        given = dict(x.partition(b"=")[::2] for x in Path("/proc/self/environ").read_bytes().split(b"\0"))
        environment.pop("LC_CTYPE", None)
        if b"LC_CTYPE" in given:
            environment["LC_CTYPE"] = os.fsdecode(given[b"LC_CTYPE"])
    return environment


def _execute(command: list[str], environment: dict[str, str]) -> NoReturn:
    if sys.platform == "win32":  # its exec does not wait for the program
        child.end_like(child.run(command, environment))
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvpe(command[0], command, environment)


def _run_and_report(command: list[str], environment: dict[str, str]) -> int:
    with TemporaryDirectory(prefix="ape-report-", ignore_cleanup_errors=True) as folder:
        start = time.perf_counter()
        status = child.run(command, environment | {FOLDER_VARIABLE: folder})
        with suppress(OSError):  # the status is the program's, even if standard error has no reader
            os.write(2, f"{gathered(Path(folder), time.perf_counter() - start)}\n".encode())
    return status
