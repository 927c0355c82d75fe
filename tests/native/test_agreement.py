"""C and Python agree: on the constants that both hold, and on the work for a call through ape.h. All is on paper."""

import ctypes
import itertools
import math
import re
import subprocess
from ctypes import byref, c_int64, c_void_p

import numpy as np
import pytest

import ape
from ape.algos import Algo
from ape.arrays import Geometry
from ape.costs.cards import MAX_CLUSTER_SIZE, SHARED_BYTES
from ape.costs.host import LEAST_ROUTED_FLOPS
from ape.cuda.runtime import Kernel, Program, compiler, cublas, device, encoding
from ape.dispatch import blas_keys, products, questions
from ape.dispatch.checks import level3, signatures
from ape.native import build, library
from ape.native.words import words
from ape.planner import catalogue
from ape.planner.choice import GPU_ENGINES
from ape.problem import SLOTS, TABLE, Operands
from tests.support import native
from tests.support.paper import SHOW_THE_TABLE, Array, array
from tests.support.process import run_python

N, T, C = range(3)
ALGOS = {algo: number for number, algo in blas_keys.ALGOS.items()}
FUNCTIONS = {"f": "apeSgemm", "d": "apeDgemm", "F": "apeCgemm", "D": "apeZgemm", "h": "apeGemmInt16"}
A, B, OUT = (array(1).address for _ in range(3))


class Host:
    """A caller of ape.h in this process, on a card that Python and the stub driver describe alike."""

    def __init__(self, install, capability):
        first = install(device.Card("", capability, 1))
        with first.current():
            library.check(first.stubs.library.ape_describe_fully(byref(raw := device.RawCard())))
        self.raw, self.gpu, self.handle = raw, install(raw.card()), c_void_p()
        self.library = self.gpu.stubs.library
        library.check(self.library.apeCreate(byref(self.handle)))

    def gemm(
        self, dtype, sizes, operations=(N, N), alpha=1, beta=0, algo="auto", at=(A, B, OUT), leading=None, batch=()
    ):
        """Return what the call queues. `batch` is the three strides and the count."""
        m, n, k = sizes
        leading = leading or [max(x, 1) for x in (k if operations[0] else m, n if operations[1] else k, m)]
        scalars = np.array([alpha, beta], "i" if dtype == "h" else dtype)
        a, b, c = ([c_void_p(at[i]), *map(c_int64, [leading[i], *batch[i : i + 1]])] for i in range(3))
        alpha, beta = (c_void_p(scalars[i:].ctypes.data) for i in range(2))
        arguments = *operations, *map(c_int64, sizes), alpha, *a, *b, beta, *c, *map(c_int64, batch[3:])
        library.check(self.library.apeSetAlgo(self.handle, ALGOS[Algo(algo)]))
        function = getattr(self.library, FUNCTIONS[dtype] + "StridedBatched" * bool(batch))
        return self.gpu.during(lambda: library.check(function(self.handle, *arguments)))


on_each_card = pytest.mark.parametrize("host", [(9, 0), (8, 0)], indirect=True, ids=["H100", "A100"])


@pytest.fixture
def keys(monkeypatch):
    """The keys that the planner is asked about. Each gets a program whose one launch shows the table of operands."""
    found = []
    monkeypatch.setattr(questions, "program_for", lambda key, card: found.append(key) or Program((SHOW_THE_TABLE,)))
    return found


