"""Which engine runs a product, on cards that exist only on paper."""

from dataclasses import replace

import pytest

from ape.algos import NATIVE
from ape.arrays import HOST
from ape.costs.cards import Card
from ape.cuda.lower.product import native
from ape.cuda.runtime import compiler, cublas, device
from ape.planner.choice import choices
from tests.support.errors import refused
from tests.support.problems import H100, problem


@pytest.fixture
def install(monkeypatch):
    def card(capability, without_cublas=None):
        monkeypatch.setattr(device, "card", lambda ordinal: Card("paper card", capability, 132))
        monkeypatch.setattr(compiler, "target", lambda card: card.architecture)
        monkeypatch.setattr(cublas, "refusal", lambda: without_cublas)

    return card


def choose(product):
    return next(choices(product))


def chosen(product):
    choice = choose(product)
    return choice.engine.name, choice.recipe.scheme.name


@pytest.mark.parametrize(
    ("capability", "n", "algo", "expected"),
    [
        ((9, 0), 8192, "auto", ("hopper", "fp32f")),
        ((9, 0), 32, "auto", ("cublas", "native")),
        ((9, 0), 32, "fp32t", ("hopper", "fp32t")),
        ((9, 0), 8192, "native", ("cublas", "native")),
        ((8, 0), 8192, "auto", ("cublas", "fp32f")),
        ((8, 6), 8192, "auto", ("cublas", "native")),
        ((12, 0), 8192, "fp32b", ("cublas", "fp32b")),
    ],
    ids=str,
)
def test_the_best_engine_present(install, capability, n, algo, expected):
    install(capability)
    assert chosen(problem(n, n, n, algo)) == expected


def test_a_large_alpha_rules_out_sgemm(install):
    install((9, 0))
    tiny, large = (replace(problem(n, n, n), amplifies=True) for n in (4, 2048))
    assert [step.kernel.name for step in native.program(tiny, NATIVE, H100, None).steps] == ["dots"]
    assert (chosen(tiny), chosen(large)) == (("hopper", "native"), ("hopper", "fp32f"))


def test_host_arrays_go_to_the_gpu_when_the_copies_pay(install):
    install((9, 0))
    assert chosen(problem(8192, 8192, 8192, device=HOST)) == ("hopper", "fp32f")
    assert chosen(problem(8192, 8192, 8, device=HOST)) == ("numpy", "native")


def test_a_named_engine_never_falls_back(install):
    install((8, 0))
    with refused(RuntimeError, r"`engine` 'hopper'.*9\.0.*paper card has 8\.0"):
        choose(problem(64, 64, 64, engine="hopper"))


def test_a_card_older_than_ampere(install):
    install((7, 5))
    assert chosen(problem(8192, 8192, 8192, device=HOST)) == ("numpy", "native")
    with refused(RuntimeError, r"8\.0 or later.*7\.5"):
        choose(problem(64, 64, 64, "fp32f"))


def test_without_cublas_hopper_still_runs(install):
    install((9, 0), without_cublas="cuBLAS is missing")
    assert chosen(problem(32, 32, 32)) == ("hopper", "fp32f")
    with refused(RuntimeError, "cuBLAS is missing"):
        choose(problem(32, 32, 32, "native"))


@pytest.mark.parametrize("shape", [(1, 1, 1), (8, 8, 8), (64, 64, 64), (1, 256, 256)], ids=str)
def test_where_the_host_is_the_slower_side_one_launch_beats_a_call_of_cublas(install, shape):
    install((9, 0))
    assert chosen(problem(*shape))[1] == "native"
    assert chosen(replace(problem(*shape), counts_host=True))[0] == "hopper"


@pytest.mark.parametrize("shape", [(8192, 8192, 8192), (1, 16384, 16384), (16384, 16384, 2)], ids=str)
def test_where_the_device_is_the_hosts_time_changes_nothing(install, shape):
    install((9, 0))
    assert chosen(problem(*shape)) == chosen(replace(problem(*shape), counts_host=True))
