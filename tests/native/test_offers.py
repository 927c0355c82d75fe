"""What the interposer makes of each call: whether it takes it, and what it then queues. All is on paper."""

import ctypes
import itertools
import re
import signal
from ctypes import byref, c_void_p

import numpy as np
import pytest

import ape
from ape.algos import Algo
from ape.arrays import Geometry
from ape.costs import host as costs
from ape.dispatch import blas_keys, interposition, products, questions, settings
from ape.dispatch.checks import signatures
from ape.native import build
from ape.routing import interposer, verdict
from tests.native.test_agreement import OUT, A, B, C, N, T, comparable, transposed_matrix
from tests.support.front import LEFT, LETTERS
from tests.support.paper import Array, array

ADDEND, BIAS = (array(1).address for _ in range(2))
RELU, WITH_BIAS, GELU = 2, 4, 32
EXECUTION_FAILED = 13
SGEMM = "cublasSgemm_v2"

FORMS = [
    (f"cublas{name}{width}", dtype)
    for dtype, letter in LETTERS.items()
    for name in (f"{letter}gemm_v2", f"{letter}gemmStridedBatched", f"{letter}gemmEx", "GemmEx", "GemmStridedBatchedEx")
    for width in ("", "_64")
    if name not in ("DgemmEx", "ZgemmEx")
]

on_each_card = pytest.mark.parametrize("front", [(9, 0), (8, 0)], indirect=True, ids=["H100", "A100"])


def call(m=4096, n=4096, k=4096, transa=N, transb=N, **changes):
    """Return the arguments of a product. No two leading dimensions or strides are the same."""
    sizes = {"m": m, "n": n, "k": k, "transa": transa, "transb": transb, "batch": 1, "alpha": 1, "beta": 0}
    leading = {"lda": (k if transa else m) + 4, "ldb": (n if transb else k) + 8, "ldc": m + 12}
    strides = {"stride_a": 1 << 27, "stride_b": 1 << 28, "stride_c": 1 << 29}
    return sizes | leading | strides | {"a": A, "b": B, "c": OUT} | changes


def sgemm(front, **changes):
    return front.gemm(SGEMM, "f", call(**changes))


def assert_queued_as_in_python(front, monkeypatch, dtype, x, algo, addend=None, **epilogue):
    def matrix(name, rows, columns, operation=N):
        batch = (x[f"stride_{name}"], x["batch"]) if x["batch"] > 1 else ()
        return transposed_matrix(x[name], dtype, x[rows], x[columns], x[f"ld{name}"], operation, batch)

    workspace, from_c = array(1).address, front.queued
    monkeypatch.setattr(front.gpu.arrays, "scratch", lambda n_bytes, ordinal: lambda: (None, workspace))
    a, b, out = matrix("a", "m", "k", x["transa"]), matrix("b", "k", "n", x["transb"]), matrix("c", "m", "n")
    added = addend and matrix(addend, "m", "n")
    views = products.views_of(b, a, None if epilogue else added, out)
    limit = settings.routed_limit(80 << 30 if dtype in "dD" else 0)
    monkeypatch.setattr(settings, "workspace_limit", limit)
    options = {"conjugates": (x["transb"] == C, x["transa"] == C)}
    options |= epilogue and {"residual": added, **epilogue}
    planned = products.planned(signatures.MATMUL, views, algo, None, x["alpha"], x["beta"], **options)
    allocated = next((x.call[0] for x in from_c if x.name == "allocate"), -1 << 50)
    for launch in from_c:
        if launch.args and "counter" in launch.call:
            launch.call["counter"] = 0
    assert comparable(from_c, allocated) == comparable(front.gpu.during(planned.execute), workspace) != []


def test_the_forms_here_are_all_that_are_routed(front):
    sgemm(front, m=8, n=8)
    operations = np.frombuffer(front.totals()[1024:], interposer._ENTRY)["operation"].tolist()
    assert operations.index(b"gemm3m") == 1 + len({name for name, _ in FORMS})


