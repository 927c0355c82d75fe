"""How the interposer gets in front of cuBLAS in a real process, on the stubs. test_offers.py has what it does there."""

import importlib.util
import os
import re
import shutil
import signal
import subprocess
import sys
import textwrap
from unittest import mock

import pytest

from ape.algos import Algo
from ape.native import build
from ape.routing import interposer, verdict
from tests.support import native

# Each scenario in Python starts so. A caller's functions return LEFT from cuBLAS, and 0 from ape.
PRELUDE = """
import ctypes, itertools, os, shutil, sys
import ape
from ape.routing import interposer

LEFT, WAYS, BINDINGS = 77, ("linked", "fetched_once", "fetched_each_time"), ("lazy", "now", "direct")
copies = itertools.count()

def load(name, mode=os.RTLD_LOCAL):
    path = shutil.copy(f"{os.environ['VENDORS']}/{name}.so", f"{os.environ['APE_CACHE_DIR']}/{next(copies)}.so")
    libc = ctypes.CDLL(None)
    libc.dlopen.restype = ctypes.c_void_p
    return ctypes.CDLL(path, handle=libc.dlopen(path.encode(), os.RTLD_LAZY | mode))  # ctypes would bind at once

def calls(reason=...):
    return sum(x.calls for x in interposer.own_counts() if reason in (..., x.reason))

def times_seen(function):
    before = calls()
    assert function(8) == LEFT
    return calls() - before
"""


@pytest.fixture
def run(tmp_path):
    """A function that runs a command on the stubs, and returns what it printed."""

    def run(*command, status=0, **variables):
        environment = native.environment(tmp_path) | {"VENDORS": str(native.vendors())}
        environment["LD_LIBRARY_PATH"] = f"{native.vendors()}:{environment['LD_LIBRARY_PATH']}"
        environment |= {name: str(x) for name, x in variables.items()}
        done = subprocess.run([*map(str, command)], env=environment, capture_output=True, text=True, timeout=200)
        assert done.returncode == status, done.stderr
        assert not re.search("stub:|Traceback|Sanitizer|Warning|ld.so", done.stderr), done.stderr
        return done.stdout + done.stderr

    return run


@pytest.fixture
def python(run):
    return lambda code, **variables: run(sys.executable, "-c", PRELUDE + textwrap.dedent(code), **variables)


@pytest.fixture
def preloaded():
    return interposer.environment(Algo.AUTO)


def report_of(run, *command, **options):
    """Return the calls of each outcome."""
    printed = run(sys.executable, "-m", "ape", "run", "--report", *command, **options)
    return {outcome: int(calls) for calls, outcome in re.findall(r"(\d+)  sgemm +(?:left: )?(.*)", printed)}


@pytest.mark.parametrize("scope", ["RTLD_LOCAL", "RTLD_GLOBAL"])
@pytest.mark.parametrize("start", ["preloaded", "enabled first", "enabled later"])
def test_every_caller_of_either_release_is_reached_once(python, preloaded, start, scope):
    code = f"""
        def load_all():
            # A global caller would lend its functions to the others, so only the libraries that they need are global.
            for release in 12, 13:
                ctypes.CDLL(f"libcublas.so.{{release}}", os.{scope})
            return [load(f"{{binding}}{{release}}") for binding in BINDINGS for release in (12, 13)]

        if "{start}" != "enabled later":
            ape.enable()
        used, unused = load_all(), load_all()
        assert all(getattr(x, way)(8) == LEFT for x in used for way in WAYS)
        ape.enable()
        callers = *used, *unused, *load_all()
        functions = [getattr(x, way) for x in callers for way in WAYS]
        assert [times_seen(x) for x in functions] == [1] * len(functions)
        assert [x.broken_rule() for x in callers[1::2]] == [0] * 9
        assert [x(4096) for x in functions] == [0] * len(functions)
        ape.disable()
        assert [(times_seen(x), x(4096)) for x in functions] == [(0, LEFT)] * len(functions)
        print(*(x.calls for x in ape.report().rows if not x.reason))
    """
    assert python(code, **preloaded if start == "preloaded" else {}) == "54\n"


def test_read_only_imports_are_read_only_again(python):
    code = """
        def protections():
            return [line.split()[:2] for line in open("/proc/self/maps") if caller._name in line]

        caller = load("now13")
        before = protections()
        ape.enable()
        print(times_seen(caller.linked), protections() == before)
    """
    assert python(code) == "1 True\n"


def test_a_caller_that_is_unloaded_and_loaded_again_is_reached_again(python):
    code = """
        import _ctypes
        ctypes.CDLL("libcublas.so.13", os.RTLD_GLOBAL)
        ape.enable()
        for _ in range(3):
            caller = ctypes.CDLL(os.environ["VENDORS"] + "/now13.so")
            print(times_seen(caller.linked))
            _ctypes.dlclose(caller._handle)
    """
    assert python(code).split() == ["1"] * 3


