"""Compiling and running the benchmarks' C programs. That takes nvcc."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from subprocess import PIPE

from ape.native import build

_FAILED = "The benchmark's C program failed."


def compiled(source: Path, folder: str, vendors: tuple[str, ...], with_ape: bool) -> Path:
    """Link the program to the same copies of NVIDIA's libraries as Python loads."""
    from cuda.pathfinder import find_nvidia_header_directory, load_nvidia_dynamic_lib

    program, libraries = Path(folder) / source.stem, [Path(load_nvidia_dynamic_lib(x).abs_path) for x in vendors]
    command = ["nvcc", "-O2", str(source), "-o", str(program)]
    command += [f"-I{x}" for x in (build.FOLDER / "include", *map(find_nvidia_header_directory, vendors))]
    for x in [*libraries, *[build.LIBRARY] * with_ape]:
        command += "-Xlinker", str(x), "-Xlinker", f"-rpath={x.parent}"
    if subprocess.run(command).returncode:
        sys.exit(f"{source.name} did not compile.")
    return program


@contextlib.contextmanager
def running(*command: object) -> Iterator[subprocess.Popen[str]]:
    path = os.pathsep.join(filter(None, [str(build.FOLDER.parents[1]), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"APE_PYTHON": sys.executable, "PYTHONPATH": path}
    with subprocess.Popen([*map(str, command)], env=environment, stdin=PIPE, stdout=PIPE, text=True) as program:
        yield program
    if program.returncode:
        sys.exit(_FAILED)


def answer(program: subprocess.Popen[str], question: object) -> list[float]:
    """Send a running program one line, and return the numbers on the next line of its output."""
    assert program.stdout
    print(question, file=program.stdin, flush=True)
    return [*map(float, program.stdout.readline().split())] or sys.exit(_FAILED)


def printed(*command: object) -> list[list[float]]:
    """Return the numbers on each line of a program's output."""
    with running(*command) as program:
        output, _ = program.communicate()
    return [[*map(float, line.split())] for line in output.splitlines()]