@pytest.mark.parametrize(("name", "dtype"), FORMS)
def test_each_form_queues_what_the_same_call_in_python_does(front, name, dtype, monkeypatch):
    alpha, beta = (2 - 1j, 3j) if dtype in "FD" else (2.0, 3.0)
    x = call(4096, 4352, 4608, C, N, alpha=alpha, beta=beta, batch=3 if "Batched" in name else 1)
    front.route(algo := "fp64r" if dtype in "dD" else "auto")
    assert front.gemm(name, dtype, x) is None
    assert front.counts[0][:2] == ("gemm", LETTERS[dtype].lower())
    assert front.counts[0].flops == (8 if dtype in "FD" else 2) * 4096 * 4352 * 4608 * x["batch"]
    assert_queued_as_in_python(front, monkeypatch, dtype, x, algo, "c")


@pytest.mark.parametrize("width", ["", "_64"])
@pytest.mark.parametrize("form", ["Cgemm3m", "Zgemm3m", "Cgemm3mEx", "Cgemm3mStridedBatched"])
def test_a_form_with_three_real_products_has_less_to_gain(front, form, width, monkeypatch):
    dtype, x = "FD"[form[0] == "Z"], call(6144, 6144, 6144, C, alpha=2 - 1j, batch=2 if "Batched" in form else 1)
    front.gemm("cublasGemmStridedBatchedEx", dtype, x)
    usual = front.counts[0].vendors_nanoseconds
    assert front.gemm(f"cublas{form}{width}", dtype, x) is None
    assert (front.counts[0].operation, front.counts[0].vendors_nanoseconds) == ("gemm3m", pytest.approx(0.75 * usual))
    assert_queued_as_in_python(front, monkeypatch, dtype, x, "auto")


@pytest.mark.parametrize(("width", "dtype"), [("", "i"), ("_64", "q")])
def test_the_groups_of_a_batch_are_counted(front, width, dtype):
    m, n, k, sizes = np.array([[30, 3], [20, 2], [10, 1], [5, 7]], dtype)
    assert front.call(f"cublasSgemmGroupedBatched{width}", 0, 0, m, n, k, *[0] * 8, 2, sizes) == verdict.NO_ROUTE
    assert (front.counts[0].operation, front.counts[0].flops) == ("gemmGrouped", 2 * (6000 * 5 + 6 * 7))


@on_each_card
def test_a_large_batch_of_tiny_float32_matrices_is_taken_for_all_its_few_flops(front, monkeypatch):
    name, x = "cublasGemmStridedBatchedEx", call(3, 5, 4, batch=30_000, stride_a=32, stride_b=64, stride_c=80)
    assert front.gemm(name, "f", x) is None
    assert [launch.name for launch in front.queued if launch.args] == ["dots"]
    assert_queued_as_in_python(front, monkeypatch, "f", x, "auto")
    assert front.gemm(name, "f", x | {"batch": 8191}) == front.gemm(name, "d", x) == verdict.TOO_SMALL
    assert front.gemm(name, "f", x | {"m": 1}) == front.gemm(name, "f", x | {"n": 1}) == verdict.TOO_SMALL


@pytest.mark.parametrize(("count", "reason"), [(100_000, verdict.TOO_SMALL), (1_000_000, verdict.NO_GAIN)])
def test_tiny_matrices_by_pointers_are_left(front, count, reason):
    assert front.gemm("cublasSgemmBatched", "f", call(4, 4, 4, batch=count)) == reason


def test_sizes_of_64_bits_stay_whole(front, monkeypatch):
    x = call(k=512, lda=2**32 + 4096)
    assert front.gemm("cublasSgemm_v2_64", "f", x) is None
    assert_queued_as_in_python(front, monkeypatch, "f", x, "auto")


