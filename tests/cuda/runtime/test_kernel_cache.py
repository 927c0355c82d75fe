import multiprocessing
import os
import time
from pathlib import Path

import pytest

from ape.cuda.runtime import compiler
from ape.cuda.runtime.compiler import Kernel

KERNEL, IMAGE = Kernel.of("repair"), b"a compiled kernel"


@pytest.fixture
def compiles(monkeypatch, tmp_path):
    """Put a counter in NVRTC's place, in front of an empty cache."""
    calls = []

    def compile_kernel(kernel, architecture):
        calls.append(kernel)
        return IMAGE, ""

    monkeypatch.setenv("APE_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compiler, "compile_kernel", compile_kernel)
    monkeypatch.setattr(compiler, "version", lambda: (13, 0))
    return calls


def load_twice():
    return [compiler.cubin(KERNEL, "sm_80") for _ in range(2)]


def test_a_kernel_is_compiled_once(compiles, tmp_path):
    assert load_twice() == [IMAGE, IMAGE]
    assert len(compiles) == len(list((tmp_path / "kernels").iterdir())) == 1


def test_the_key_covers_all_that_shapes_the_code(compiles, monkeypatch):
    compiler.cubin(KERNEL, "sm_80")
    compiler.cubin(KERNEL, "sm_90a")
    compiler.cubin(Kernel.of("repair", PIECES=2), "sm_80")
    monkeypatch.setattr(compiler, "version", lambda: (13, 1))
    compiler.cubin(KERNEL, "sm_80")
    edited = {**compiler._sources(), "common/common.cuh": b"// edited"}
    monkeypatch.setattr(compiler, "_sources", lambda: edited)
    compiler.cubin(KERNEL, "sm_80")
    assert len(compiles) == 5


@pytest.mark.parametrize(
    "damage", [lambda x: b"", lambda x: x[:-1], lambda x: x[:-1] + b"?"], ids=["empty", "short", "altered"]
)
def test_a_damaged_file_is_replaced(compiles, tmp_path, damage):
    compiler.cubin(KERNEL, "sm_80")
    (file,) = (tmp_path / "kernels").iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert load_twice() == [IMAGE, IMAGE]
    assert len(compiles) == 2


def test_a_read_only_folder_costs_only_a_compile(compiles, tmp_path):
    tmp_path.chmod(0o500)
    try:
        assert load_twice() == [IMAGE, IMAGE]
    finally:
        tmp_path.chmod(0o700)


def test_a_folder_that_cannot_be_made_costs_only_a_compile(compiles, tmp_path):
    (tmp_path / "kernels").touch()  # unlike permissions, this stops root too
    assert load_twice() == [IMAGE, IMAGE]
    assert len(compiles) == 2


def test_the_environment_chooses_the_folder(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "caches")
    monkeypatch.setenv("APE_CACHE_DIR", "chosen")
    assert compiler.cache_folder() == Path("chosen")
    monkeypatch.delenv("APE_CACHE_DIR")
    assert compiler.cache_folder() == Path("caches/ape")


def test_kernels_side_by_side_read_the_sources_once(compiles):
    compiler._sources.cache_clear()
    assert compiler.cubins([Kernel.of("repair", PIECES=n) for n in range(8)], "sm_80") == [IMAGE] * 8
    assert (len(compiles), compiler._sources.cache_info().misses) == (8, 1)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_processes_that_start_together_compile_a_kernel_once(compiles, monkeypatch, tmp_path):
    context, log = multiprocessing.get_context("fork"), tmp_path / "log"
    start = context.Barrier(4)

    def compile_kernel(kernel, architecture):
        with log.open("a") as file:
            file.write("compiled\n")
        time.sleep(0.3)  # while the others find the cache empty
        return IMAGE, ""

    def load():
        start.wait()
        assert compiler.cubin(KERNEL, "sm_80") == IMAGE

    monkeypatch.setattr(compiler, "compile_kernel", compile_kernel)
    processes = [context.Process(target=load) for _ in range(4)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert ([x.exitcode for x in processes], log.read_text()) == ([0] * 4, "compiled\n")
    assert len(list((tmp_path / "kernels").iterdir())) == 1


@pytest.mark.parametrize("is_a_terminal", [False, True])
def test_only_a_terminal_is_told_and_only_of_a_compile(compiles, monkeypatch, capsys, is_a_terminal):
    monkeypatch.setattr(os, "isatty", lambda descriptor: is_a_terminal)
    compiler.cubins([KERNEL], "sm_80")
    compiler.cubins([KERNEL, Kernel.of("pack"), Kernel.of("finish")], "sm_80")
    compiler.cubins([KERNEL], "sm_80")
    told = capsys.readouterr()
    assert told.out == ""
    assert [line.rpartition(": ")[2] for line in told.err.splitlines()] == ["repair", "pack, finish"] * is_a_terminal
