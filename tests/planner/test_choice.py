"""Which engine runs a product, on cards that exist only on paper."""

from dataclasses import replace

import pytest

from ape.arrays import HOST
from ape.costs.cards import Card
from ape.cuda.runtime import cublas, device
from ape.epilogue import Epilogue
from ape.planner.plan import plan
from ape.problem import Attention
from tests.support.errors import refused
from tests.support.problems import H100, dense, problem

LIMIT = 4 << 30


def card(capability):
    return Card("paper card", capability, 132)


def chosen(product):
    planned = plan(product, LIMIT)
    return planned.engine, planned.algo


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
    install(card(capability))
    assert chosen(problem(n, n, n, algo)) == expected


def test_a_large_alpha_rules_out_sgemm(install):
    install()
    tiny, large = (replace(problem(n, n, n), amplifies=True) for n in (4, 2048))
    assert [step.kernel.name for step in plan(tiny, LIMIT).program.steps] == ["dots"]
    assert (chosen(tiny), chosen(large)) == (("hopper", "native"), ("hopper", "fp32f"))


def test_host_arrays_go_to_the_gpu_when_the_copies_pay(install):
    install()
    assert chosen(problem(8192, 8192, 8192, device=HOST)) == ("hopper", "fp32f")
    assert chosen(problem(8192, 8192, 8, device=HOST)) == ("numpy", "native")


def test_a_named_engine_never_falls_back(install):
    install(card((8, 0)))
    with refused(RuntimeError, r"`engine` 'hopper'.*9\.0.*paper card has 8\.0"):
        chosen(problem(64, 64, 64, engine="hopper"))


def test_a_card_older_than_ampere(install):
    install(card((7, 5)))
    assert chosen(problem(8192, 8192, 8192, device=HOST)) == ("numpy", "native")
    with refused(RuntimeError, r"8\.0 or later.*7\.5"):
        chosen(problem(64, 64, 64, "fp32f"))


def test_without_cublas_hopper_still_runs(install, monkeypatch):
    install()
    monkeypatch.setattr(cublas, "refusal", lambda: "cuBLAS is missing")
    assert chosen(problem(32, 32, 32)) == ("hopper", "fp32f")
    with refused(RuntimeError, "cuBLAS is missing"):
        chosen(problem(32, 32, 32, "native"))


@pytest.mark.parametrize("shape", [(1, 1, 1), (8, 8, 8), (64, 64, 64), (1, 256, 256)], ids=str)
def test_where_the_host_is_the_slower_side_one_launch_beats_a_call_of_cublas(install, shape):
    install()
    assert chosen(problem(*shape))[1] == "native"
    assert chosen(replace(problem(*shape), counts_host=True))[0] == "hopper"


@pytest.mark.parametrize("shape", [(8192, 8192, 8192), (1, 16384, 16384), (16384, 16384, 2)], ids=str)
def test_where_the_device_is_the_hosts_time_changes_nothing(install, shape):
    install()
    assert chosen(problem(*shape)) == chosen(replace(problem(*shape), counts_host=True))


def test_a_broadcast_bias_goes_to_a_gpu_as_one_row(install):
    install()
    plain = problem(4096, 512, 4096, "fp32f", device=HOST)
    biased = replace(plain, epilogue=Epilogue(bias=plain.out._replace(strides=(0, 4))))
    assert plan(biased, LIMIT).workspace - plan(plain, LIMIT).workspace == 4 * 512


def test_planning_needs_only_a_description_of_the_card(monkeypatch):
    for name in ("driver", "card", "gpu", "described"):
        monkeypatch.setattr(device, name, lambda *_: pytest.fail("the driver was asked"))
    heads = dense(8, 2048, 64)
    for operation in problem(8192, 8192, 8192), problem(16, 4096, 4096), Attention(heads, heads, heads, None, heads):
        assert plan(operation, LIMIT, H100).engine == "hopper"


def test_a_streamed_product_follows_the_cards_own_count_of_clusters():
    def cluster_size(card):
        return max(x.cluster_size for x in plan(problem(16, 2048, 8192, "fp32t"), LIMIT, card).program.launches())

    assert cluster_size(H100) > 2 == cluster_size(replace(H100, counted_clusters=(132, 66, 0, 0, 0, 0, 0, 0)))