@on_each_card
@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize(
    ("epilogue", "beta"),
    [
        (1, 0),
        (1, 2),
        (WITH_BIAS, 0),
        (WITH_BIAS, 1),
        (RELU, 0),
        (GELU, 0),
        (RELU | WITH_BIAS, 0),
        (GELU | WITH_BIAS, 0),
    ],
)
def test_each_epilogue_queues_what_the_same_call_in_python_does(front, epilogue, beta, batch, monkeypatch):
    x = call(700, 600, 500, T, N, alpha=2.0, beta=float(beta), batch=batch)
    x |= {"addend": ADDEND, "ldaddend": 720, "stride_addend": 1 << 26}
    front.route("fp32f")
    assert front.matmul("f", x, EPILOGUE=epilogue, BIAS_POINTER=BIAS, BIAS_BATCH_STRIDE=1024) is None
    if epilogue == WITH_BIAS and not beta:
        x, epilogue = x | {"addend": BIAS, "ldaddend": 0, "stride_addend": 1024, "beta": 1.0}, 1
    steps = {"activation": {RELU: "relu", GELU: "gelu_tanh"}.get(epilogue & ~WITH_BIAS)} if epilogue != 1 else {}
    if epilogue & WITH_BIAS:
        shape, strides = ((batch, 1, 700), (4096, 0, 4)) if batch > 1 else ((700,), (4,))
        steps["bias"] = Array(Geometry(shape, strides, np.dtype("f"), 0), BIAS)
    assert_queued_as_in_python(front, monkeypatch, "f", x, "fp32f", "addend" if x["beta"] else None, **steps)


@pytest.mark.parametrize("dtype", "fdFD")
@pytest.mark.parametrize("form", ["cublasGemmStridedBatchedEx", "", "a", "b", "a b"])
def test_what_the_stub_computes_is_the_product(front, dtype, form):
    """The forms after the first are cublasLtMatmul's, by the operands that are row-major."""

    def operated(x, operation, rows, columns):
        return (x.swapaxes(1, 2) if operation == N else x if operation == T else x.conj())[:, :rows, :columns]

    rng, front.stubs["HAS_MEMORY"] = np.random.default_rng(0), 1
    front.route("native")
    operations = (N, T) if form and "cublas" not in form else (N, T, C)
    for transa, transb in itertools.product(operations, repeat=2):
        x = call(25, 26, 27, transa, transb, alpha=-1, beta=2 * (dtype in "fd"), batch=2)
        parts = (rng.integers(-4, 5, (2, 2, 28, x[f"ld{name}"])) for name in "abc")
        a, b, c = ((real + 1j * other if dtype in "FD" else real).astype(dtype) for real, other in parts)
        for name, matrix in zip("abc", (a, b, c), strict=True):
            x |= {name: matrix.ctypes.data, f"stride_{name}": matrix[0].size}
        product, expected = operated(a, transa, 25, 27) @ operated(b, transb, 27, 26), c.copy()
        operated(expected, N, 25, 26)[...] = x["beta"] * operated(c, N, 25, 26) - product
        assert (front.gemm(form, dtype, x) if "cublas" in form else front.matmul(dtype, x, form)) is None
        np.testing.assert_array_equal(c, expected)


@pytest.mark.parametrize(("dtype", "algo"), [("d", "fp64r"), ("f", "native"), ("d", "native")])
def test_a_bias_alone_needs_no_epilogue(front, dtype, algo, monkeypatch):
    front.route(algo)
    x = call(700, 600, 500, addend=0)
    assert front.matmul(dtype, x, EPILOGUE=WITH_BIAS, BIAS_POINTER=BIAS) is None
    assert_queued_as_in_python(
        front, monkeypatch, dtype, x | {"addend": BIAS, "ldaddend": 0, "beta": 1.0}, algo, "addend"
    )


def test_the_work_is_queued_on_the_callers_stream(front):
    front.handle.stream = front.gpu.new_stream()
    for gemm in lambda: sgemm(front), lambda: front.matmul("f", call()):
        assert gemm() is None
        assert {x.config[-1] for x in front.queued if x.args} == {front.handle.stream}


ODD, TF32, MODE = verdict.ODD_ARGUMENTS, verdict.TF32_ALLOWED, verdict.MODE_CHOSEN


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"m": 8, "n": 8}, verdict.TOO_SMALL),
        ({"alpha": 0}, verdict.TOO_SMALL),
        ({"batch": 0}, verdict.TOO_SMALL),
        ({"m": 400, "n": 400, "k": 400}, verdict.NO_GAIN),
        ({"a_type": 2, "b_type": 2}, verdict.NARROW_TYPE),
        *(({"compute": x}, TF32) for x in (74, 75, 77)),
        *(({"compute": x}, MODE) for x in (64, 69, 70, 78)),
        ({"compute": 0}, None),
        *(({x: 1}, ODD) for x in ("b_type", "c_type", "lda", "ldb", "ldc", "stride_c")),
        *(({x: 3}, ODD) for x in ("transa", "transb")),
        *(({x: y}, ODD) for x in "abc" for y in (0, ADDEND + 2)),
        *(({x: None}, ODD) for x in ("alpha", "beta")),
        *(({"c": x}, ODD) for x in (A, B)),
        ({"m": -4096, "n": -4096}, ODD),
    ],
    ids=str,
)
def test_arguments_that_decide(front, changes, reason):
    x = call(**{"batch": 2 if "stride_c" in changes else 1, **changes})
    assert front.gemm("cublasGemmStridedBatchedEx", "f", x) == reason
    assert bool(front.queued) == (reason is None)