def constants():
    """Return Python's value of each expression in C."""
    headers = "".join(x.read_text() for x in [*build.FOLDER.glob("src/*.h"), build.FOLDER / "include" / "ape.h"])
    slots = {x: SLOTS[x[5:].lower()] for x in set(re.findall(r"\bSLOT_\w+", headers)) - {"SLOT_COUNT"}}
    algos = {f"APE_ALGO_{x.value.upper().replace('NATIVE', 'CUBLAS')}": number for x, number in ALGOS.items()}
    del algos["APE_ALGO_FP16X2"], algos["APE_ALGO_TF32"]  # which only the interposer takes
    assert set(algos) == set(re.findall(r"(APE_ALGO_\w+) =", headers))
    statuses = {error.__name__: status for status, error in library.ERRORS.items()}
    in_shape = blas_keys.Key._fields[1:13]
    in_finish = blas_keys.Key._fields[19:23]
    in_form = blas_keys.Key._fields[-4:]
    fields = [
        "shape." * (x in in_shape) + "finish." * (x in in_finish) + "form." * (x in in_form) + x
        for x in blas_keys.Key._fields
    ]
    types = {dtype.name: number for number, dtype in blas_keys.DTYPES.items()}
    return {
        **slots,
        **algos,
        "SLOT_COUNT": len(SLOTS),
        "sizeof(Operands)": TABLE.size,
        **{f"offsetof(Key, {x})": 8 * at for at, x in enumerate(fields)},
        "sizeof(Key)": blas_keys.KEY.size,
        **{f"offsetof(Card, {x})": getattr(device.RawCard, x).offset for x, _ in device.RawCard._fields_},
        "sizeof(Card)": ctypes.sizeof(device.RawCard),
        **{x.upper(): at for at, x in enumerate(level3.ROUTINES)},
        "MOST_CLUSTER_SIZE": MAX_CLUSTER_SIZE,
        "APE_STATUS_INVALID_VALUE": statuses["ApeValueError"],
        "APE_STATUS_UNAVAILABLE": statuses["UnavailableError"],
        "APE_STATUS_OUT_OF_MEMORY": statuses["ApeMemoryError"],
        "APE_STATUS_OVERFLOW": statuses["ApeOverflowError"],
        "APE_STATUS_DEVICE_ERROR": statuses["DeviceError"],
        "APE_STATUS_PLANNER_FAILED": library.PLANNER_FAILED,
        "ASK_FOR_PROGRAM": questions.FOR_A_PROGRAM,
        "ASK_FOR_KERNELS": questions.FOR_KERNELS,
        "ASK_FOR_CUBLAS": questions.FOR_CUBLAS,
        **{
            x: getattr(encoding, f"_{x}")
            for x in ("LAUNCH", "GEMMS", "BLAS_CALL", "FILL", "CHECK_OVERFLOW", "ENTER", "NO_SLOT")
        },
        **{f"APE_OP_{x}": getattr(cublas, f"OP_{x}") for x in "NTC"},
        **{"R_32F": types["float32"], "R_64F": types["float64"], "R_16I": types["int16"]},
        **{"C_32F": types["complex64"], "C_64F": types["complex128"]},
        "COMPUTE_32F_PEDANTIC": cublas.Compute.FP32_PEDANTIC.value,
        "COMPUTE_64F": cublas.Compute.FP64.value,
        "COMPUTE_64F_PEDANTIC": cublas.Compute.FP64_PEDANTIC.value,
        "COMPUTE_32I": cublas.Compute.INT32.value,
    }


@pytest.mark.skipif(not build.IS_SUPPORTED, reason="libape needs Linux")
def test_both_sides_hold_the_same_constants(tmp_path):
    expected = constants()
    lines = "".join(f'printf("%d\\n", (int)({x}));' for x in expected)
    source = f'#include <stdio.h>\n#include "cache.h"\n#include "planner.h"\nint main(void) {{ {lines} }}\n'
    (tmp_path / "constants.c").write_text(source)
    native.compile_c(tmp_path / "constants", tmp_path / "constants.c")
    printed = subprocess.run([tmp_path / "constants"], capture_output=True, check=True).stdout
    assert dict(zip(expected, map(int, printed.split()), strict=True)) == expected


def test_the_card_is_described_as_the_driver_has_it(host):
    clusters = 132, 66, 39, 32, 22, 17, 15, 15
    assert host.gpu.card == device.Card("NVIDIA H100", (9, 0), 132, 1.98e9, 2 * 2.619e9 * 5120 / 8, True, clusters)
    assert host.raw.most_shared_bytes == SHARED_BYTES


def test_a_fresh_helper_can_compile_any_kernel_from_its_description():
    kernels = {x for engine in GPU_ENGINES.values() for algo in Algo for x in catalogue.of_products(engine, algo)}
    for kernel in kernels:
        again = Kernel.described(kernel.description)
        assert (again.name, again.arguments) == (kernel.name, kernel.arguments)
        assert list(again.defines) == [(name, f"{value}") for name, value in kernel.defines]
        assert any(name.endswith(f"/{again.name}.cu") for name in compiler._sources())
    known = run_python("import ape.dispatch.helper\nprint(*ape.cuda.runtime.structs.FAMILIES)").split()
    assert {x.arguments.__name__ for x in kernels if x.arguments} <= set(known)


