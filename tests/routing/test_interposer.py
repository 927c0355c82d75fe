"""The interposer in front of the real cuBLAS. tests/native has its rules and its loading, on stubs."""

import ctypes
import itertools
import shutil
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ape
from ape.cuda.runtime import cublas
from ape.routing import verdict
from tests.support import data
from tests.support.kits import TORCH_CUDA, held
from tests.support.process import python, run_python
from tests.support.pytorch import agree, enabled, torch
from tests.support.pytorch_fixtures import disabled_afterwards, flags  # noqa: F401

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("flags")]

TYPES = {"S": torch.float32, "D": torch.float64, "C": torch.complex64, "Z": torch.complex128}


def normal(*shape, dtype=torch.float32):
    return TORCH_CUDA.torch.randn(shape, dtype=dtype, device="cuda")


def calls(operation, reason=None):
    return sum(row.calls for row in ape.report().rows if (row.operation, row.reason) == (operation, reason))


def assert_close(ours, exact):
    assert (ours - exact).norm() <= 20 * torch.finfo(ours.dtype).eps * exact.norm()


FORMS = "gemm_v2", "gemm_v2_64", "gemmStridedBatched", "gemmStridedBatched_64"


@pytest.mark.parametrize(
    ("letter", "form"), [*itertools.product(TYPES, FORMS), ("Z", "gemm3m"), ("C", "gemm3mStridedBatched")]
)
def test_every_form_with_conjugates_padding_and_complex_scalars(letter, form):
    (m, n, k), dtype, count = (130, 70, 90), TYPES[letter], 3 if "Batched" in form else 1
    size = ctypes.c_int64 if form.endswith("64") else ctypes.c_int
    scalars = torch.tensor([0.5 - 2j, 1j] if dtype.is_complex else [-0.5, 2], dtype=dtype)
    alpha, beta = (ctypes.c_void_p(x.data_ptr()) for x in scalars)

    def matrices(x):
        return ctypes.c_void_p(x.data_ptr()), size(x.stride(1)), *[ctypes.c_int64(x.stride(0))] * (count > 1)

    for operations in itertools.product(range(3), repeat=2):
        a, b, frame = (normal(count, *shape, dtype=dtype) for shape in ((m, k), (k, n), (n + 1, m + 5)))
        stored = [(x, x.mT, x.mH)[op].mT.resolve_conj().contiguous() for x, op in zip((a, b), operations, strict=True)]
        c, before = frame[:, :n, :m], frame.clone()
        exact = scalars[0].item() * (a.cdouble() @ b.cdouble()) + scalars[1].item() * c.mT
        with enabled("fp32f" if letter in "SC" else "fp64r"):
            handle, function = torch.cuda.current_blas_handle(), ctypes.CDLL(cublas.path())[f"cublas{letter}{form}"]
            arguments = (
                alpha,
                *matrices(stored[0]),
                *matrices(stored[1]),
                beta,
                *matrices(c),
                *[size(count)] * (count > 1),
            )
            assert function(ctypes.c_void_p(handle), *operations, *map(size, (m, n, k)), *arguments) == 0
        assert calls(f"{letter.lower()}gemm{'3m' * ('3m' in form)}") == 1
        assert_close(c.mT, exact)
        c.copy_(before[:, :n, :m])
        assert torch.equal(frame, before)


PRODUCTS = {
    "mm": lambda a, b, c: a @ b.mT,
    "conjugates": lambda a, b, c: a.mH @ b.conj(),
    "bmm": lambda a, b, c: a.view(4, -1, len(a)) @ b.expand(4, -1, -1),
    "addmm": lambda a, b, c: torch.addmm(c, a, b, alpha=-3, beta=0.5),
    "in place": lambda a, b, c: c.clone().addmm_(a, b, alpha=0.25),
    "linear": lambda a, b, c: torch.nn.functional.linear(a, b, c[0]),
}


@pytest.mark.hopper
@pytest.mark.parametrize(("letter", "n"), [("S", 2048), ("C", 2048), ("Z", 3072), ("D", 6144)])
@pytest.mark.parametrize("name", PRODUCTS)
def test_pytorchs_products_are_taken_once_and_disable_restores_the_bits(name, letter, n):
    inputs = normal(3, n, n, dtype=TYPES[letter])
    before, exact = (
        PRODUCTS[name](*inputs),
        PRODUCTS[name](*(inputs.cdouble() if letter == "C" else inputs.double() if letter == "S" else inputs)),
    )
    with enabled("auto"):
        ours = PRODUCTS[name](*inputs)
    (row,) = ape.report().rows
    assert (row.operation, row.calls, row.reason is None or name == "bmm") == (f"{letter.lower()}gemm", 1, True)
    assert (ours - exact).norm() <= (5e-7 if letter in "SC" else 1e-14) * exact.norm()
    assert torch.equal(PRODUCTS[name](*inputs), before)


