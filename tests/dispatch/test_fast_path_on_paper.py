"""Every operation takes the one fast path, which queues just what a planned call would. No GPU is needed."""

import pytest

import ape
from ape.dispatch import cache, execute
from ape.dispatch.cache import CACHE
from tests.support.paper import Array, array

HEADS = 2, 4, 200, 64


def c_function(a, b, c):
    ape.apeGemmFP32(ape.APEHandler(), "N", "T", 40, 30, 20, 2, a, 40, b, 30, 1, c, 40, "fp32f")
    return c


# A function, the shapes of its arrays, and their names in the table of operands.
CALLS = {
    "matmul": (lambda a, b, bias: ape.matmul(a, b, bias=bias, algo="fp32b"), [(70, 30), (30, 50), (50,)], "a b bias"),
    "gemm": (lambda a, b, c, out: ape.gemm_fp32(a, b, c, out=out, algo="fp32b"), [(9, 9)] * 4, "a b c out"),
    "apeGemmFP32": (c_function, [(800,), (600,), (1200,)], "a b out"),
    "conv": (lambda *arrays: ape.conv(*arrays, algo="fp32f"), [(2, 8, 9, 9), (4, 8, 3, 3), (4,)], "a b c"),
    "attention": (ape.attention, [HEADS] * 3, "q k v"),
    "attention, out": (lambda q, k, v, out: ape.attention(q, k, v, out=out), [HEADS] * 4, "q k v out"),
}


@pytest.fixture
def planned(monkeypatch):
    """The calls that have been checked and planned."""
    calls, create = [], execute.PlannedCall.__init__
    monkeypatch.setattr(execute.PlannedCall, "__init__", lambda *arguments: calls.append(1) or create(*arguments))
    return calls


def without_addresses(queued):
    return [(x.name, x.args, x.config) for x in queued]


@pytest.mark.parametrize("name", CALLS)
def test_a_repeat_is_not_planned_and_queues_the_same_work_on_its_own_arrays(paper, planned, name):
    function, shapes, names = CALLS[name]
    first = paper.during(function, *(array(*shape) for shape in shapes))
    arrays, paper.queued = [array(*shape) for shape in shapes], []
    result = function(*arrays)
    assert len(planned) == 1
    assert without_addresses(paper.queued) == without_addresses(first)
    expected = {"out": result.address} | {name: x.address for name, x in zip(names.split(), arrays, strict=True)}
    assert expected.items() <= paper.queued[-1].call.items()


def test_an_array_that_was_left_out_is_noticed_in_a_later_call(paper):
    q, mask = array(*HEADS), array(200, 200, dtype=bool)
    masks = [paper.during(ape.attention, q, q, q, mask=x)[-1].call["mask"] for x in (None, mask, None, mask)]
    assert masks == [0, mask.address] * 2


def test_a_c_that_is_not_read_is_still_checked_but_never_passed(paper):
    a = array(9, 9)
    for _ in range(2):
        assert paper.during(ape.gemm_fp32, a, a, array(9, 9), beta=0, algo="fp32b")[-1].call["c"] == 0
    with pytest.raises(ValueError, match="`c` has shape"):
        ape.gemm_fp32(a, a, array(9, 8), beta=0, algo="fp32b")


@pytest.mark.parametrize("name", ["gemm", "attention, out"])
def test_an_out_that_overlaps_an_input_only_in_a_later_call_gets_a_temporary(paper, name):
    function, shapes, _ = CALLS[name]
    *inputs, out = (array(*shape) for shape in shapes)
    apart = paper.during(function, *inputs, out)
    *work, copy = paper.during(function, *inputs, Array(out.geometry, inputs[1].address + 4))
    assert [x.name for x in work] == [x.name for x in apart]
    assert (copy.name, copy.call["c"], copy.call["out"]) == ("scaled_copy", work[-1].call["out"], inputs[1].address + 4)


def test_short_of_memory_attention_takes_fewer_heads_at_a_time(paper):
    q = array(*HEADS)
    whole = [x.name for x in paper.during(ape.attention, q, q, q)]
    paper.arrays.free_bytes = q.geometry.nbytes + 200_000
    assert [x.name for x in paper.during(ape.attention, q, q, q)] == 8 * whole


def test_a_call_that_keeps_coming_outlasts_any_number_of_others(paper, planned, monkeypatch):
    monkeypatch.setattr(cache, "GENERATION", 20)
    a, q = array(9, 9), array(1, 1, 1, 64)
    for length in range(1, 101):  # as in decoding
        ape.matmul(a, a, algo="fp32b")
        ape.attention(q, *[array(1, 1, length, 64)] * 2)
    assert len(planned) == 1 + 100
    assert len(CACHE) <= 20
    ape.attention(q, *[array(1, 1, 1, 64)] * 2)
    assert len(planned) == 1 + 100 + 1