def library(folder, name, source, *arguments):
    (folder / f"{name}.c").write_text(source)
    options = "-shared", "-fvisibility=default", "-Wno-pedantic", "-Wl,--no-as-needed", *arguments, "-ldl"
    native.compile_c(folder / f"{name}.so", folder / f"{name}.c", *options)
    return folder / f"{name}.so"


def test_a_dlsym_in_a_constructor_runs_no_other_constructor_early(python, tmp_path):
    early = library(tmp_path, "early", '#include <dlfcn.h>\nint look(void) { return !!dlsym(RTLD_DEFAULT, "puts"); }')
    starts = "__attribute__((constructor)) static void start(void)"
    inner = library(tmp_path, "inner", f"int look(void), ready; {starts} {{ ready = look(); }}", early)
    middle = library(tmp_path, "middle", f"extern int ready; int saw; {starts} {{ saw = ready; }}", inner)
    outer = library(tmp_path, "outer", "extern int saw; int in_order(void) { return saw; }", middle)
    assert python(f"ctypes.CDLL('{early}'); ape.enable(); print(ctypes.CDLL('{outer}').in_order())") == "1\n"


@pytest.mark.parametrize("is_preloaded", [False, True])
def test_another_library_in_front_of_dlsym_keeps_its_callers(python, preloaded, tmp_path, is_preloaded):
    source = """
        #include <dlfcn.h>
        #include <string.h>
        static int answer(void) { return 42; }
        void *dlsym(void *library, const char *name) {
          void *(*real)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.2.5");
          if (!real) real = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.17");
          return strcmp(name, "answer") ? real(library, name) : (void *)answer;
        }
    """
    others = f"{preloaded['LD_PRELOAD'] * is_preloaded} {library(tmp_path, 'profiler', source)}"
    code = "caller = load('lazy13'); ape.enable(); print(ctypes.CDLL(None).answer(), times_seen(caller.linked))"
    assert python(code, LD_PRELOAD=others) == "42 1\n"


def test_of_two_copies_of_a_release_the_one_that_made_the_handle_is_called(python, preloaded, tmp_path):
    (tmp_path / "versions").write_text("libcublas.so.13 { global: *; };")
    source = "int cublasGetProperty(void) { return 0; }\nint cublasSgemm_v2(void) { return 55; }"
    other = library(tmp_path, "libcublas-other", source, f"-Wl,--version-script={tmp_path / 'versions'}")
    code = f"ctypes.CDLL('libcublas.so.13'); ctypes.CDLL('{other}', os.RTLD_GLOBAL); print(load('lazy13').linked(8))"
    assert python(code, **preloaded) == python(code) == "55\n"


@pytest.mark.parametrize("compiler", ["gcc", "zig"])
def test_dlsym_keeps_its_meaning_under_either_compiler(run, compiler):
    if not (shutil.which("gcc") if compiler == "gcc" else importlib.util.find_spec("ziglang")):
        pytest.skip(f"{compiler} is not installed")
    native.vendors()
    with mock.patch.dict(os.environ, CC="gcc" * (compiler == "gcc")):
        path = native.libraries.__wrapped__() / build.INTERPOSER.name
    code = """if True:
        import ctypes, os, sys
        print(hasattr(ctypes.CDLL(None), "cublasSgemm_v2"))
        caller, own = ctypes.CDLL("now13.so"), ctypes.CDLL(sys.argv[1], os.RTLD_GLOBAL)
        own.ape_attach()
        print(caller.broken_rule(), caller.linked(8), bool(own.ape_counts(ctypes.byref(ctypes.c_size_t()))))
    """
    for variables in {"LD_PRELOAD": path}, {}:
        assert run(sys.executable, "-S", "-c", code, path, APE_ALGO="auto", **variables) == "False\n0 77 True\n"


def test_programs_without_cublas_run_unharmed_and_leave_nothing(run, preloaded, tmp_path):
    (folder := tmp_path / "report").mkdir()
    (tmp_path / "three.c").write_text("int main(void) { return 3; }")
    compiles = f"gcc {tmp_path}/three.c -o {tmp_path}/three; {tmp_path}/three" if shutil.which("gcc") else "(exit 3)"
    script = f"{sys.executable} -S -c 'import ctypes, zlib; print(1)' | sort; {compiles}; echo $?; exit 4"
    assert run("sh", "-c", script, status=4, APE_REPORT=folder, **preloaded) == "1\n3\n"
    assert not [*folder.iterdir(), *tmp_path.glob("answers")]


def test_neither_cublas_nor_ape_has_its_own_calls_judged_but_cusolver_has(python, preloaded):
    code = """
        ape.enable("native")
        print(load("lazy13").linked(64), calls(), calls(None))
        handle = (ctypes.c_int64 * 31)(13)
        print(ctypes.CDLL("libcusolver.so.12").cusolverDnSgesvd(handle, 0, 0, 30, 20))
        print(*sorted(f"{x.operation}:{x.calls}" for x in interposer.own_counts()))
    """
    assert python(code, **preloaded) == "0 1 1\n0\ngemm:1 gemm:1 svd:1\n"