@pytest.mark.parametrize(
    ("mode", "single", "double"),
    [
        (16, None, None),
        (1, TF32, None),
        (2, MODE, MODE),
        (3, TF32, None),
        (19, TF32, None),
        (4, MODE, None),
        (8, None, MODE),
        (11, TF32, MODE),
    ],
)
def test_math_modes(front, mode, single, double):
    front.handle.math_mode = mode
    assert sgemm(front) == single
    assert front.gemm("cublasDgemm_v2", "d", call(8192, 8192, 8192)) == double


def test_scalars_on_the_device_are_not_read(front):
    front.handle.pointer_mode = 1
    assert front.call(SGEMM, N, N, *[4096] * 3, ADDEND, A, 4096, B, 4096, BIAS, OUT, 4096) == verdict.DEVICE_SCALARS


@pytest.mark.parametrize(("name", "dtype"), [("cublasSgemmEx", "d"), ("cublasSgemmEx", "F"), ("cublasCgemmEx", "f")])
def test_a_type_that_the_function_lacks_is_left(front, name, dtype):
    assert front.gemm(name, dtype, call(8192, 8192, 8192)) == ODD


def test_a_null_handle_gets_the_status_of_cublas(front):
    one = np.ones(1, "f").ctypes
    assert front.hook(SGEMM)(0, N, N, *[4096] * 3, one.data, A, 4096, B, 4096, one.data, OUT, 4096, *[0] * 10) == 1
    assert front.gpu.queued == []


def test_a_stream_of_another_context_is_left(front):
    driver, front.stubs["DEVICES"] = front.stubs.driver, 2
    driver.cuDevicePrimaryCtxRetain(byref(other := c_void_p()), 1)
    driver.cuCtxPushCurrent_v2(other)
    front.handle.stream = front.gpu.new_stream()
    driver.cuCtxPopCurrent_v2(byref(other))
    assert sgemm(front) == ODD


BIASED = {"EPILOGUE": WITH_BIAS, "BIAS_POINTER": BIAS}


@pytest.mark.parametrize(
    ("values", "changes", "reason"),
    [
        ({"addend": 0}, {}, None),
        ({"beta": 1}, {}, None),
        ({}, BIASED | {"BIAS_DATA_TYPE": 0}, None),
        ({"m": 8, "n": 8}, {}, verdict.TOO_SMALL),
        ({}, {"a_TYPE": 14}, verdict.NARROW_TYPE),
        ({}, {"COMPUTE_TYPE": 77}, TF32),
        ({}, {"COMPUTE_TYPE": 69}, MODE),
        *(({}, {"POINTER_MODE": x}, verdict.DEVICE_SCALARS) for x in (1, 2, 3, 4)),
        *(({}, {x: 1}, ODD) for x in ("SCALE_TYPE", "TRANSC", "FILL_MODE", "AMAX_D_POINTER")),
        *(({}, {f"{x}_SCALE_POINTER": BIAS}, ODD) for x in "ABCD"),
        *(({}, {f"ATOMIC_SYNC_{x}_COUNTERS_POINTER": BIAS}, ODD) for x in ("IN", "OUT")),
        *(({}, BIASED | {"EPILOGUE": x}, ODD) for x in (0, 5, 34, 130, 134, 136, 160, 164, 192, 256, 512)),
        *(({}, BIASED | {"BIAS_DATA_TYPE": x}, ODD) for x in (1, 2, 14)),
        *(({}, BIASED | {"BIAS_POINTER": x}, ODD) for x in (0, BIAS + 2)),
        ({"beta": 2}, BIASED, ODD),
        ({"beta": 1}, {"EPILOGUE": RELU}, ODD),
        *(({"beta": 1, "addend": x}, {}, ODD) for x in (0, ADDEND + 2)),
        ({"beta": 1, "ldaddend": 8192}, {}, ODD),
        ({"beta": 1, "addend": ADDEND, "ldaddend": 100}, {}, ODD),
        *(({x: None}, {}, ODD) for x in ("alpha", "beta")),
        *(({}, {f"{x}_{y}": 1}, ODD) for x in ("b", "addend", "c") for y in ("TYPE", "PLANE_OFFSET", "BATCH_MODE")),
        *(({}, {f"{x}_ORDER": y}, ODD) for x, y in (("a", 2), ("b", 3), ("addend", 1), ("c", 1))),
        *(({}, {x: 4000}, ODD) for x in ("a_ROWS", "a_COLS", "b_ROWS", "b_COLS", "addend_ROWS", "a_LD", "c_LD")),
        ({"batch": 2}, {"a_BATCH_COUNT": 1}, ODD),
    ],
    ids=str,
)
def test_descriptors_that_decide(front, values, changes, reason):
    assert front.matmul("f", call(**values), **changes) == reason


