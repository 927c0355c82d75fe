"""Plans follow the card's own rates, and a card that NVRTC does not know still runs."""

from dataclasses import replace

import numpy as np
import pytest

from ape.algos import Algo
from ape.arrays import Geometry
from ape.costs.cards import Card
from ape.cuda.runtime import compiler, device
from ape.dispatch.cache import CACHE
from ape.errors import UnavailableError
from ape.planner.plan import plan
from ape.problem import Product
from tests.support import data
from tests.support.contract import assert_contract
from tests.support.problems import kernel_names, problem, schedule
from tests.support.process import run_python
from tests.support.targets import HOPPER as PACKED
from tests.support.targets import on

H200 = Card("NVIDIA H200", (9, 0), 132)
H20 = Card("NVIDIA H20", (9, 0), 78, bandwidth=4e12)
H800 = Card("NVIDIA H800", (9, 0), 132, bandwidth=3.35e12)
RTX_4090 = Card("NVIDIA GeForce RTX 4090", (8, 9), 128, 2.52e9, 1e12)
SLICE = Card("NVIDIA H200 MIG 1g.18gb", (9, 0), 16, bandwidth=6e11)


def emulates(m, n, k):
    return plan(problem(m, n, k), 4 << 30).algo != "native"


@pytest.mark.parametrize(
    ("card", "expected"),
    [
        (H200, True),
        (replace(H200, name="NVIDIA GH200 480GB"), True),
        (H800, True),
        (SLICE, True),
        (H20, False),
        (replace(H20, name="NVIDIA H20-3e"), False),
        (Card("NVIDIA A100 MIG 1g.5gb", (8, 0), 14, 1.41e9, 1.9e11), True),
        (Card("NVIDIA L4", (8, 9), 58, 2.04e9, 3e11), False),
        (Card("A card of the future", (14, 0), 200), False),
    ],
    ids=lambda x: getattr(x, "name", x),
)
@pytest.mark.parametrize("n", [4096, 8192])
def test_auto_emulates_where_the_tensor_cores_are_fast_enough(install, card, expected, n):
    install(card)
    assert emulates(n, n, n) == expected


def test_a_card_with_little_fp64_does_not_sum_in_that_for_an_alpha_above_1(install):
    install(RTX_4090)
    assert plan(replace(problem(128, 4096, 4096), amplifies=True), 4 << 30).algo != "native"


def test_with_little_fp64_the_fallback_takes_over_from_the_repair_sooner():
    assert [kernel_names(schedule(1024, 1024, 256, card=card)).count("packed") for card in (H200, H800)] == [1, 2]
    assert "finish" in kernel_names(schedule(512, 512, 65536, card=H800))  # a sliced product packs once


@on(PACKED)
@pytest.mark.usefixtures("second_pass")
def test_that_early_fallback_is_right(target, monkeypatch):
    card = replace(device.described(0), name=H800.name)
    monkeypatch.setattr(device, "described", lambda ordinal: card)
    try:
        for kind in ("lognormal8", "hidden_failures", "normal"):
            a, b = data.operands(kind, 517, 1031, 263)
            assert_contract(target.gemm(a, b), a, b)
            assert ("fp32b" in str(target.explain(a, b))) == (kind != "normal")
    finally:
        CACHE.forget()


@pytest.mark.parametrize(
    ("capability", "expected"), [((9, 0), "sm_90a"), ((8, 6), "sm_86"), ((8, 8), "compute_80"), ((14, 0), "compute_90")]
)
def test_an_unknown_card_gets_ptx(monkeypatch, capability, expected):
    monkeypatch.setattr(compiler, "known_capabilities", lambda: {(8, 0), (8, 6), (9, 0)})
    assert compiler.target(Card("paper card", capability, 132)) == expected


def test_a_compiler_too_old_for_the_card_is_named(monkeypatch):
    monkeypatch.setattr(compiler, "known_capabilities", lambda: {(8, 0)})
    monkeypatch.setattr(compiler, "version", lambda: (11, 2))
    with pytest.raises(UnavailableError, match=r"NVRTC 11\.2 cannot compile for the NVIDIA H200"):
        compiler.target(H200)


@on(PACKED)
def test_the_driver_compiles_that_ptx(target):
    code = """
        from dataclasses import replace

        from ape.cuda.runtime import device
        from tests.support import contract, data, targets

        unknown = replace(device.card(0), capability=(9, 9))
        device.card = lambda ordinal: unknown
        a, b = data.operands("hidden_failures", 300, 260, 200)
        for algo in ("auto", "fp32f"):
            contract.assert_contract(targets.DEFAULT.gemm(a, b, algo=algo), a, b)
            print(targets.DEFAULT.explain(a, b, algo=algo).algo)
    """
    assert run_python(code).split() == ["native", "fp32f"]


@pytest.mark.parametrize("engine", [None, "hopper"])
@pytest.mark.parametrize(
    ("dtype", "size", "limit", "is_emulated"),
    [
        ("float64", (1024, 1024, 1024), 4096, False),
        ("float64", (4096, 4096, 4096), 4096, True),
        ("float64", (16384, 16384, 16384), 4096, True),
        ("float64", (8192, 8192, 8192), 960, True),
        ("float64", (4096, 4096, 4096), 64, False),
        ("float64", (4096, 4096, 262144), 4096, False),
        ("float64", (4096, 4096, 2**20), 4096, False),
        ("complex128", (2048, 2048, 2048), 960, True),
    ],
)
def test_auto_emulates_fp64_only_where_it_pays_in_panels(install, engine, dtype, size, limit, is_emulated):
    install(H200)
    m, n, k = size
    a, b, out = (Geometry.dense(shape, np.dtype(dtype), 0) for shape in ((m, k), (k, n), (m, n)))
    assert plan(Product(a, b, None, out, Algo.AUTO, engine), limit << 20).algo == ("fp64r" if is_emulated else "native")


def test_a_card_with_little_fp64_emulates_far_smaller_products(install):
    install(RTX_4090)
    x = Geometry.dense((1024, 1024), np.dtype("float64"), 0)
    best = plan(Product(x, x, None, x, Algo.AUTO), 4 << 30)
    assert (best.engine, best.algo) == ("cublas", "fp64r")
