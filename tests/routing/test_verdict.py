"""The verdicts of `auto`, on a card that exists only on paper."""

import pytest

import ape
from ape.algos import Algo
from ape.costs import host as costs
from ape.costs.cards import Card
from ape.cuda.runtime import device
from ape.dispatch import gain, plans
from ape.dispatch.checks.convolution import ConvPass, pass_for
from ape.dispatch.gain import Gain
from ape.dispatch.settings import routed_limit
from ape.errors import ApeMemoryError, DeviceError
from ape.planner.plan import plan
from ape.routing import router, verdict
from tests.support.paper import array
from tests.support.problems import H100, dense

pytestmark = pytest.mark.usefixtures("paper")


def saved(m, n, k, copied=(), limit=960 << 20):
    return gain.of_product(dense(m, k), dense(k, n), Algo.AUTO, list(copied), limit).saves


@pytest.mark.parametrize(
    ("shape", "pays"),
    [
        ((4096, 4096, 4096), True),
        ((1024, 1024, 1024), True),
        ((64, 4096, 4096), True),
        ((1, 30000, 4096), False),
        ((200, 200, 200), False),
    ],
)
def test_products(shape, pays):
    assert (saved(*shape) > 0) == pays


def test_a_card_with_slow_tensor_cores_gains_nothing(install):
    install(Card("NVIDIA H20", (9, 0), 78))
    assert saved(4096, 4096, 4096) <= 0


def test_a_copy_of_a_lazy_operand_counts():
    assert saved(32, 8192, 8192) > 0 > saved(32, 8192, 8192, copied=[16 * 8192**2])


def test_the_verdict_is_on_the_plan_that_would_run():
    assert saved(4096, 4096, 4096) > saved(4096, 4096, 4096, limit=64 << 20) > saved(4096, 4096, 4096, limit=4 << 20)


def test_a_taken_call_is_planned_once(paper, monkeypatch):
    a = array(2048, 2048)
    assert saved(2048, 2048, 2048, limit=4 << 30) > 0
    monkeypatch.setattr(plans, "plan", lambda *_: pytest.fail("it was planned again"))
    assert "packed" in [x.name for x in paper.during(ape.matmul, a, a)]


class Doubles(router.Candidate):
    operation, flops, dtype, is_on_a_gpu, may_round = "mm", 2 * 8192**3, "float64", True, False

    def gain(self, algo):
        x = array(8192, 8192, dtype="d").geometry
        return gain.of_product(x, x, algo, [], routed_limit())

    def runner(self, algo):
        return lambda: "taken"


def test_a_verdict_does_not_outlive_its_workspace_limit():
    results = []
    for limit in (None, 32 << 20, None):
        ape.set_workspace_limit(limit)
        results.append(router.attempt(Algo.AUTO, False, "doubles", (), Doubles))
    assert results == ["taken", None, "taken"]


@pytest.mark.parametrize(
    ("error", "reason"),
    [(ApeMemoryError("full"), verdict.NO_MEMORY), (DeviceError("lost"), "ape cannot run here: lost")],
)
def test_a_card_that_cannot_be_described_is_a_reason(monkeypatch, error, reason):
    def described(ordinal):
        raise error

    monkeypatch.setattr(device, "described", described)
    assert Doubles().verdict(Algo.AUTO) == verdict.Verdict(reason)


def passes_taken(channels, taps, groups=1, images=64, side=28, axes=2, limit=960 << 20, is_last=False):
    arrays = {
        "x": dense(images, channels, *[side] * axes),
        "weight": dense(channels, channels // groups, *[taps] * axes),
    }
    if is_last:
        arrays["x"] = dense(images, side, side, channels).permuted((0, 3, 1, 2))
    arrays["y"] = arrays["x"]

    def made(role):
        how = ConvPass(role, arrays[role].shape[2:], (1,) * axes, (taps // 2,) * axes, (1,) * axes, groups, is_last)
        names = {"y": ("x", "weight"), "x": ("y", "weight"), "weight": ("x", "y")}[role]
        return pass_for(*(arrays[name] for name in names), None, how, Algo.AUTO, None)[0]

    return {role for role in arrays if gain.of_convolution(made(role), made("y"), role, limit).saves > 0}


def test_convolutions():
    assert passes_taken(128, 3) == {"y", "x"}
    assert (
        passes_taken(1024, 1) == passes_taken(1024, 3) == passes_taken(128, 3, images=2, axes=3) == {"y", "x", "weight"}
    )
    assert passes_taken(256, 3, groups=256) == passes_taken(32, 3, images=1) == set()


@pytest.mark.parametrize(
    ("channels", "taps", "side", "is_taken"),
    [(96, 7, 56, True), (768, 7, 7, True), (50, 3, 56, True), (96, 3, 56, False), (96, 5, 56, False)],
)
def test_a_depthwise_weights_gradient_is_taken_where_cudnn_is_slow(channels, taps, side, is_taken):
    assert passes_taken(channels, taps, channels, side=side, is_last=True) == ({"weight"} if is_taken else set())
    assert passes_taken(channels, taps, channels, side=side) == set()


def test_a_depthwise_weights_gradient_needs_no_workspace_under_a_low_limit():
    x = dense(32, 56, 56, 96).permuted((0, 3, 1, 2))
    problem, _ = pass_for(x, x, None, ConvPass("weight", (7, 7), (1, 1), (3, 3), (1, 1), 96, True), Algo.AUTO, None)
    assert [plan(problem, limit, H100).workspace > 0 for limit in (1 << 10, 1 << 30)] == [False, True]


def test_a_weights_gradient_that_would_need_panels_is_left():
    volumes = {"images": 1, "side": 256, "axes": 3}
    assert passes_taken(64, 3, **volumes) == {"y", "x"}
    ape.set_workspace_limit(8 << 30)
    assert passes_taken(64, 3, **volumes, limit=8 << 30) == {"y", "x", "weight"}


def test_a_gpu_that_ape_cannot_use_is_a_reason(monkeypatch):
    monkeypatch.setattr(device, "refusal", lambda ordinal: "NVRTC is missing")
    reason, _ = verdict.Planning().weighed(1, lambda: Gain(saved(99, 99, 99)))
    assert "NVRTC is missing" in reason


def test_planning_stops_until_it_is_paid_for():
    planning, allowed = verdict.Planning(), round(costs.PLANNING_ALLOWANCE / costs.PLANNING)
    reasons = [planning.weighed(10**8, lambda: Gain(-1e-5))[0] for _ in range(2 * allowed)]
    assert allowed - 1 <= reasons.count(verdict.NO_GAIN) <= allowed + 1
    assert reasons[-1] == verdict.NEW_SHAPE
    assert (None, Gain(1e-3)) in [planning.weighed(10**11, lambda: Gain(1e-3)) for _ in range(300)]
    planning.credit += costs.PLANNING
    assert planning.weighed(1, lambda: Gain(1e-3)) == (None, Gain(1e-3))
