"""C programs call ape.h on the stubs, with the real helper process. scenarios.c makes most of the checks."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support import native
from tests.support.process import ROOT

UNAVAILABLE, PLANNER_FAILED = 2, 6

on_each_card = pytest.mark.parametrize("capability", ["90", "80"], ids=["H100", "A100"])
in_every_build = pytest.mark.parametrize("kind", native.SANITIZERS)


@pytest.fixture
def kind():
    """A scenario runs under the address sanitizer wherever that works."""
    return "plain" if native.launcher("address") is None else "address"


@pytest.fixture
def run(kind, tmp_path):
    """A function that runs a scenario, and returns the lines that it printed."""

    def run(*arguments, program="scenarios", **variables):
        command, environment = [*native.program(program, kind), *map(str, arguments)], native.environment(tmp_path)
        done = subprocess.run(command, env=environment | variables, capture_output=True, text=True, timeout=300)
        assert (done.returncode, done.stderr) == (0, ""), done.stderr
        return done.stdout.splitlines()

    return run


def assert_match(lines, *patterns):
    assert len(lines) == len(patterns), lines
    for line, pattern in zip(lines, patterns, strict=True):
        assert re.search(pattern, line)


def shadowing(folder, *names):
    """Return an LD_LIBRARY_PATH on which these libraries cannot be loaded, even if the machine has them."""
    for name in names:
        (folder / name).touch()
    return f"{folder}{os.pathsep}{native.stubs()}"


def script(path, line):
    path.write_text(f"#!/bin/sh\n{line}\n")
    path.chmod(0o700)
    return path


def test_bad_arguments_are_named_in_the_order_of_blas_and_nothing_is_written(run):
    names = "transa transb m n k lda ldb ldc batchCount alpha beta A B C"
    others = "`C` is also `B`", "`A` is not aligned", "`B` would span", "`algo` must be", "`algo` is not for this type"
    assert_match(run("bad_arguments"), *(f"^`{x}` " for x in names.split()), *others, "`handle`", "`strideC` is 0")


def test_a_call_that_changes_nothing_touches_nothing(run):
    assert run("quick_returns") == []


def test_without_a_driver_there_is_no_handle(run, tmp_path):
    assert run(program="create") == ["0 "]
    found = run(program="create", LD_LIBRARY_PATH=shadowing(tmp_path, "libcuda.so.1"))
    assert_match(found, "^2 No NVIDIA driver was found")


def test_nor_with_one_that_is_too_old(run, tmp_path):
    (tmp_path / "old.c").write_text("int cuInit;\n")
    native.compile_c(tmp_path / "libcuda.so.1", "-shared", tmp_path / "old.c")
    assert_match(run(program="create", LD_LIBRARY_PATH=str(tmp_path)), "^2 The NVIDIA driver lacks cu")


def test_nor_without_a_device(run):
    assert run(program="create", STUB_DEVICES="0") == ["2 No usable GPU was found (CUDA_ERROR_NO_DEVICE)."]


@pytest.mark.parametrize(
    ("variables", "pattern"),
    [({"STUB_CAPABILITY": "75"}, r"compute capability 8\.0"), ({"STUB_HAS_POOLS": "0"}, "no memory pools")],
    ids=["old", "without_pools"],
)
def test_a_card_that_ape_cannot_use_is_unavailable(run, variables, pattern):
    assert_match(run("unusable_card", **variables), pattern)


def test_small_calls_start_no_helper(run):
    assert run("small_calls", APE_PYTHON="/nowhere") == ["0 answers"]


@pytest.mark.parametrize("driver", ["13000", "12080"])
def test_where_the_system_has_no_cublas_for_its_driver_the_packages_is_taken(run, tmp_path, driver):
    path = shadowing(tmp_path, "libcublas.so.12", *["libcublas.so.13"] * (driver == "13000"))
    assert run("small_calls", LD_LIBRARY_PATH=path, STUB_DRIVER_VERSION=driver) == ["1 answers"]


@on_each_card
def test_a_repeated_call_asks_nothing_and_waits_for_nothing(run, capability):
    assert run("repeats", STUB_CAPABILITY=capability) == []


def test_a_full_card_gets_smaller_panels_then_a_status_and_recovers(run):
    assert_match(run("full_card"), r"out of memory: this call needs a workspace of \d+ bytes")


def test_a_failure_of_the_device_is_a_status_and_leaks_nothing(run):
    expected = "INVALID_IMAGE", "ALLOC_FAILED", "LAUNCH_FAILED", "EXECUTION_FAILED", "does not fit int32"
    assert_match(run("device_failures", STUB_CAPABILITY="80"), *expected)


def test_a_missing_interpreter(run):
    found = run("mended", UNAVAILABLE, "APE_PYTHON", "/nowhere/python")
    assert_match(found, "cannot be started with /nowhere/python: No such file.*Set APE_PYTHON")


def test_a_missing_package(run, tmp_path):
    bare = script(tmp_path / "python", f'exec {shlex.quote(sys.executable)} -I -S "$@"')
    assert_match(run("mended", UNAVAILABLE, "APE_PYTHON", bare), "cannot import ape.*No module named 'ape'")


def test_a_package_of_another_release(run, tmp_path):
    shutil.copytree(ROOT / "ape", tmp_path / "ape", ignore=shutil.ignore_patterns("__pycache__", "lib"))
    (tmp_path / "ape" / "native" / "src" / "new.h").touch()
    found = run("mended", UNAVAILABLE, "PYTHONPATH", tmp_path, "PYTHONDONTWRITEBYTECODE", 1)
    assert_match(found, f"another release than the ape package in {re.escape(str(tmp_path.resolve()))}")


@pytest.mark.parametrize(
    ("line", "pattern"), [("exit 1", "ended without an answer"), ("exec sleep 200", "took too long")]
)
def test_an_interpreter_that_is_no_python(run, tmp_path, line, pattern):
    other = script(tmp_path / "python", line)
    patience = ("STUB_PATIENCE", 1) * ("sleep" in line)
    assert_match(run("mended", PLANNER_FAILED, "APE_PYTHON", other, *patience), pattern)


@pytest.mark.parametrize(
    ("trouble", "pattern"),
    [
        ("dies", "ended without an answer"),
        ("never answers", "took too long"),
        ("babbles", "damaged"),
        ("gives no status", "damaged"),
        ("drops a word", "damaged"),
    ],
)
def test_a_helper_in_trouble_is_a_status_and_is_replaced(run, trouble, pattern):
    patience = ("STUB_PATIENCE", 1) * (trouble == "never answers")
    assert_match(run("mended", PLANNER_FAILED, "STUB_TROUBLE", trouble, *patience), pattern)


@in_every_build
def test_a_helper_that_is_killed_in_mid_answer_or_while_idle_fails_no_call(run, tmp_path):
    assert run("killed_helpers") == []
    assert len(set((tmp_path / "answers").read_text().split())) == 3


def eventually(condition):
    for _ in range(6000):
        if condition():
            return True
        time.sleep(0.01)
    return False


def has_ended(process):
    try:
        return (process / "stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True


@pytest.fixture
def start(tmp_path):
    """A function that starts a host, and returns it and its helper's folder in /proc."""
    hosts, answers = [], tmp_path / "answers"

    def start(**variables):
        command, environment = [*native.program("scenarios"), "idle"], native.environment(tmp_path) | variables
        hosts.append(subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert eventually(lambda: answers.exists() and answers.read_text())
        return hosts[-1], Path("/proc", answers.read_text().split()[0])

    yield start
    for host in hosts:
        with host:
            host.kill()


def test_the_helper_has_one_socket_and_no_gpu_and_ends_with_its_host(start):
    host, helper = start()
    assert host.stdout.readline() == b"ready\n"
    files = {int(x.name): os.readlink(x) for x in (helper / "fd").iterdir()}
    assert (sorted(files), files[0], files[1]) == ([0, 1, 2, 3], os.devnull, os.devnull)
    inode = re.fullmatch(r"socket:\[(\d+)\]", files[3])[1]
    (socket,) = (line.split() for line in (helper / "net" / "unix").read_text().splitlines() if inode in line.split())
    assert socket[-1] == inode  # a name would come after it
    assert "libcuda.so" not in (helper / "maps").read_text()
    assert os.getsid(int(helper.name)) != os.getsid(host.pid)
    host.stdin.close()
    assert host.wait(60) == 0
    assert eventually(lambda: has_ended(helper))


@pytest.mark.parametrize("trouble", ["", "never answers"], ids=["idle", "busy"])
def test_the_helper_ends_when_its_host_is_killed(start, trouble):
    host, helper = start(STUB_TROUBLE=trouble)
    assert trouble or host.stdout.readline() == b"ready\n"
    assert not has_ended(helper)
    host.send_signal(signal.SIGKILL)
    assert eventually(lambda: has_ended(helper))


def test_a_host_may_ignore_its_children_and_close_every_file(run):
    assert run("careless_host") == []


@in_every_build
def test_a_forked_child_gets_a_status_and_leaves_its_parents_helper_alone(run):
    assert_match(run("forks"), "forked from one that had used it")


@in_every_build
@on_each_card
def test_threads_on_their_own_streams_and_two_devices_overflow_the_cache(run, capability):
    assert run("threads", STUB_CAPABILITY=capability) == []


@on_each_card
def test_first_calls_can_be_captured(run, capability):
    assert_match(run("capture", STUB_CAPABILITY=capability), "cannot be captured.*APE_ALGO_INT16")


def test_after_a_reset_everything_is_loaded_again(run):
    assert_match(run("reset"), "CONTEXT_IS_DESTROYED")
