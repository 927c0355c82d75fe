"""The stub driver and cuBLAS, builds of libape for them, and C programs. Each is compiled once for its sources."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path
from unittest import mock

import pytest

from ape.files import locked
from ape.native import build
from tests.support.process import ROOT

SOURCES = ROOT / "tests" / "native"
STUBS = SOURCES / "stubs"
BUILDS = ROOT / ".pytest_cache" / "native"
FLAGS = "-Wall", "-Wextra", "-Wpedantic", "-Werror", f"-I{build.FOLDER / 'src'}", f"-I{STUBS}"

# The sanitizers of each kind of build.
SANITIZERS = {"plain": None, "address": "address,undefined", "thread": "thread"}

# The ways in which a caller's imports can be bound.
BINDINGS = {"lazy": ["-Wl,-z,lazy"], "now": ["-Wl,-z,now", "-Wl,-z,relro"], "direct": ["-fno-plt", "-Wl,-z,relro"]}

# A few shapes fill the cache, and the environment can shorten the wait for the helper.
_FOR_TESTS = "-DCACHE_SETS=2", '-DPATIENCE_SECONDS=(getenv("STUB_PATIENCE") ? atoi(getenv("STUB_PATIENCE")) : 200)'


def compile_c(target, *arguments, compiler=None):
    command = [*(compiler or build.compiler()), *build.flags(), *FLAGS, *map(str, arguments), "-o", str(target)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def _built(name, make):
    """Return a folder that `make` has filled, in this run or an earlier one with the same sources."""
    if not build.IS_SUPPORTED:
        pytest.skip("libape needs Linux, on x86-64 or aarch64")
    files = [Path(__file__), Path(build.__file__), *sorted(SOURCES.rglob("*.[ch]"))]
    content = repr((build.compiler(), build.flags(), [x.read_bytes() for x in files]))
    folder = BUILDS / f"{name}-{hashlib.sha256(content.encode()).hexdigest()[:16]}"
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        if not (folder / "done").exists():
            make(folder)
            (folder / "done").touch()
    return folder


def _make_stubs(folder, driver, cublas):
    shared = "-shared", "-Wl,-rpath,$ORIGIN", "-Wl,-Bsymbolic", "-lpthread"
    compile_c(folder / driver, STUBS / "driver.c", *shared, f"-Wl,-soname,{driver}")
    compile_c(folder / cublas, STUBS / "cublas.c", folder / driver, *shared, f"-Wl,-soname,{cublas}")


@cache
def stubs():
    """Return a folder for LD_LIBRARY_PATH, with libcuda.so.1 and libcublas.so.13."""
    return _built("stubs", lambda folder: _make_stubs(folder, "libcuda.so.1", "libcublas.so.13"))


def _make_vendor(target, release, parts, *arguments):
    """`parts` are the names of the libraries that it holds, which are also their symbols' versions."""
    patterns = {"libcublas": "cublas[A-KM-Z]*", "libcublasLt": "cublasLt*", "libcusolver": "cusolver*"}
    kinds = [x.partition(".")[0] for x in parts]
    script = target.with_suffix(".map")
    script.write_text("".join(f"{x} {{ global: {patterns[kind]}; }};" for x, kind in zip(parts, kinds, strict=True)))
    defines = f"-DRELEASE={release}", f"-DPARTS={sum(1 << list(patterns).index(x) for x in kinds)}"
    linking = "-shared", "-Wl,-rpath,$ORIGIN", f"-Wl,-soname,{target.name}", f"-Wl,--version-script={script}"
    compile_c(target, STUBS / "vendor.c", "-O0", *defines, *arguments, *linking)


@cache
def vendors():
    """Return a folder for LD_LIBRARY_PATH, with both releases of cuBLAS and cuBLASLt, cuSOLVER, and their callers."""

    def make(folder):
        driver, computing = stubs() / "libcuda.so.1", folder / "computing.o"
        renamed = (f"-Dcublas{x}=computed_{x}" for x in ("GemmEx", "GemmStridedBatchedEx"))
        compile_c(computing, "-c", STUBS / "cublas.c", *renamed)
        for release in 12, 13:
            blas, lt = (folder / f"libcublas{x}.so.{release}" for x in ("", "Lt"))
            _make_vendor(lt, release, [lt.name], driver)
            _make_vendor(blas, release, [blas.name], computing, lt, driver)
            for binding, options in BINDINGS.items():
                caller = folder / f"{binding}{release}.so"
                compile_c(caller, SOURCES / "caller.c", f"-DRELEASE={release}", "-shared", *options, blas, "-ldl")
        _make_vendor(folder / "libcusolver.so.12", 13, ["libcusolver.so.12"], blas, lt, driver)

    return _built("vendors", make)


