"""A program is plain data: it needs no GPU to be made, and it can be printed, encoded and run again."""

from dataclasses import replace

import numpy as np
import pytest

from ape.algos import Algo
from ape.arrays import HOST, Geometry
from ape.costs import Card
from ape.cuda.runtime import executor
from ape.cuda.runtime.encoding import decode, encode, text
from ape.dispatch.checks.convolution import convolution_for, options_of
from ape.epilogue import Epilogue
from ape.planner.plan import plan
from ape.problem import Attention, Operands, Product, Substitution
from tests.support.problems import H100, dense, problem

A100 = Card("NVIDIA A100", (8, 0), 108, 1.41e9, 2e12)
ROOMY = 4 << 30


def product(dtype, m, n, k, algo="auto", result=None, **others):
    types, shapes = (dtype, dtype, result or dtype), ((m, k), (k, n), (m, n))
    a, b, out = (Geometry.dense(shape, np.dtype(x), 0) for shape, x in zip(shapes, types, strict=True))
    if others.get("symmetric"):
        b = a.transposed()
    return Product(a, b, out if others.pop("adds", False) else None, out, Algo(algo), **others)


def convolution(x, weight, transposed=False, stride=1):
    options = options_of(stride, 1, 1, 1, transposed)
    return convolution_for(dense(*x), dense(*weight), None, None, options, 0, Algo.FP32F, None, None)[0]


HEADS = dense(4, 8, 300, 64)
CASES = {
    "packed": (problem(4096, 4096, 4096), ROOMY),
    "streamed": (problem(16, 4096, 4096), ROOMY),
    "native": (problem(300, 200, 100, "native"), ROOMY),
    "epilogue": (replace(problem(300, 200, 100, "fp32b"), epilogue=Epilogue(activation="gelu")), ROOMY),
    "panels": (problem(3000, 2500, 2048, "fp32f"), 8 << 20),
    "halves": (product("i2", 3, 2, 100_000, "int16", "i4"), 4 << 20),
    "checked": (product("i2", 70, 50, 300, "auto", "i4", exact_bits=40), ROOMY),
    "mirror": (product("f", 700, 700, 100, "fp32f", symmetric=True, adds=True), ROOMY),
    "mirrored panels": (product("D", 1500, 1500, 64, "fp64r", symmetric=True), 20 << 20),
    "complex scalars": (product("F", 70, 50, 300, "fp32f", rotates=True, adds=True), ROOMY),
    "convolution": (convolution((8, 64, 28, 28), (64, 64, 3, 3)), 2 << 20),
    "transposed": (convolution((8, 64, 28, 28), (64, 32, 3, 3), transposed=True, stride=2), ROOMY),
    "substitution": (Substitution(dense(64, 64), dense(64, 500), False, True), 0),
    "attention": (Attention(HEADS, HEADS, HEADS, None, HEADS), 3 << 20),
    "attention's gradients": (Attention(HEADS, HEADS, HEADS, None, *[HEADS] * 5, has_dropout=True), ROOMY),
}
ON_EACH_CARD = [(name, card) for name in CASES for card in (H100, A100) if card is H100 or "attention" not in name]
ADDRESSES = [name for name, value in Operands._field_defaults.items() if "*" in str(Operands.__annotations__[name])]
OPERANDS = Operands.of_scalars(2 - 3j, 0.5j)._replace(**{name: i + 1 << 40 for i, name in enumerate(ADDRESSES)})


@pytest.mark.parametrize(("name", "card"), ON_EACH_CARD, ids=lambda x: getattr(x, "name", x))
def test_a_decoded_program_queues_the_same_work(install, name, card):
    gpu, program = install(card), plan(*CASES[name], card).program
    again = decode(encode(program))
    assert again == program
    first, second = (gpu.during(executor.Executable(x, 0), OPERANDS, 5, None) for x in (program, again))
    assert first == second != []


def test_the_bytes_tell_programs_apart():
    assert len({encode(plan(*case, H100).program) for case in CASES.values() if case[0].algo != "native"}) == 13


def test_the_text_shows_the_loops_and_each_launch():
    lines = text(plan(problem(1024, 512, 2048, "fp32b"), 8 << 20, H100).program).splitlines()
    assert [line.split()[0] for line in lines[:4]] == ["Program", "Repeat", "Repeat", "Program"]
    assert "count=4 advances=(a=2097152 out=524288)" in lines[1]
    assert [line.split()[0] for line in lines[4:]] == ["pack", "packed", "finish", "repair"]
    assert all(line.startswith(8 * " ") and " m=256 n=256 " in line.replace("(", " ") for line in lines[4:])


def test_work_on_host_arrays_is_printed_but_has_no_encoding():
    program = plan(problem(8, 8, 8, device=HOST), ROOMY).program
    assert text(program).endswith("on host arrays")
    with pytest.raises(TypeError, match="host arrays"):
        encode(program)