@pytest.mark.hopper
@pytest.mark.parametrize("shape", [(4, 4, 4), (3, 70, 2), (5, 3, 19)], ids=str)
def test_a_large_batch_of_tiny_matrices_is_taken(shape):
    (m, n, k), count = shape, 70_001
    a, b, c = normal(count, k, m).mT, normal(count, k, n), normal(count, m, n)
    with enabled("auto"):
        ours = torch.baddbmm(c, a, b, beta=0.5, alpha=-1)
    assert [(row.operation, row.reason) for row in ape.report().rows] == [("sgemm", None)]
    assert_close(ours, 0.5 * c.double() - a.double() @ b.double())


@pytest.mark.hopper
@pytest.mark.parametrize("use_gelu", [False, True])
def test_a_bias_and_an_activation(use_gelu):
    a, b, bias = normal(2048, 1024) / 32, normal(1024, 1536), normal(1536)
    sums = torch.addmm(bias.double(), a.double(), b.double())
    with enabled("auto"):
        ours = torch._addmm_activation(bias, a, b, use_gelu=use_gelu)
    assert calls("sgemm") == 1
    agree([ours], [torch.nn.functional.gelu(sums, approximate="tanh") if use_gelu else sums.relu()])


@pytest.mark.hopper
def test_a_captured_graph_replays_on_new_values_and_no_call_waits():
    a, b = normal(2, 2048, 2048)
    with TORCH_CUDA.side_stream() as stream:
        expected = a @ b
        with enabled("auto"):
            result, replay = TORCH_CUDA.capture(lambda: (a[:1024] @ b, a @ b)[1])
            agree([a @ b], [expected.double()])
            with held(stream):
                a @ b
        a.normal_()
        replay()
        assert calls("sgemm") == 4
        agree([result], [a.double() @ b.double()])


@pytest.mark.hopper
def test_threads_on_their_own_streams_and_on_one():
    inputs = normal(8, 2, 1536, 1536)
    torch.cuda.synchronize()

    def product(at):
        with torch.cuda.stream(torch.cuda.Stream() if at % 2 else None):
            return [inputs[at, 0] @ inputs[at, 1] for _ in range(5)][-1]

    with enabled("auto"), ThreadPoolExecutor(4) as pool:
        results = list(pool.map(product, range(8)))
    torch.cuda.synchronize()
    assert calls("sgemm") == 40
    agree(results, [x[0] @ x[1] for x in inputs.double()])