@pytest.mark.parametrize(
    ("dtype", "changes"), [("F", BIASED), ("d", {"EPILOGUE": RELU}), ("F", {"a_ORDER": 1, "TRANSA": C})]
)
def test_what_only_float32_has_is_left_in_other_types(front, dtype, changes):
    assert front.matmul(dtype, call(8192, 8192, 8192), **changes) == ODD


@pytest.mark.parametrize(
    ("name", "arguments", "operation", "flops"),
    [
        ("cublasStrsmBatched", (0, 0, 0, 0, 30, 20, *[0] * 5, 2), "trsmBatched", 2 * 30 * 30 * 20),
        ("cublasZtrsmBatched_64", (1, 0, 0, 0, 30, 20, *[0] * 5, 1), "trsmBatched", 4 * 30 * 20 * 20),
        ("cusolverDnSgesvd", (0, 0, 30, 20), "svd", 14 * 30 * 20 * 20),
        ("cusolverDnXsyevd", (0, 0, 0, 30, 1), "eigh", 4 * 30**3),
    ],
)
def test_other_routines_are_only_counted(front, name, arguments, operation, flops):
    assert front.call(name, *arguments) == verdict.NO_ROUTE
    assert (front.counts[0].operation, front.counts[0].flops) == (operation, flops)


def test_with_routing_off_or_paused_nothing_is_judged(front, monkeypatch):
    front.route(None)
    assert (sgemm(front), front.status) == ("uncounted", LEFT)
    front.route("auto")
    monkeypatch.setattr(interposition, "ATTACHED", [front.library])
    monkeypatch.setattr(interposition, "_depth", interposition._depth.__wrapped__)
    with interposition.paused():
        assert (sgemm(front), front.status) == ("uncounted", LEFT)
    assert sgemm(front) is None


@pytest.mark.parametrize("algo", Algo)
@pytest.mark.parametrize("dtype", "fd")
def test_a_named_algo_takes_every_call_of_its_types(front, algo, dtype, monkeypatch):
    front.route(algo)
    front.handle.math_mode = 3
    reason = front.gemm(f"cublas{LETTERS[dtype]}gemm_v2", dtype, x := call(70, 60, 50))
    if verdict.cutoff(algo, np.dtype(dtype).name, True).flops == 1:
        assert reason is None
        assert_queued_as_in_python(front, monkeypatch, dtype, x, algo)
    else:
        assert reason == (verdict.TOO_SMALL if "auto" in algo else "the algo is not for this type")


