"""Compiling and running the benchmarks' C programs. That takes nvcc."""

import os
import subprocess
import sys
from pathlib import Path

from ape.native import build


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


def printed(*command: object) -> list[list[float]]:
    """Return the numbers on each line of a program's output."""
    path = os.pathsep.join(filter(None, [str(build.FOLDER.parents[1]), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"APE_PYTHON": sys.executable, "PYTHONPATH": path}
    done = subprocess.run([*map(str, command)], env=environment, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit("The benchmark's C program failed.")
    return [[*map(float, line.split())] for line in done.stdout.splitlines()]
