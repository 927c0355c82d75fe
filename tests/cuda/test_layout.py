"""The host and the kernels agree on their arguments."""

import re
from importlib import resources

import pytest

from ape.cuda.lower import gather, layout
from ape.problem import Operands
from tests.support.problems import schedule


def declared_fields(struct, file="common/layout.cuh"):
    source = re.sub(r"//.*|#.*", "", (resources.files("ape.cuda") / "kernels" / file).read_text())
    body = source[re.search(rf"struct {struct}\s*\{{", source).end() :]
    body = body[: re.search(r"^\};", body, re.MULTILINE).start()]
    while (flatter := re.sub(r"\{[^{}]*\}", ";", body)) != body:
        body = flatter
    declarations = [x for x in re.sub(r"\[[^\]]*\]", "", body).split(";") if "(" not in x and "static" not in x]
    return tuple(re.findall(r"(\w+)\s*(?:,|$)", ",".join(filter(str.strip, declarations))))


@pytest.mark.parametrize(
    "struct",
    [layout.Strides, layout.Operand, layout.Epilogue, layout.Integers, layout.Layout],
    ids=lambda x: x.__name__,
)
def test_structs_have_the_same_fields_in_the_same_order(struct):
    assert declared_fields(struct.__name__) == struct._fields


@pytest.mark.parametrize("struct", [gather.Digit, gather.Gather, gather.TapAxis, gather.Taps, gather.Windows])
def test_so_have_those_of_a_convolution(struct):
    assert declared_fields(struct.__name__, "convolution/gather.cuh") == struct._fields


def test_the_ledger_starts_with_the_same_words():
    assert declared_fields("FailureCounts", "common/failure_counts.cuh") == (*layout.FailureCounts._fields, "blocks")


def test_the_tally_has_the_same_words():
    assert declared_fields("PieceCounts", "common/piece_counts.cuh") == layout.PieceCounts._fields


def test_the_call_is_the_start_of_the_operands():
    assert declared_fields("Call") == Operands._fields[: layout.CALL.size // 8]


def test_a_layout_is_encoded_in_order_as_64_bit_words():
    described = schedule(64, 64, 16384).launches[0].layout
    words = described.encode()
    assert words.itemsize == 8
    assert words[:7].tolist() == [4 * 16384, 4, 0, 0, 0, 0, 64]
    assert words[-1] == described.plane_count