def test_c_and_python_have_the_same_budget_and_reasons():
    source, header = ((build.FOLDER / "src" / x).read_text() for x in ("offer.c", "offer.h"))
    found = {name: eval(x) for name, x in re.findall(r"#define (PLANNING_\w+) (.*)", source)}
    expected = {"ALLOWANCE": costs.PLANNING_ALLOWANCE, "PRICE": costs.PLANNING, "PER_FLOP": costs.PLANNING_PER_FLOP}
    assert found == pytest.approx({f"PLANNING_{name}": 1e9 * x for name, x in expected.items()})
    names = re.findall(r"\w+", re.search(r"enum \{(.*?)REASON_COUNT", header, re.DOTALL)[1])
    own = {"TAKEN": None, "WRONG_ALGO": "the algo is not for this type", "FAILED": interposer._FAILED}
    assert tuple(own[x] if x in own else getattr(verdict, x) for x in names) == interposer.REASONS
    assert [getattr(questions, f"_{x}") for x in ("TAKEN", *names[1:5])] == list(range(5))


def planner_that(monkeypatch, function):
    """Have `function` answer every offer, and return the list of their keys."""
    keys = []
    monkeypatch.setattr(questions, "_on_an_offer", lambda key, card: keys.append(key) or function(key, card))
    return keys


def test_planning_keeps_to_its_budget(front, monkeypatch):
    def offer(m):
        return hook(
            ctypes.addressof(front.handle), N, N, m, 256, 256, one.data, A, m, B, 256, one.data, OUT, m, *[0] * 10
        )

    really, hook, one = questions._on_an_offer, front.hook(SGEMM), np.ones(1, "f").ctypes
    answer = really(
        blas_keys.Key(0, N, N, *[400] * 6, 0, 0, 0, 1, 1, 0, 0, 1, 0, 0, 400, 0, 0, 0, 1, 0, 0), front.gpu.card
    )
    keys, python = planner_that(monkeypatch, lambda key, card: answer), verdict.Planning()
    sides = range(800, 3000)
    assert {offer(m) for m in sides} == {LEFT}
    planned = [m for m in sides if python.weighed(2 * m * 256 * 256, verdict.Gain).reason != verdict.NEW_SHAPE]
    assert [key.m for key in keys] == planned != list(sides)
    front.forget()
    assert sgemm(front, m=400, n=400, k=401) == verdict.NEW_SHAPE
    planner_that(monkeypatch, really)
    assert sgemm(front, m=16384, n=16384, k=16384) is None  # which pays for itself, and then for others
    assert sgemm(front, m=400, n=400, k=401) == verdict.NO_GAIN


def test_a_verdict_is_kept_until_the_workspace_limit_changes(front, monkeypatch):
    keys = planner_that(monkeypatch, questions._on_an_offer)
    assert (sgemm(front), sgemm(front, alpha=-1, a=ADDEND), len(keys)) == (None, None, 1)
    assert front.queued[0].call[1] > 64 << 20
    ape.set_workspace_limit(64 << 20)
    assert (sgemm(front), len(keys)) == (None, 2)
    assert front.queued[0].call[1] <= 64 << 20


@pytest.mark.parametrize("algo", ["auto", "fp32f"])
def test_a_broken_planner_leaves_the_calls_and_is_seldom_asked(front, algo, monkeypatch):
    keys = planner_that(monkeypatch, lambda key, card: 1 / 0)
    front.route(algo)
    for _ in range(20):
        assert sgemm(front, beta=1).startswith("ape cannot run here: ")
        assert (front.status, front.queued) == (LEFT, [])
    assert len(keys) == 2


def test_a_full_card_leaves_the_calls_and_is_seldom_tried(front):
    front.stubs["FREE_BYTES"] = 1 << 20
    assert {sgemm(front, beta=1) for _ in range(10)} == {verdict.NO_MEMORY}
    assert (front.stubs["REFUSALS"], front.stubs["LAUNCHES"]) == (1, 0)
    front.stubs["FREE_BYTES"] = 1 << 40
    assert any(sgemm(front, beta=1) is None for _ in range(64))


@on_each_card
@pytest.mark.parametrize("beta", [0, 2])
def test_after_a_failed_launch_cublas_never_adds_to_what_ape_has_written(front, beta):
    assert sgemm(front, beta=beta) is None
    for launch in range(sum(bool(x.args) for x in front.queued)):
        front.stubs["FAILING_LAUNCH"] = 1 + launch
        assert sgemm(front, beta=beta).startswith("ape cannot run here: ")
        assert front.status == (EXECUTION_FAILED if beta else LEFT)
    front.stubs["FAILING_LAUNCH"] = 1
    front.matmul("f", call(beta=beta, addend=ADDEND))
    assert front.status == LEFT


