"""The host and the kernels agree on their arguments."""

import re

import pytest

from ape.cuda.lower import arguments, attention, packing
from ape.cuda.lower.product import floats
from ape.cuda.runtime import compiler, structs
from tests.support.problems import schedule


def test_a_struct_is_declared_after_its_base_and_its_members():
    *_, strides, epilogue, base, own, alias = structs.header(arguments.EpilogueArgs).decode().splitlines()
    assert strides == "struct Strides { i64 row; i64 column; i64 batch[4]; };"
    assert epilogue.startswith("struct Epilogue { i64 is_present; Strides bias;")
    assert base.startswith("struct ResultArgs { i64 m; i64 n; i64 matrices; i64 batch[4]; Strides c;")
    assert own == "struct EpilogueArgs : ResultArgs { i64 has_sums; i64 sums; };"
    assert alias == "using Args = EpilogueArgs;"


@pytest.mark.parametrize("family", [None, attention.AttentionArgs])
def test_the_call_is_declared_as_it_is_packed(family):
    (call,) = re.findall(r"struct Call \{(.*)\}", structs.header(family).decode())
    fields = re.findall(r"(\*|Scalar|double) (\w+);", call)
    assert tuple(name for _, name in fields) == structs.call_fields(family)
    assert "=" + "".join("Q" if kind == "*" else "d" for kind, _ in fields) == structs.call_format(family, False).format


def test_arguments_are_encoded_in_order_as_64_bit_words():
    args = schedule(64, 48, 16384).steps[1].args
    words = structs.encoded(args)
    assert words.itemsize == 8
    assert words[:7].tolist() == [64, 48, 1, 1, 1, 1, 1]
    assert words[-1] == args.mask


@pytest.mark.parametrize(
    ("file", "names"), [("failure_counts", (*floats.HEAD_WORDS, "blocks")), ("piece_counts", packing.PIECE_COUNTS)]
)
def test_the_host_reads_the_counts_in_the_kernels_order(file, names):
    source = compiler._sources()[f"common/{file}.cuh"].decode()
    assert tuple(re.findall(r"(?m)^  u32 (\w+)", source)) == names
