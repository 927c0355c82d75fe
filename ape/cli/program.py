"""The command that starts a program: this Python runs Python's files, and the system runs all else."""

import os
import shutil
import sys
from importlib.util import MAGIC_NUMBER
from pathlib import Path

_PYTHON_SUFFIXES = (".py", ".pyc", ".pyw", ".pyz", ".zip")
_SHELL_SUFFIXES = (".sh", ".bash")


def command(words: list[str]) -> list[str]:
    name = words[0]
    if _is_for_python(name):
        return in_python("--", *words) if name.startswith("-") else in_python(*words)
    if (path := shutil.which(name)) and _is_plain_text(_head(path)):  # as a shell treats a script with no #! line
        return ["/bin/sh", path, *words[1:]]
    return words


def in_python(*words: str) -> list[str]:
    """Return a command for this Python, with the options that it was given, as in `python -u -m ape`."""
    *options, last = sys.orig_argv[1 : -len(sys.argv)] or [""]
    if not last.endswith("m"):  # those on the #! line of the `ape` command are not the user's
        options = []
    elif last != "-m":  # as in -um
        options.append(last.removesuffix("m"))
    return [sys.executable, *options, *words]


def _is_for_python(name: str) -> bool:
    if os.path.isdir(name):  # a folder that is called like a command hides it only if Python can run the folder
        return any(Path(name).glob("__main__.py*")) or not shutil.which(name)
    if not os.path.exists(name) or name.endswith(_SHELL_SUFFIXES):
        return False
    if name.endswith(_PYTHON_SUFFIXES) or not os.path.isfile(name):  # a pipe can be read only once
        return True
    head = _head(name)
    if head.startswith(b"#!"):
        is_installed = os.access(name, os.X_OK) and Path(name).resolve().with_name("python").exists()
        return b"python" in head.partition(b"\n")[0] and not is_installed  # another environment's command keeps its own
    return _is_plain_text(head) or head.startswith((b"PK", MAGIC_NUMBER))


def _head(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(256)
    except OSError:  # only a binary can run without being read
        return b"\0"


def _is_plain_text(head: bytes) -> bool:
    return b"\0" not in head and not head.startswith(b"#!")