def test_a_kernel_that_does_not_load_leaves_the_call(front):
    front.stubs["FAILING_LOAD"] = 2
    assert sgemm(front, beta=1).startswith("ape cannot run here: ")
    assert (front.status, front.stubs["LAUNCHES"], sgemm(front, beta=1)) == (LEFT, 0, None)


def captured(front, *sides):
    """Capture a product of each side. Return the graph, and each call's workspace or else its reason."""
    found, stream = [], c_void_p(front.gpu.new_stream())
    front.handle.stream = stream.value
    front.stubs.driver.cuStreamBeginCapture_v2(stream, 0)
    for n in sides:
        reason = sgemm(front, m=n, n=n, k=n)
        found.append(reason or next(x.call["workspace"] for x in front.queued if x.args))
    front.stubs.driver.cuStreamEndCapture(stream, byref(graph := c_void_p()))
    return graph, found


def test_a_graphs_buffer_serves_its_whole_capture_and_no_other_until_it_dies(front):
    first, (large, small, again) = captured(front, 4096, 2048, 4096)
    second, (other,) = captured(front, 2048)
    assert large == small == again != other
    front.stubs.driver.cuGraphDestroy(first)
    held, (third, (reused,)) = front.stubs["KEPT_BYTES"], captured(front, 4096)
    assert (reused, sgemm(front), front.stubs["KEPT_BYTES"]) == (large, None, held)
    for graph in second, third:
        front.stubs.driver.cuGraphDestroy(graph)
    assert sgemm(front) is None
    assert front.stubs["KEPT_BYTES"] == 8 * 1024  # the counters


def test_graphs_hold_a_bounded_amount(front):
    captured(front, 4096)
    largest = front.stubs["KEPT_BYTES"]
    captured(front, *range(2048, 4097, 128))
    assert front.stubs["KEPT_BYTES"] - largest < 4 * largest
    graphs = [captured(front, 8192) for _ in range(6)]
    assert [found == [verdict.NO_MEMORY] for _, found in (graphs[0], graphs[-1])] == [False, True]
    assert front.stubs["KEPT_BYTES"] <= 2 << 30


def test_dead_graphs_make_room_for_a_larger_one(front):
    for graph, _ in [captured(front, 4096) for _ in range(16)]:
        front.stubs.driver.cuGraphDestroy(graph)
    assert captured(front, 8192)[1] != [verdict.NO_MEMORY]
    assert front.stubs["KEPT_BYTES"] <= 2 << 30


@pytest.mark.parametrize(("name", "dtype", "parts"), [(SGEMM, "f", 1), ("cublasZgemmStridedBatched_64", "D", 2)])
def test_redone_entries_are_counted_once_in_their_own_row(front, name, dtype, parts, monkeypatch):
    def download(words, address, stream):
        words[...] = 0
        words[(counter - front.counters) // 4] = 1234

    assert front.gemm(name, dtype, call(8192, 8192, 8192)) is None
    (counter,) = {x.call["counter"] for x in front.queued if x.args and "counter" in x.call}
    monkeypatch.setattr(front.gpu, "download", download)
    front.gemm(name, dtype, call(8192, 8192, 8192))
    assert (front.counts[0].redone, front.counts[0].entries) == (1234, parts * 8192**2)
    front.gemm(name, dtype, call(8192, 8192, 8192))
    assert front.counts[0].redone == 0


@pytest.mark.parametrize("error", [KeyboardInterrupt, TimeoutError])
def test_a_signals_error_during_planning_is_raised_after_the_call(front, error, monkeypatch):
    def handler(number, frame):
        raise error

    before, really = signal.signal(signal.SIGUSR1, handler), questions._on_an_offer
    planner_that(monkeypatch, lambda key, card: signal.raise_signal(signal.SIGUSR1))
    try:
        for _ in range(4):
            with pytest.raises(error):
                sgemm(front)
            assert front.handle.calls == 1
    finally:
        signal.signal(signal.SIGUSR1, before)
    front.forget()
    planner_that(monkeypatch, really)
    assert sgemm(front) is None