REALS = 0.0, -0.0, 1.0, -1.0, 0.25, -3.0, 2.0**-140, 2.0**100, math.inf, math.nan
SCALARS = {
    "f": REALS,
    "d": (*REALS, 1 + 2**-52, 1 - 2**-53, 1e-310, -1e300),
    "F": [complex(*x) for x in itertools.product(REALS, repeat=2)],
    "D": [complex(*x) for x in itertools.product((*REALS, 1e300), repeat=2)],
    "h": (0, 1, -1, 2, 3, -4, 5, 65537, 2**31 - 1, -(2**31)),
}


@pytest.mark.parametrize("dtype", SCALARS)
def test_scalars_have_the_same_forms_and_classes(host, keys, dtype):
    def canonical(table):
        """Any NaN is as good as another."""
        return [repr(x) for x in TABLE.unpack(TABLE.pack(*table))]

    for alpha, beta in zip(SCALARS[dtype], [*SCALARS[dtype][3:], *SCALARS[dtype][:3]], strict=True):
        library.forget_programs()
        (launch,) = host.gemm(dtype, (5, 6, 7), alpha=alpha, beta=beta, algo="auto_strict")
        expected = Operands.of_scalars(alpha, beta)._replace(a=B, b=A, c=OUT if beta else 0, out=OUT, scale=0)
        assert canonical(launch.call.values()) == canonical(expected)
        assert keys[-1].alpha == products.bound(alpha)
        assert keys[-1].beta == (products.bound(beta) if dtype == "h" else bool(beta))
        assert bool(keys[-1].alpha_imaginary) == bool(alpha.imag)


@pytest.mark.parametrize(("dtype", "flops"), [("f", 2), ("d", 2), ("F", 8), ("D", 8)])
def test_a_call_is_planned_from_the_size_at_which_routing_takes_one(host, keys, dtype, flops):
    k = LEAST_ROUTED_FLOPS // (flops * 100 * 100)
    assert [x.name for x in host.gemm(dtype, (100, 100, k - 1))] == ["gemm"]
    assert [x.name for x in host.gemm(dtype, (100, 100, k))] == ["show"]


def test_a_large_batch_is_planned_however_small_its_matrices_are(host, keys):
    host.gemm("f", (4, 4, 4), batch=(16, 16, 16, 8191))
    assert not keys
    assert [x.name for x in host.gemm("f", (4, 4, 4), batch=(16, 16, 16, 8192))] == ["show"]


@pytest.mark.parametrize("emulates", ["0", "1"])
@pytest.mark.parametrize("dtype", "fdFD")
def test_a_small_call_has_the_arithmetic_of_a_planned_one(host, dtype, emulates, monkeypatch):
    monkeypatch.setenv("CUBLAS_EMULATE_DOUBLE_PRECISION", emulates)
    ((_, call, *_),) = host.gemm(dtype, (5, 6, 7))
    assert (call.input_type, call.result_type, call.compute) == cublas.types_for(np.dtype(dtype).name)


def transposed_matrix(address, dtype, rows, columns, leading, operation=N, batch=()):
    """Return the transpose of op(X), as Python sees a column-major X."""
    steps = *batch[:1], *((1, leading) if operation else (leading, 1))
    strides = tuple(np.dtype(dtype).itemsize * x for x in steps)
    return Array(Geometry((*batch[1:], columns, rows), strides, np.dtype(dtype), 0), address)


def comparable(queued, workspace):
    """Leave out what only one side does, and count addresses in the workspace from its start."""

    def moved(x):
        return f"workspace+{x - workspace}" if isinstance(x, int) and 0 <= x - workspace < 1 << 40 else str(x)

    found = []
    for name, call, args, config in queued:
        if name == "gemm":
            call = call._replace(scratch=0, scratch_bytes=0)
        elif isinstance(call, dict):
            call = [x for name, x in call.items() if name != "workspace"]
        if name not in ("allocate", "free"):
            found.append((name, [*map(moved, call)], args, config))
    return found


