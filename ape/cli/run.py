"""Run a Python program with its products and convolutions routed through ape."""

import argparse
import atexit
import builtins
import os
import pkgutil
import runpy
import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

import ape

_OWN_MAIN: list[ModuleType] = []  # keeps our own __main__ alive, since its code is still running


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] [--algo ALGO] [--report] (script.py | -m module) [arguments]"
    algos = [algo.value for algo in ape.Algo]
    listed = f"{', '.join(algos)} (default: auto)"
    parser.add_argument("--algo", type=str.lower, choices=algos, default="auto", metavar="ALGO", help=listed)
    parser.add_argument(
        "--report", action="store_true", help="at the end, print what ran through ape to standard error"
    )
    parser.add_argument("-m", dest="is_module", action="store_true", help="the program is a module, as for python -m")
    parser.add_argument("program", nargs=argparse.REMAINDER, help="the script or the module, and its own arguments")
    parser.set_defaults(refuse=parser.error)


def run(options: argparse.Namespace) -> None:
    """Run the program. Its exceptions pass through, so that the interpreter ends as it would have without ape."""
    words = options.program[1:] if options.program[:1] == ["--"] else options.program
    if not words:
        options.refuse("run needs a script, or -m and a module")
    main = ModuleType("__main__")
    vars(main).update(__builtins__=builtins, __annotations__={})
    start = _module(words) if options.is_module else _script(words, main, options.refuse)
    ape.enable(options.algo)
    if options.report:
        atexit.register(lambda: print(ape.report(), file=sys.stderr))
    _OWN_MAIN.append(sys.modules["__main__"])
    sys.modules["__main__"] = main
    try:
        start()
    except BaseException as error:
        _hide_our_frames(error)
        raise


def _as_main(*arguments: str | bool) -> Callable[[], object]:
    """Return the call that `python -m` makes. runpy's public functions would remove `__main__` before threads end."""
    return partial(runpy._run_module_as_main, *arguments)  # type: ignore[attr-defined]


def _module(words: list[str]) -> Callable[[], object]:
    sys.argv[:] = ["-m", *words[1:]]
    return _as_main(words[0])


def _script(words: list[str], main: ModuleType, refuse: Callable[[str], None]) -> Callable[[], object]:
    sys.argv[:], path = words, os.path.abspath(words[0])
    own_folder = slice(0 if sys.flags.safe_path else 1)  # the entry that `python -m` put first
    if pkgutil.get_importer(path):  # a folder or a zip file
        sys.path[own_folder] = [path]
        return _as_main("__main__", False)
    try:
        source = Path(path).read_bytes()
    except OSError as error:
        refuse(f"cannot open {path!r}: {error.strerror}")
    if not sys.flags.safe_path:
        sys.path[own_folder] = [os.path.dirname(os.path.realpath(path))]
    vars(main).update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
    return lambda: exec(compile(source, path, "exec", dont_inherit=True), vars(main))


def _hide_our_frames(error: BaseException) -> None:
    theirs, hook = error.__traceback__, sys.excepthook
    while theirs and theirs.tb_frame.f_globals is globals():
        theirs = theirs.tb_next

    def trimmed(kind: type[BaseException], value: BaseException, _: object) -> None:
        sys.excepthook = hook
        hook(kind, value.with_traceback(theirs), theirs)

    sys.excepthook = trimmed
