"""The routines of level 3 from C, on paper."""

import ctypes

import numpy as np
import pytest

import ape
from ape.arrays import Geometry
from ape.dispatch import settings
from ape.native import library
from ape.routing import verdict
from tests.native.test_agreement import ALGOS, OUT, A, B, comparable
from tests.native.test_offers import EXECUTION_FAILED
from tests.support.front import LEFT
from tests.support.level3 import EMULATING, LETTERS, TRIANGULAR, Case, cases, every_routine, flags_of, small_blocks  # noqa: F401
from tests.support.paper import Array, array

ADDRESSES = {"a": A, "b": B, "c": OUT}


def places_of(case):
    return {name: (ADDRESSES[name], len(x) + 4) for name, x in case.arrays.items()}


def plain(words):
    return [getattr(x, "value", x) or 0 for x in words]


def through_the_header(host, case, algo, words=None):
    library.check(host.library.apeSetAlgo(host.handle, ALGOS[algo]))
    function = getattr(host.library, f"ape{LETTERS[case.a.dtype.char]}{case.name}")
    return host.gpu.during(lambda: library.check(function(host.handle, *(words or case.words(places_of(case))))))


def from_python(gpu, case, algo, monkeypatch):
    """Return what the same call queues, and its workspace."""
    workspace, size = array(1).address, case.a.itemsize
    monkeypatch.setattr(gpu.arrays, "scratch", lambda n_bytes, ordinal: lambda: (None, workspace))
    arrays = {
        name: Array(Geometry(case.arrays[name].shape, (size, size * leading), case.a.dtype, 0), address)
        for name, (address, leading) in places_of(case).items()
    }
    options = {f"overwrite_{case.result_name}": True, "algo": algo}
    return gpu.during(case.call, getattr(ape.blas, case.name), arrays, **options), workspace


def allocated(queued):
    return next((x.call[0] for x in queued if x.name == "allocate"), -1 << 50)


@every_routine()
@pytest.mark.usefixtures("small_blocks")
def test_the_header_queues_what_python_does(host, name, dtype, monkeypatch):
    for case in cases(name, dtype):
        queued = through_the_header(host, case, EMULATING[dtype])
        if name != "trsm" or dtype == "f":  # whose calls of cuBLAS hold addresses on the stack
            assert comparable(queued, allocated(queued)) == comparable(
                *from_python(host.gpu, case, EMULATING[dtype], monkeypatch)
            )
        assert queued


@every_routine()
def test_cublas_gets_a_native_call_as_it_was_given(host, name, dtype):
    for case in (x for x in cases(name, dtype) if x.alpha):
        words = case.words(places_of(case))
        (call,) = (x for x in through_the_header(host, case, "native", words) if x.name.startswith("cublas"))
        expected, pointers = plain(words), {6} if name in TRIANGULAR else {4, len(words) - 3}
        if dtype in "fd" and (
            at := {"trans_a": 2, "trans": 1}.get(next((x for x in case.flags if "trans" in x), None))
        ):
            expected[at] = min(expected[at], 1)
        assert call.name == f"cublas{LETTERS[dtype]}{name}_v2_64"
        assert np.array(call.call[:2], "Q").view(dtype)[0] == case.alpha
        assert [x for at, x in enumerate(call.call[5:][: len(words)]) if at not in pointers] == [
            x for at, x in enumerate(expected) if at not in pointers
        ]


def test_nvidias_variable_makes_a_native_call_pedantic(host, monkeypatch):
    monkeypatch.setenv("CUBLAS_EMULATE_SINGLE_PRECISION", "1")
    calls = (through_the_header(host, next(cases("syrk", dtype)), "native") for dtype in "fd")
    assert [x.call[2] for queued in calls for x in queued if x.name.startswith("cublas")] == [2, 16]