CALLS = [
    ("f", "auto", (8192, 8192, 8192), 1.0, 0.0),
    ("f", "auto", (4096, 16, 4000), 2.0, 1.0),
    ("f", "auto", (700, 600, 500), 1.0, 0.0),
    ("f", "auto", (70, 60, 50), 0.5, 0.5),
    ("f", "auto", (70, 60, 0), 1.0, 3.0),
    ("f", "auto", (70, 60, 50), 0.0, 0.0),
    ("f", "auto_strict", (3000, 2000, 1000), -1.0, 2.0),
    ("f", "native", (70, 60, 50), 1.0, 1.0),
    ("f", "fp32f", (70, 60, 50), 1.0, 0.0),
    ("f", "fp32b", (70, 60, 50), 3.0, 1.0),
    ("f", "fp32t", (70, 60, 50), 1.0, 0.0),
    ("d", "auto", (8192, 8192, 8192), 1.0, 0.0),
    ("d", "fp64r", (70, 60, 50), 0.5, 2.0),
    ("F", "auto", (4096, 4096, 4096), 2 - 1j, 1j),
    ("F", "native", (70, 60, 50), 0.5j, 2 + 1j),
    ("D", "auto", (8192, 8192, 8192), 1.0, 0.0),
    ("D", "fp64r", (70, 60, 50), 1j, 1.0),
    ("h", "int16", (700, 600, 500), 3, -2),
]


@on_each_card
@pytest.mark.parametrize(("dtype", "algo", "sizes", "alpha", "beta"), CALLS, ids=str)
def test_a_call_queues_what_the_same_call_in_python_does(host, dtype, algo, sizes, alpha, beta, monkeypatch):
    def scratch(n_bytes, ordinal):
        return lambda: (None, workspace)

    (m, n, k), workspace, host.gpu.words[2] = sizes, array(1).address, (9, 9)
    monkeypatch.setattr(host.gpu.arrays, "scratch", scratch)
    for (transa, transb), count in ((N, N), 0), ((T, N), 0), ((N, C), 0), ((C, T), 0), ((N, T), 3 * (dtype != "h")):
        leading = [x + 4 for x in (k if transa else m, n if transb else k, m)]
        batch = (0, 1 << 27, 1 << 28, count) if count else ()
        from_c = host.gemm(dtype, sizes, (transa, transb), alpha, beta, algo, leading=leading, batch=batch)
        a = transposed_matrix(A, dtype, m, k, leading[0], transa, batch[0::3])
        b = transposed_matrix(B, dtype, k, n, leading[1], transb, batch[1::2])
        out = transposed_matrix(OUT, "i" if dtype == "h" else dtype, m, n, leading[2], N, batch[2:])
        signature = signatures.GEMM_INT16 if dtype == "h" else signatures.MATMUL
        views, conjugates = products.views_of(b, a, out, out), (transb == C, transa == C)
        call = products.planned(signature, views, algo, None, alpha, beta, conjugates=conjugates)
        allocated = next((x.call[0] for x in from_c if x.name == "allocate"), -1 << 50)
        assert comparable(from_c, allocated) == comparable(host.gpu.during(call.execute), workspace) != []


@pytest.mark.parametrize("algo", ["auto", "native"], ids=["unplanned", "planned"])
@pytest.mark.parametrize("dtype", "fdFD")
@pytest.mark.parametrize("count", [0, 1, 3])
def test_what_cublas_computes_is_the_product(host, dtype, algo, count):
    def operated(x, operation, rows, columns):
        x = x.swapaxes(1, 2)  # each row of the array is a column of the matrix
        return (x if operation == N else x.swapaxes(1, 2) if operation == T else x.swapaxes(1, 2).conj())[
            :, :rows, :columns
        ]

    rng, host.gpu.stubs["HAS_MEMORY"] = np.random.default_rng(0), 1
    (m, n, k), leading = (25, 26, 27), (29, 30, 31)
    betas = [0, 2] if dtype in "fd" else [0, 2 - 1j] if algo == "auto" else [0]  # a planned one takes a kernel
    for operations, beta in itertools.product(itertools.product((N, T, C), repeat=2), betas):
        parts = (rng.integers(-4, 5, (2, count or 1, 28, x)) for x in leading)
        a, b, c = ((x + 1j * y if dtype in "FD" else x).astype(dtype) for x, y in parts)
        expected, batch = c.copy(), (a[0].size, b[0].size, c[0].size, count) if count else ()
        product = operated(a, operations[0], m, k) @ operated(b, operations[1], k, n)
        operated(expected, N, m, n)[...] = -product + beta * operated(c, N, m, n)
        at = [x.ctypes.data for x in (a, b, c)]
        queued = host.gemm(dtype, (m, n, k), operations, -1, beta, algo, at, leading, batch)
        assert [x.name for x in queued if x.name not in ("allocate", "free")] == ["gemm"]
        np.testing.assert_array_equal(c, expected)


