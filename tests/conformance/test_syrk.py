from dataclasses import replace

import numpy as np
import pytest

import ape
from ape.cuda.engines.hopper import packed_tiles
from ape.problem import Override
from tests.support import data, problems
from tests.support.contract import assert_contract, assert_same_bits
from tests.support.errors import refused
from tests.support.kits import CUPY, using
from tests.support.layouts import LAYOUTS, Framed
from tests.support.paths import unpooled
from tests.support.targets import ALGOS, CUBLAS, DEFAULT, HOPPER, on, on_every_kernel, on_gpu_kernels, under


def matrix(kind, n, k):
    return data.operands(kind, n, 1, k)[0]


def check(result, a, c=None, **options):
    assert_contract(result, a, a.T, c, **options)
    if c is None:
        assert_same_bits(result, result.T)


@on_every_kernel
@under(*ALGOS)
@pytest.mark.parametrize("n", [1, 77, 531])
def test_every_algo(target, algo, n):
    a = matrix("normal", n, 203)
    check(target.run(ape.syrk, a, algo=algo), a, algo=algo)
    check(target.run(ape.syrk, a.T.copy(), trans=True, alpha=-3, algo=algo), a, alpha=-3, algo=algo)


@on_every_kernel
@pytest.mark.parametrize(("algo", "most"), [("fp16x2", 1e-5), ("tf32", 5e-4)])
def test_the_rough_schemes_are_symmetric_too(target, algo, most):
    a = matrix("normal", 300, 100)
    result = target.run(ape.syrk, a, algo=algo)
    assert_same_bits(result, result.T)
    assert np.linalg.norm(result - a @ a.T) < most * np.linalg.norm(result)


@on_every_kernel
@pytest.mark.parametrize("kind", data.KINDS)
def test_any_values(target, kind):
    a = matrix(kind, 300, 50)
    check(target.run(ape.syrk, a), a)


@on_every_kernel
@pytest.mark.parametrize("layout", LAYOUTS)
def test_c_is_added_entry_by_entry_even_in_place(target, layout):
    a, c = matrix("normal", 301, 40), data.normal(301, 301)
    x, added, out = (Framed(target, y, LAYOUTS[layout]) for y in (a, c, c))
    for place in (out, added):
        target.call(ape.syrk, x.view, added.view, alpha=0.3, beta=-2, out=place.view)
        check(place.read(), a, c, alpha=0.3, beta=-2)


@on_every_kernel
def test_the_corners_of_blas(target):
    a, c = matrix("normal", 70, 70), data.normal(70, 70)
    symmetric = target.run(ape.syrk, a, c + c.T)
    assert_same_bits(symmetric, symmetric.T)
    check(target.run(ape.syrk, a, c * np.nan, beta=0), a)
    assert_same_bits(target.run(ape.syrk, a * np.nan, c, alpha=0, beta=2), 2 * c)
    assert_same_bits(target.run(ape.syrk, a[:, :0], c), c)
    assert target.run(ape.syrk, a[:0]).shape == (0, 0)
    both = target.put(a)
    check(target.get(target.call(ape.syrk, both, out=both)), a)


@on(HOPPER, CUBLAS, DEFAULT)
@pytest.mark.parametrize("kind", ["normal", "lognormal8", "triangular", "sparse_and_wide"])
@pytest.mark.usefixtures("second_pass")
def test_many_bands_and_the_second_pass(target, kind):
    a = matrix(kind, 2600, 96)
    check(target.run(ape.syrk, a), a)


@pytest.mark.ragged
@on(
    *(
        replace(
            HOPPER,
            name=f"{x.rows}x{x.columns}-{slices}",
            override=Override("packed", tile=(x.rows, x.columns), slices=slices),
        )
        for x in packed_tiles.TILES
        for slices in (1, 3)
    )
)
def test_every_tile(target):
    a = matrix("special", 531, 203)
    with unpooled(target, 16):
        check(target.run(ape.syrk, a), a)


@on_every_kernel
def test_panels_and_host_arrays(target):
    a, c = matrix("normal", 700, 200), data.normal(700, 700)
    for limit in (None, 700_000):
        ape.set_workspace_limit(limit)
        check(target.run(ape.syrk, a), a)
        check(target.call(ape.syrk, a, c), a, c)


@on_every_kernel
def test_a_host_view_whose_strides_tie(target):
    """Its spike sends many entries to the repair, which reads the same copy as a and as b."""
    signal = data.normal(700)
    signal[350] = 1e9
    a = np.lib.stride_tricks.sliding_window_view(signal, 400)
    check(target.call(ape.syrk, a, algo="fp32f"), a)


@on_gpu_kernels
@using(CUPY)
def test_replays_on_new_values(target, kit):
    with kit.side_stream():
        a = kit.put(matrix("normal", 300, 50))
        target.call(ape.syrk, a)
        result, replay = kit.capture(lambda: target.call(ape.syrk, a))
        a[...] = kit.put(matrix("lognormal4", 300, 50))
        replay()
        check(kit.get(result), matrix("lognormal4", 300, 50))


def test_hopper_packs_once_and_multiplies_half():
    whole = problems.problem(8192, 8192, 8192)
    half = replace(whole, b=whole.a.transposed(), symmetric=True)
    plans = [problems.packed_program(x) for x in (half, whole)]
    assert [plan.steps[0].grid[1] for plan in plans] == [1, 2]
    assert plans[0].workspace < 0.51 * plans[1].workspace
    assert plans[0].steps[1].args.triangular
    assert packed_tiles.TILES[0].count(8192, 8192, triangular=True) == 32 * 33 // 2


@pytest.mark.parametrize(
    ("error", "pattern", "options"),
    [
        (TypeError, "syrk takes float32, but `a` is int64", {"a": np.ones((3, 2), np.int64)}),
        (ValueError, "syrk takes matrices", {"a": data.normal(3)}),
        (ValueError, "`c` has shape", {"c": data.normal(2, 2)}),
        (TypeError, "`trans` must be True or False", {"trans": "T"}),
    ],
)
def test_what_is_refused(error, pattern, options):
    with refused(error, pattern):
        ape.syrk(**{"a": data.normal(3, 2), **options})
