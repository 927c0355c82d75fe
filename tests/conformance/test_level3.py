"""The routines of level 3, through `ape.blas`, through ape.h and in front of cuBLAS."""

import ctypes
import itertools
from functools import partial

import numpy as np
import pytest

import ape
from ape.cuda.runtime import cublas
from ape.dispatch import fast_path, level3
from ape.dispatch.checks.level3 import Form
from ape.native import library
from tests.support import data
from tests.support.kits import CUPY, held
from tests.support.layouts import LAYOUTS, Framed
from tests.support.level3 import EMULATING, LETTERS, Case, cases, every_routine, flags_of, normal, small_blocks  # noqa: F401
from tests.support.paths import unpooled
from tests.support.targets import CUBLAS, DEFAULT, HOPPER, NUMPY, PLANNED, on, on_every_engine
from tests.support.through_c import new_handle

in_small_blocks = pytest.mark.usefixtures("small_blocks")
COLUMNS = LAYOUTS["padded_columns"]


def in_place(target, case, run, layouts):
    """Run on framed copies, and return the result. Nothing around any matrix may change, nor any input."""
    frames = {name: Framed(target, x, next(layouts)) for name, x in case.arrays.items()}
    run({name: x.view for name, x in frames.items()})
    found = {name: x.read() for name, x in frames.items()}
    result = found.pop(case.result_name)
    for name, x in found.items():
        np.testing.assert_array_equal(x, case.arrays[name])
    return result


def by_python(target, case, algo, layouts=None):
    def run(arrays):
        function = partial(target.call, getattr(ape.blas, case.name))
        assert (
            case.call(function, arrays, algo=algo, **{f"overwrite_{case.result_name}": True})
            is arrays[case.result_name]
        )

    return in_place(target, case, run, layouts or itertools.repeat(LAYOUTS["padded"]))