@pytest.mark.parametrize(
    ("variable", "value", "reason"),
    [("NVIDIA_TF32_OVERRIDE", 1, verdict.TF32_ALLOWED), ("CUBLAS_EMULATE_SINGLE_PRECISION", 1, verdict.MODE_CHOSEN)],
)
def test_nvidias_variables_are_heeded(run, variable, value, reason):
    assert report_of(run, *native.program("unchanged"), "unplanned", **{variable: value}) == {reason: 5}


def test_forbidding_tf32_forbids_no_other_rounding(python):
    code = """
        ape.enable()
        sgemm, one, sides = ctypes.CDLL("libcublas.so.13").cublasSgemm_v2, ctypes.byref(ctypes.c_float(1)), [4096] * 3
        a, b, c = (ctypes.c_void_p(x << 59) for x in (2, 3, 4))
        for math_mode in 3, 1:
            handle = (ctypes.c_int64 * 31)(13, math_mode, 0, 0, LEFT)
            print(sgemm(handle, 0, 0, *sides, one, a, 4096, b, 4096, one, c, 4096))
    """
    assert python(code, NVIDIA_TF32_OVERRIDE=0) == "0\n77\n"


def test_a_c_program_and_its_children_report(run):
    found = report_of(run, *native.program("unchanged"), "family", STUB_DOWNLOADED_WORD=1, STUB_IS_QUIET=1)
    forked = verdict.cannot_run("CUDA has shut down, or this process was forked from one that had used it")
    assert found == {"ran through ape, and 100% was redone in FP64": 3, verdict.TOO_SMALL: 2, forked: 1}


def test_so_does_one_that_is_killed(run):
    found = report_of(run, *native.program("unchanged"), "killed", status=-signal.SIGKILL)
    assert found == {"ran through ape": 1, verdict.TOO_SMALL: 1}


@pytest.mark.parametrize(
    "trouble",
    [{"APE_PYTHON": "/nowhere"}, {"STUB_TROUBLE": "dies"}, {"STUB_DEVICES": 0}, {"STUB_CAPABILITY": 75}],
    ids=str,
)
def test_where_ape_cannot_run_cublas_gets_the_calls(run, preloaded, trouble):
    assert run(*native.program("unchanged"), "unplanned", **preloaded | trouble) == ""


@pytest.mark.parametrize("kind", ["address", "thread"])
def test_threads_multiply_capture_and_load_libraries(run, kind):
    arguments = "threads", native.libraries(kind) / build.INTERPOSER.name, native.vendors() / "now13.so"
    assert run(*native.program("unchanged", kind), *arguments, APE_ALGO="auto") == ""


def test_a_forked_python_has_its_own_counts_and_verdicts(python):
    code = """
        def in_a_child(function):
            sys.stdout.flush()
            if not (child := os.fork()):
                print(calls(), function(4096), calls(), flush=True)
                os._exit(0)
            os.waitpid(child, 0)

        ape.enable()
        linked = load("lazy13").linked
        linked(8)
        in_a_child(linked)
        print(linked(4096))
        in_a_child(linked)
        print(linked(4096), calls())
    """
    assert python(code) == "0 0 1\n0\n0 77 1\n0 3\n"


def test_a_thread_for_which_the_holder_of_the_gil_waits_is_left_to_cublas(python):
    code = """
        def in_a_thread(libc):
            libc.pthread_create(ctypes.byref(thread := ctypes.c_ulong()), None, linked, ctypes.c_void_p(4096))
            libc.pthread_join(thread, ctypes.byref(status := ctypes.c_uint64()))
            return status.value % 2**32

        ape.enable()
        linked = load("lazy13").linked
        print(in_a_thread(ctypes.PyDLL(None)), in_a_thread(ctypes.CDLL(None)))
        print(*(x.reason for x in ape.report().rows if x.reason))
    """
    assert re.match("77 0\nape cannot run here: The planner needs the GIL", python(code))


def test_planning_inside_a_compiled_function_is_not_traced(python):
    if not importlib.util.find_spec("torch"):
        pytest.skip("PyTorch is not installed")
    code = """
        import torch
        from ape.dispatch import questions

        def on_an_offer(*question, really=questions._on_an_offer):
            watchers.append(torch.compiler.is_compiling() or torch._C._dynamo.eval_frame.set_eval_frame(None))
            return really(*question)

        @torch.compile(backend="eager")
        def model(x):
            return x + 1 + linked(4096)

        ape.enable()
        linked, watchers, questions._on_an_offer = load("lazy13").linked, [], on_an_offer
        print(model(torch.ones(())).item(), watchers)
    """
    assert python(code).endswith("2.0 [None]\n")