@pytest.mark.hopper
@pytest.mark.parametrize("letter", "SD")
def test_the_report_says_what_was_redone(letter):
    a, b = normal(2, *[2048 if letter == "S" else 6144] * 2, dtype=TYPES[letter])
    for is_hard in False, True:
        if is_hard and letter == "S":
            a, b = map(TORCH_CUDA.put, data.needles(2048, 2048, 2048, rows=[1, 700], columns=[2, 900, 2000]))
        elif is_hard:
            a[: len(a) // 4, 0] = torch.inf
        with enabled("auto"):
            a @ b
        torch.cuda.synchronize()
        (row,), repaired = ape.report().rows, ape.explain(a, b).repaired
        assert (row.reason, row.redone_flops, repaired > 0) == (None, pytest.approx(2 * len(b) * repaired), is_hard)
        assert ("redone in FP64" in str(ape.report()), row.seconds_without > 0) == (is_hard, True)


@pytest.mark.parametrize("letter", TYPES)
@pytest.mark.parametrize(
    ("shape", "limit"),
    [((130, 70, 90), None), ((1, 9, 33), None), ((200, 1, 150), None), ((130, 70, 90), 6 << 20)],
    ids=str,
)
def test_a_batch_by_pointers(letter, shape, limit):
    """The matrices lie in reverse order, with padding, and every product has the same B."""
    (m, n, k), dtype, count = shape, TYPES[letter], 37
    ape.set_workspace_limit(limit and limit * dtype.itemsize // 4)
    for operations, beta in ((0, 0), 0), ((2, 1), 1.5), ((1, 2), 1):
        scalars = torch.tensor([0.5 - 2j if dtype.is_complex else -1, beta], dtype=dtype)
        a, b, frame = (normal(*x, dtype=dtype) for x in ((count, m, k), (1, k, n), (count, n + 1, m + 5)))
        stored = [(x, x.mT, x.mH)[op].mT.resolve_conj().contiguous() for x, op in zip((a, b), operations, strict=True)]
        c, before, arrays = frame[:, :n, :m], frame.clone(), []
        exact = scalars[0].item() * (a.cdouble() @ b.cdouble()) + beta * c.mT
        for x in stored[0], stored[1].expand(count, -1, -1), c:
            addresses = torch.tensor([y.data_ptr() for y in x][::-1], device="cuda")
            arrays.append((addresses, ctypes.c_void_p(addresses.data_ptr()), m + 5 if x is c else x.shape[-1]))
        alpha, beta = (ctypes.c_void_p(x.data_ptr()) for x in scalars)
        with enabled("fp32f" if letter in "SC" else "fp64r"):
            handle, function = (
                torch.cuda.current_blas_handle(),
                ctypes.CDLL(cublas.path())[f"cublas{letter}gemmBatched"],
            )
            arguments = alpha, *arrays[0][1:], *arrays[1][1:], beta, *arrays[2][1:], count
            assert function(ctypes.c_void_p(handle), *operations, m, n, k, *arguments) == 0
        assert calls(f"{letter.lower()}gemmBatched") == 1
        assert_close(c.mT, exact)
        c.copy_(before[:, :n, :m])
        assert torch.equal(frame, before)


@pytest.mark.hopper
def test_a_new_workspace_limit_gives_a_new_verdict():
    a = normal(6144, 6144, dtype=torch.float64)
    with enabled("auto"):
        for limit in None, 32 << 20, None:
            ape.set_workspace_limit(limit)
            a @ a
    assert (calls("dgemm"), calls("dgemm", verdict.NO_GAIN)) == (2, 1)


@pytest.mark.hopper
def test_cusolver_gains_and_what_has_no_route_has_a_row():
    a = normal(6144, 6144)
    probe = normal(6144, 4).double()
    with enabled("auto"):
        q, r = torch.linalg.qr(a)
        assert calls("sgemm")
        torch.linalg.eigh(a[:600, :600])
        torch.linalg.solve_triangular(r[:600, :600], a[:600, :600], upper=True)
    assert calls("eigh", verdict.NO_ROUTE) == 1
    assert calls("strsm", verdict.NO_GAIN)
    assert (q.double() @ (r.double() @ probe) - a.double() @ probe).norm() < 3e-6 * (a.double() @ probe).norm()


@pytest.mark.hopper
def test_factorisations_neither_wait_nor_warn():
    a = normal(13312, 13312).fill_diagonal_(1e4)
    with TORCH_CUDA.side_stream() as stream, enabled("auto"), warnings.catch_warnings(action="error"):
        torch.linalg.cholesky_ex(a)
        assert np.allclose((torch.linalg.inv(a) @ a[:, :2]).cpu(), np.eye(len(a), 2), atol=1e-5)
        part = a[:8192, :8192]
        torch.linalg.cholesky_ex(part)
        with held(stream):
            torch.linalg.cholesky_ex(part)
        assert (calls("sgemm") > 0, calls("cholesky")) == (True, 0)
        torch.linalg.cholesky(part)  # which waits in any case
    assert calls("cholesky") == 1


LSTM = """
    import ape
    {first}
    import torch

    torch.backends.cudnn.allow_tf32 = False
    model, x = torch.nn.LSTM(1024, 1024, device="cuda"), torch.randn(16, 256, 1024, device="cuda")
    expected = model(x)[0] if {is_used_first} else None
    ape.enable()
    ours, share = model(x)[0], ape.report().share
    ape.disable()
    expected = model(x)[0] if expected is None else expected
    print(share > 0.4, 0 < float((ours - expected).norm() / expected.norm()) < 1e-5)
"""


@pytest.mark.hopper
@pytest.mark.parametrize(("first", "is_used_first"), [("ape.enable()", False), ("", False), ("", True)])
def test_a_recurrent_layer_whenever_enable_comes(first, is_used_first):
    assert run_python(LSTM.format(first=first, is_used_first=is_used_first)) == "True True\n"


@pytest.mark.hopper
def test_ape_run_reaches_the_same_without_enable(tmp_path):
    program = tmp_path / "program.py"
    program.write_text(
        "import torch\ntorch.backends.cudnn.allow_tf32 = False\n"
        "torch.nn.LSTM(1024, 1024, device='cuda')(torch.randn(16, 256, 1024, device='cuda'))\n"
        "import ape\nprint(ape.report().share > 0.4)"
    )
    assert python("-m", "ape", "run", program) == "True\n"


@pytest.mark.hopper
def test_an_unchanged_c_program_and_cusolver_under_ape_run():
    if not shutil.which("nvcc"):
        pytest.skip("nvcc is not installed")
    output = python("-m", "benchmarks.unchanged", "--tiny", "c")
    assert output.count("with other bits") == 3