@pytest.mark.parametrize(
    ("name", "dtype", "at", "value", "message"),
    [
        ("symm", "f", 0, 2, "`side` must be"),
        ("symm", "f", 1, 2, "`uplo` must be"),
        ("symm", "d", 2, -1, "`m` is -1"),
        ("hemm", "F", 6, 69, "`lda` is 69, and must be at least 70"),
        ("hemm", "F", 8, 69, "`ldb` is 69"),
        ("hemm", "F", 11, 69, "`ldc` is 69"),
        ("syrk", "f", 1, 3, "`trans` must be APE_OP_N, APE_OP_T or"),
        ("syrk", "F", 1, 2, "`trans` must be APE_OP_N or APE_OP_T"),
        ("her2k", "D", 1, 1, "`trans` must be APE_OP_N or APE_OP_C"),
        ("syrk", "f", 2, -1, "`n` is -1"),
        ("syrk", "f", 3, -1, "`k` is -1"),
        ("syr2k", "f", 8, 1, "`ldb` is 1"),
        ("syr2k", "f", 9, 0, "`beta` is a null"),
        ("trmm", "f", 3, 2, "`diag` must be"),
        ("trmm", "f", 12, 75, "`C` is also `B`"),
        ("trsm", "f", 10, 69, "`ldb` is 69"),
        ("trsm", "f", 9, A, "`B` is also `A`"),
        ("trsm", "f", 9, 0, "`B` is a null"),
    ],
)
def test_a_wrong_argument_is_named_and_nothing_is_queued(host, name, dtype, at, value, message):
    case = next(cases(name, dtype))
    words = [*case.words(places_of(case))]
    words[at] = ctypes.c_int64(value)
    with pytest.raises(ValueError, match=message):
        through_the_header(host, case, "auto", words)
    assert host.gpu.queued == []


def offered(front, name, dtype, n, other, width="", **flags):
    def draw(dtype, *shape, seed=0):
        return np.broadcast_to(np.ones((), dtype), shape)

    flags = next(flags_of(name, dtype)) | flags
    small = Case.of(name, dtype, flags, 1, 1, n=2, other=3)
    case = small._replace(
        **{key: draw(dtype, *({2: n, 3: other}[x] for x in y.shape)) for key, y in small.arrays.items()}
    )
    words = case.words(places_of(case))
    return front.call(f"cublas{LETTERS[dtype]}{name}{'_v2' * (name[-1] != 'x')}{width}", *plain(words))


@every_routine("syrkx", "herkx")
@pytest.mark.parametrize("width", ["", "_64"])
def test_auto_takes_a_large_call_and_no_small_one(front, name, dtype, width):
    assert offered(front, name, dtype, 70, 45, width) == verdict.TOO_SMALL
    assert offered(front, name, dtype, 400, 700, width) == verdict.NO_GAIN
    assert offered(front, name, dtype, 8192, 8192, width) in ((None, verdict.NO_GAIN) if dtype == "d" else (None,))
    share = 2 if name[-2:] == "2k" or name in ("symm", "hemm") else 1
    assert front.counts[0][:1] == (name,)
    assert front.counts[0].flops == share * 8192**3 * (4 if dtype in "FD" else 1)
    limit = settings.routed_limit(80 << 30 if dtype in "dD" else 0)
    assert all(x.call[1] <= limit for x in front.queued if x.name == "allocate")


def test_a_flag_that_cublas_refuses_is_left_to_it(front):
    assert (offered(front, "symm", "f", 8192, 8192, lower=-1), front.status) == (verdict.ODD_ARGUMENTS, LEFT)


def test_after_a_failed_launch_cublas_does_not_solve_again(front):
    offered(front, "trsm", "f", 8192, 8192)
    front.stubs["FAILING_LAUNCH"] = 3
    offered(front, "trsm", "f", 8192, 8192)
    assert front.status == EXECUTION_FAILED


def test_a_threads_own_calls_are_taken_uncounted_while_routing_is_off(front):
    front.route(None)
    front.library.ape_route_this_thread(b"auto")
    try:
        assert (offered(front, "syrk", "f", 8192, 8192), front.status) == ("uncounted", 0)
    finally:
        front.library.ape_route_this_thread(None)
    assert (offered(front, "syrk", "f", 8192, 8192), front.status) == ("uncounted", LEFT)