def by_c(target, case, function, handle, integer=ctypes.c_int64):
    def run(arrays):
        places = {name: (x.data.ptr, x.strides[1] // x.itemsize) for name, x in arrays.items()}
        assert function(handle, *case.words(places, integer)) == 0, library.loaded().apeGetLastError()

    return in_place(target, case, run, itertools.repeat(COLUMNS))


@on_every_engine
@every_routine()
@in_small_blocks
@pytest.mark.parametrize("is_native", [False, True])
def test_every_flag_scalar_and_layout(target, name, dtype, is_native):
    layouts = itertools.cycle([*LAYOUTS.values()][1:])
    for case in cases(name, dtype):
        case.check(by_python(target, case, "native" if is_native else EMULATING[dtype], layouts), is_native)


@on(NUMPY, DEFAULT)
@every_routine()
@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
def test_auto_returns_a_new_array_for_operands_of_any_order(target, name, dtype, orders):
    for case in cases(name, dtype, n=9, other=6):
        arrays = {key: target.put(x.copy(orders[key == "a"])) for key, x in case.arrays.items()}
        case.check(target.get(case.call(getattr(ape.blas, name), arrays)), is_native=True)
        for key, x in arrays.items():
            np.testing.assert_array_equal(target.get(x), case.arrays[key])


@on(CUBLAS, HOPPER, PLANNED)
@every_routine()
@pytest.mark.ragged
@pytest.mark.parametrize(("n", "other"), [(1, 1), (33, 1), (601, 131)])
def test_whole_blocks_of_any_size(target, name, dtype, n, other):
    layouts = itertools.cycle([LAYOUTS["row_major"], LAYOUTS["column_major"], COLUMNS, LAYOUTS["row_major"], COLUMNS])
    with unpooled(target):
        for case in itertools.islice(cases(name, dtype, n=n, other=other), 1, None, 5 if "tr" in name else 3):
            case.check(by_python(target, case, EMULATING[dtype], layouts))


@on(DEFAULT)
@every_routine()
@in_small_blocks
@pytest.mark.parametrize("is_emulated", [False, True])
def test_through_the_header(target, name, dtype, is_emulated):
    with new_handle(EMULATING[dtype] if is_emulated else "auto") as handle:
        for case in cases(name, dtype):
            function = getattr(library.loaded(), f"ape{LETTERS[dtype]}{name}")
            case.check(by_c(target, case, function, handle), not is_emulated)


@on(DEFAULT)
@every_routine("syrkx", "herkx")
@in_small_blocks
@pytest.mark.parametrize("algo", ["emulated", "native"])
def test_in_front_of_cublas(target, name, dtype, algo):
    handle, integers = (
        ctypes.c_void_p(target.xp.cuda.device.get_cublas_handle()),
        {"": ctypes.c_int, "_64": ctypes.c_int64},
    )
    all_cases = [x for x in cases(name, dtype) if x.alpha]
    ape.enable(EMULATING[dtype] if algo == "emulated" else algo)
    try:
        for case, width in zip(all_cases, itertools.cycle(integers)):
            function = ctypes.CDLL(cublas.path())[f"cublas{LETTERS[dtype]}{name}{'_v2' * (name[-1] != 'x')}{width}"]
            case.check(by_c(target, case, function, handle, integers[width]), algo == "native")
    finally:
        ape.disable()
    assert [row[:3] for row in ape.report().rows] == [(f"{LETTERS[dtype].lower()}{name}", None, len(all_cases))]


@on_every_engine
@in_small_blocks
@pytest.mark.parametrize("name", ["syrkx", "herkx"])
def test_an_x_form_is_a_triangle_of_the_product_in_that_order(target, name):
    """Programs use these forms for products that are not symmetric too."""

    def update(a, b, form, engine):
        return fast_path.run(level3.planned, (a, b, None, None), (form, 1j, 0, "fp32f", engine))

    a, b = (normal("F", 70, 45, seed=seed) for seed in (1, 2))
    whole = 1j * a.astype("D") @ (b.conj() if name == "herkx" else b).T
    if name == "herkx":
        np.fill_diagonal(whole, whole.diagonal().real)
    for is_lower, triangle in (True, np.tril), (False, np.triu):
        np.testing.assert_allclose(target.run(update, a, b, Form(name, False, is_lower)), triangle(whole), atol=2e-5)


@on(NUMPY, CUBLAS, HOPPER, PLANNED)
@in_small_blocks
@pytest.mark.parametrize("name", ["symm", "syrk", "syr2k", "trmm"])
@pytest.mark.parametrize("kind", ["lognormal8", "opposite_scales", "sparse_and_wide"])
def test_the_contract_on_hard_data(target, name, kind):
    def draw(dtype, rows, columns, seed=0):
        return data.operands(kind, rows, rows, columns)[0] if seed < 2 else data.operands(kind, 1, rows, columns)[1].T

    for flags in itertools.islice(flags_of(name, "f"), 0, None, 3):
        case = Case.of(name, "f", flags, -2, 0.5, draw=draw)
        case.check(by_python(target, case, "auto"))


@on_every_engine
@in_small_blocks
@pytest.mark.parametrize("dtype", "fdFD")
@pytest.mark.parametrize("value", [np.inf, np.nan])
@pytest.mark.parametrize("name", ["trmm", "trsm"])
def test_the_other_triangle_is_not_multiplied_as_zeros(target, dtype, value, name):
    """A value of `b` that is not finite reaches only the rows from its own on."""
    for lower, diag in itertools.product((0, 1), repeat=2):
        case = Case.of(name, dtype, {"side": 0, "lower": lower, "trans_a": 0, "diag": diag}, 1, 0)
        expected = by_python(target, case, EMULATING[dtype])
        case.b[40, 3] = value
        result, is_reached = by_python(target, case, EMULATING[dtype]), np.zeros(case.b.shape, bool)
        is_reached[slice(40, None) if lower else slice(41), 3] = True
        if name == "trmm" or (dtype == "f" and target.on_gpu):  # the other diagonal blocks are the vendor's
            assert not np.isfinite(result[is_reached]).any()
        else:
            is_reached[32:, 3] = is_reached[: 64 * (1 - lower), 3] = True
        np.testing.assert_allclose(result[~is_reached], expected[~is_reached], atol=500 * np.finfo(dtype).eps)
        if name == "trmm" and dtype in "fd" and value == np.inf:
            signs = np.where(np.isnan(case.a[:, 40]), 1, np.sign(case.a[:, 40]))
            np.testing.assert_array_equal(result[is_reached], np.inf * signs[is_reached[:, 3]])


@on(NUMPY, DEFAULT)
@pytest.mark.parametrize("dtype", "fdFD")
@pytest.mark.parametrize(("name", "overwrites"), [("trmm", 0), ("trmm", 1), ("trsm", 0)])
def test_nor_is_it_in_a_call_that_goes_to_the_vendor(target, name, overwrites, dtype):
    def run(case):
        arrays = {key: target.put(x.copy()) for key, x in case.arrays.items()}
        return target.get(case.call(getattr(ape.blas, name), arrays, overwrite_b=overwrites))

    for flags in flags_of(name, dtype):
        case = Case.of(name, dtype, flags, 1, 0, n=9, other=9)
        expected = run(case)
        case.b[4, 4] = np.inf
        is_reached = np.zeros(case.b.shape, bool)
        goes_on = (flags["lower"] != bool(flags["trans_a"])) != flags["side"]
        (is_reached.T if flags["side"] else is_reached)[slice(4, None) if goes_on else slice(5), 4] = True
        result = run(case)
        assert not np.isfinite(result[is_reached]).any()
        if name == "trsm" and target.on_gpu:  # cuBLAS may spoil more of that one right-hand side
            (is_reached.T if flags["side"] else is_reached)[:, 4] = True
        np.testing.assert_allclose(result[~is_reached], expected[~is_reached], atol=50 * np.finfo(dtype).eps)


@on(NUMPY, DEFAULT)
@every_routine()
@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
@pytest.mark.parametrize("other", [1, 2])
def test_the_vendor_takes_a_thin_matrix_in_either_order(target, name, dtype, orders, other):
    for case in cases(name, dtype, n=40, other=other):
        arrays = {key: target.put(x.copy(orders[key == "a"])) for key, x in case.arrays.items()}
        case.check(target.get(case.call(getattr(ape.blas, name), arrays, algo="native")), is_native=True)


@on(DEFAULT)
def test_substitution_is_exact_where_a_pivots_reciprocal_would_not_fit_float32(target):
    pivots = np.float32([3 * 2.0**-140, 3 * 2.0**126, 41, 0])
    x = np.float32([[2**20, -5], [1 + 2**-21, 2**-100], [1, 3], [np.inf, -np.inf]])
    b = np.vstack([pivots[:3, None] * x[:3], np.sign(x[3])])
    np.testing.assert_array_equal(target.run(partial(ape.blas.trsm, 1), np.diag(pivots), b, lower=1, algo="fp32f"), x)


@on_every_engine
@every_routine()
def test_with_an_alpha_of_zero_no_operand_is_read(target, name, dtype):
    case = Case.of(name, dtype, next(flags_of(name, dtype)), 0, 2, n=9, other=6)
    spoilt = case._replace(**{key: x * np.nan for key, x in case.arrays.items() if key != "c"})
    case.check(by_python(target, spoilt, "auto"))


@on_every_engine
@every_routine()
def test_a_low_workspace_limit(target, name, dtype):
    ape.set_workspace_limit(limit := (3 << 20 if dtype in "fF" else 12 << 20) * np.dtype(dtype).itemsize // 4)
    case = Case.of(
        name,
        dtype,
        next(flags_of(name, dtype)),
        -1,
        1,
        n=int((limit / np.dtype(dtype).itemsize) ** 0.5 * 0.6),
        other=20,
    )
    case.check(by_python(target, case, EMULATING[dtype]))


@on(NUMPY, DEFAULT)
def test_a_call_that_is_left_needs_no_workspace(target):
    case = Case.of("trsm", "f", next(flags_of("trsm", "f")), 1, 0, other=1)
    ape.set_workspace_limit(4096)
    case.check(by_python(target, case, "auto"), is_native=True)


@on_every_engine
@in_small_blocks
def test_a_result_that_overlaps_an_operand(target):
    x = normal("f", 70, 70)
    both = target.put(x)
    assert target.call(ape.blas.syrk, 1, both, 1, both, overwrite_c=True) is both
    np.testing.assert_allclose(target.get(both), np.triu(x.astype("d") @ x.T) + x, atol=1e-4)
    both = target.put(x)
    target.call(ape.blas.trmm, 1, both, both, overwrite_b=True)
    np.testing.assert_allclose(target.get(both), np.triu(x).astype("d") @ x, atol=1e-4)


@on(DEFAULT)
@pytest.mark.parametrize(("name", "dtype"), [("symm", "f"), ("herk", "D"), ("trmm", "F"), ("trsm", "f"), ("trsm", "d")])
@pytest.mark.parametrize("is_emulated", [False, True])
def test_a_call_waits_for_nothing_and_can_be_captured(target, name, dtype, is_emulated):
    case = Case.of(name, dtype, next(flags_of(name, dtype)), -1, 1, n=600, other=200)
    with CUPY.side_stream() as stream:
        arrays = {key: target.put(np.ones_like(x)) for key, x in case.arrays.items()}
        step = partial(case.call, getattr(ape.blas, name), arrays, algo=EMULATING[dtype] if is_emulated else "auto")
        step()
        with held(stream):
            step()
        result, replay = CUPY.capture(step)
        for key, x in arrays.items():
            x[...] = target.put(case.arrays[key])
        replay()
        case.check(target.get(result), not is_emulated)
