"""The examples in C, C++ and Fortran build with the manual's own commands, and run."""

import os
import re
import shlex
import subprocess
import sys

import pytest

from ape.native import build
from tests.native.test_headers import CUDA, need
from tests.support.process import ROOT, run_python

pytestmark = pytest.mark.skipif(not build.IS_SUPPORTED, reason="libape needs Linux")

TOOLS = {"c": ("cmake", "make", "cc"), "cpp": ("nvcc", "g++"), "fortran": ("gfortran", "pkg-config")}
COMMANDS = re.findall(r"^```shell\n(.*?)^```", (ROOT / "docs/c.md").read_text("utf-8"), re.M | re.S)


def run(words, folder=None, **changes):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": path, "APE_PYTHON": sys.executable, **changes}
    return subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True, timeout=600)


@pytest.fixture(scope="module", params=TOOLS)
def example(request, tmp_path_factory):
    """The example's program, which the last line of its commands names."""
    need(*TOOLS[request.param])
    if not (CUDA / "include/cuda_runtime.h").exists():
        pytest.skip("the CUDA toolkit is not installed")
    [(*steps, program)] = [x.splitlines() for x in COMMANDS if re.search(rf"examples/{request.param}\b", x)]
    folder = tmp_path_factory.mktemp(request.param)
    (folder / "examples").symlink_to(ROOT / "examples")
    command = f'ape() {{ {shlex.quote(sys.executable)} -m ape "$@"; }}'
    done = run(["sh", "-ec", "\n".join([command, *steps])], folder)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "warning" not in done.stderr.lower()
    return folder / program


def test_without_a_gpu_it_says_why(example):
    code = f"""
        import ctypes
        library = ctypes.CDLL({str(build.LIBRARY)!r})
        library.apeGetLastError.restype = ctypes.c_char_p
        assert library.apeCreate(ctypes.byref(ctypes.c_void_p())) == 2
        print(library.apeGetLastError().decode())
    """
    reason = run_python(code, CUDA_VISIBLE_DEVICES="")
    done = run([example], CUDA_VISIBLE_DEVICES="")
    assert (done.returncode, done.stdout) == (1, "")
    assert reason.strip()
    assert done.stderr.startswith(f"ape: {reason}")


@pytest.mark.parametrize("size", ["0", "big"])
def test_a_bad_size_is_refused(example, size):
    done = run([example, size])
    assert done.returncode == 1
    assert "n must be a positive integer" in done.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("size", [(), ("100",), ("1001",)], ids=["default", "small", "ragged"])
def test_it_is_accurate(example, size):
    done = run([example, *size])
    assert done.returncode == 0, done.stdout + done.stderr
    errors = re.findall(r"relative error (\S+)", done.stdout)
    assert errors
    assert all(0 < float(error) < 3e-6 for error in errors)