@on_each_card
@pytest.mark.parametrize("dtype", FUNCTIONS)
def test_every_legal_call_gets_a_program(host, dtype):
    """Sides of 0 and 1, unused strides and leading dimensions of any size, and batches that run backwards."""
    rng, host.gpu.words[2] = np.random.default_rng(0), (9, 9)
    algos = {"h": ["int16"], "d": ["fp64r", "native"], "D": ["fp64r", "native"]}.get(dtype, ["fp32b", "native"])
    for _ in range(60):
        m, n, k = rng.choice([1, 1, 2, 33, 300], 3).tolist()
        k *= int(rng.random() < 0.9)
        operations, alpha = rng.integers(0, 3, 2).tolist(), int(rng.choice([0, 1, 1, 2]))
        sides = (k, m) if operations[0] else (m, k), (n, k) if operations[1] else (k, n), (m, n)
        gaps = [int(rng.choice([0, 3, 2**32, 2**62 * (columns <= 1)])) for _, columns in sides]
        leading = [max(rows, 1) + gap for (rows, _), gap in zip(sides, gaps, strict=True)]
        spans = [x * max(columns - 1, 0) + rows for x, (rows, columns) in zip(leading, sides, strict=True)]
        strides = [int(x * rng.choice(signs)) for x, signs in zip(spans, [(0, 1, -1)] * 2 + [(1, -1)], strict=True)]
        batch = (*strides, int(rng.choice([1, 3]))) if dtype != "h" and rng.random() < 0.5 else ()
        algo = rng.choice(["auto", "auto_strict", *algos])
        assert host.gemm(
            dtype, (m, n, k), operations, alpha, int(rng.choice([0, 2])), algo, leading=leading, batch=batch
        )


@on_each_card
def test_a_checked_integer_product_reaches_c_only_after_its_check(host):
    host.gpu.words[2] = 9, 9
    (_, (workspace, size, _), *_), *rest, copy, _ = host.gemm("h", (70, 60, 50), alpha=3, beta=2)
    work = rest[: max(at for at, x in enumerate(rest) if x.name == "wait")]
    assert not any(x.args for x in rest[len(work) :])
    assert {x.call["out"] for x in work if x.args} == {copy.call["c"]} == {workspace + size - 4 * 70 * 60}
    assert {x.call["c"] for x in work if x.args} == {copy.call["out"]} == {OUT}
    host.gpu.words[1] = 1
    with pytest.raises(OverflowError, match="nothing was written"):
        host.gemm("h", (70, 60, 50), alpha=3, beta=2)
    assert [x.name for x in host.gpu.queued[-2:]] == ["wait", "free"]


def test_a_new_workspace_limit_reaches_calls_from_c(host):
    def workspace():
        return host.gemm("f", (4096, 4096, 4096))[0].call[1]

    assert workspace() > 64 << 20
    ape.set_workspace_limit(64 << 20)
    assert workspace() <= 64 << 20


@pytest.mark.parametrize(
    "reply", [b"", words(7), words(1), words(0), words(0, 0, 0, 0), words(0, 0, 0, 1, 0, 0)], ids=len
)
def test_a_damaged_answer_is_an_error_and_is_not_kept(host, reply, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(library, "_planners", [lambda question: reply])
        with pytest.raises(RuntimeError, match="missing or damaged"):
            host.gemm("f", (70, 60, 50), algo="fp32f")
    assert host.gemm("f", (70, 60, 50), algo="fp32f")