@cache
def on_paper():
    """Return a folder with libape, the interposer and stubs, whose names let them share a process with real ones."""

    def make(folder):
        _make_stubs(folder, "libpapercuda.so", "libpaperblas.so.13")
        names = '-DDRIVER_LIBRARY="libpapercuda.so"', '-DCUBLAS_LIBRARY="libpaperblas.so"'
        build.build(folder / "libpaperape.so", [*FLAGS, *names, '-DVENDOR_PREFIX="libpaper"', "-Wl,-Bsymbolic"])
        parts = "libcublas.so.13", "libcublasLt.so.13", "libcusolver.so.12"
        _make_vendor(folder / "libpaperblas-all.so", 13, parts, folder / "libpapercuda.so", "-Wl,-Bsymbolic")

    return _built("paper", make)


@cache
def launcher(kind):
    """Return the words to put before a program of this kind, or None if no such program runs here."""
    if not SANITIZERS[kind]:
        return ()
    if not (build.IS_SUPPORTED and shutil.which("gcc")):
        return None
    with tempfile.TemporaryDirectory() as folder:
        command = ["gcc", f"-fsanitize={SANITIZERS[kind]}", "-xc", "-", "-o", probe := f"{folder}/probe"]
        if subprocess.run(command, input=b"int main(void) {}", capture_output=True).returncode:
            return None
        # Older sanitizers fail at random where the kernel randomises many bits of an address.
        for words in ("setarch", os.uname().machine, "-R"), ():
            if shutil.which([*words, probe][0]) and not subprocess.run([*words, probe], capture_output=True).returncode:
                return words
    return None


def _tools(kind):
    """Return the compiler and the flags for a kind of build."""
    if launcher(kind) is None:
        pytest.skip(f"there is no gcc whose -fsanitize={SANITIZERS[kind]} works here")
    sanitizers = SANITIZERS[kind]
    compiler = ["gcc"] if sanitizers else build.compiler()
    flags = ["-O1", "-g", f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all"] if sanitizers else []
    return compiler, flags


@cache
def libraries(kind="plain"):
    """Return a folder with a build of libape and of the interposer."""
    compiler, flags = _tools(kind)

    def make(folder):
        with mock.patch.object(build, "compiler", lambda: compiler):
            build.build(folder / "libape.so", [*FLAGS, *flags, *_FOR_TESTS])

    return _built(f"libape-{kind}", make)


@cache
def program(name, kind="plain"):
    """Return the command of tests/native/NAME.c, which is linked to the stubs that it uses, or to a build of libape."""
    (compiler, flags), source = _tools(kind), SOURCES / f"{name}.c"
    linking = [stubs() / "libcuda.so.1"] if 'stub.h"' in source.read_text() else []
    if "vendor_stub.h" in source.read_text():
        linking += vendors() / "libcublas.so.13", vendors() / "libcublasLt.so.13", "-rdynamic"
    else:
        linking += libraries(kind) / "libape.so", f"-Wl,-rpath,{libraries(kind)}"
    linking += "-lpthread", "-ldl"
    folder = _built(f"{name}-{kind}", lambda to: compile_c(to / name, source, *flags, *linking, compiler=compiler))
    return *launcher(kind), str(folder / name)


def environment(folder):
    """Return the environment of a program on the stubs, whose helper lists its answers in `folder`/answers."""
    inherited = {name: x for name, x in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return inherited | {
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, [str(stubs()), os.environ.get("LD_LIBRARY_PATH")])),
        "APE_PYTHON": sys.executable,
        "PYTHONPATH": os.pathsep.join(filter(None, [str(STUBS), str(ROOT), os.environ.get("PYTHONPATH")])),
        "PYTHONPYCACHEPREFIX": str(BUILDS / "bytecode"),
        "APE_CACHE_DIR": str(folder),
        "STUB_ANSWERS": str(folder / "answers"),
        "STUB_CUBLAS": str(stubs() / "libcublas.so.13"),
    }
