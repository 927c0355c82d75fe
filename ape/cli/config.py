"""Print what a C, C++ or Fortran program needs to build against libape."""

import argparse
import shlex
import sys

from ape.errors import UnavailableError
from ape.native import build


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cflags", action="store_true", help="the compiler's flags")
    parser.add_argument("--libs", action="store_true", help="the linker's flags, with the run path, for nvcc too")
    parser.add_argument("--cmake-dir", action="store_true", help="the folder to give CMake as ape_DIR")
    parser.add_argument("--pkg-config-dir", action="store_true", help="the folder to add to PKG_CONFIG_PATH")
    parser.set_defaults(refuse=parser.error)
    parser.epilog = (
        "These may be combined. The flags share the first line, and are quoted for a shell, so if the package's path "
        "holds a space, use them in a Makefile or through `eval`. Each folder has a line of its own, and is not quoted."
    )


def run(options: argparse.Namespace) -> None:
    """Print the flags on one line, quoted for a shell, and then each folder on a line of its own, as it is."""
    if not (options.cflags or options.libs or options.cmake_dir or options.pkg_config_dir):
        options.refuse("config needs --cflags, --libs, --cmake-dir or --pkg-config-dir")
    _require_library()
    flags = []
    if options.cflags:
        flags.append(f"-I{build.FOLDER / 'include'}")
    if options.libs:
        folder = str(build.LIBRARY.parent)
        flags += [f"-L{folder}", "-Xlinker", "-rpath", "-Xlinker", folder, "-lape"]  # nvcc refuses -Wl
    if flags:
        print(shlex.join(flags))
    if options.cmake_dir:
        print(build.FOLDER / "cmake")
    if options.pkg_config_dir:
        print(build.FOLDER / "pkgconfig")


def _require_library() -> None:
    if not build.IS_SUPPORTED:
        raise UnavailableError("libape needs Linux, on x86-64 or aarch64.")
    if not build.is_current():
        state = "was built from other sources" if build.LIBRARY.exists() else "is not built"
        command = shlex.join([sys.executable, build.__file__])
        raise UnavailableError(f"{build.LIBRARY} {state}. Install ape again, or run `{command}`.")
