"""A program is plain data: it needs no GPU to be made, and it can be printed, and libape queues just what it says."""

import struct
from dataclasses import replace

import numpy as np
import pytest

from ape.algos import Algo
from ape.arrays import HOST, Geometry
from ape.costs import Card
from ape.cuda.runtime import Fill, Launch, Program, Ref, cublas, executor, in_workspace, rebound, structs
from ape.cuda.runtime.encoding import encode
from ape.cuda.runtime.printing import text
from ape.cuda.runtime.program import ONE, ZERO, CheckOverflow, GemmCall, Gemms, Rebound, Repeat
from ape.dispatch.checks.convolution import convolution_for, options_of
from ape.epilogue import Epilogue
from ape.planner.plan import plan
from ape.problem import CODES, Attention, Operands, Product, Triangular
from tests.support.errors import refused
from tests.support.paper import SHOW_THE_TABLE, Blas, Queued, call_of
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
    "substitution": (
        Triangular(
            a=dense(600, 600),
            b=dense(600, 500),
            out=dense(600, 500),
            algo=Algo.FP32F,
            solves=True,
            is_lower=False,
            is_conjugated=False,
            has_unit_diagonal=True,
        ),
        1 << 30,
    ),
    "attention": (Attention(HEADS, HEADS, HEADS, None, HEADS), 3 << 20),
    "attention's gradients": (Attention(HEADS, HEADS, HEADS, None, *[HEADS] * 5, has_dropout=True), ROOMY),
}
ON_EACH_CARD = [(name, card) for name in CASES for card in (H100, A100) if card is H100 or "attention" not in name]
ADDRESSES = [name for name, value in Operands._field_defaults.items() if "*" in str(Operands.__annotations__[name])]
OPERANDS = Operands.of_scalars(2 - 3j, 0.5j)._replace(**{name: i + 1 << 40 for i, name in enumerate(ADDRESSES)})


def plain_gemm(x, a, b, out, alpha, beta, scratch, stream):
    """A row-major matrix is the transpose of the column-major one that cuBLAS sees there."""
    first, second, rows, columns = (x.a, a), (x.b, b), x.m, x.n
    if not x.out.transposed:
        first, second, rows, columns = second, first, columns, rows
    operations = [2 if y.conjugated else int(y.transposed != x.out.transposed) for y, _ in (first, second)]
    matrices = [
        z for y, at in (first, second, (x.out, out)) for z in (at, y.leading, y.batch_stride * (x.matrices > 1))
    ]
    scalar = {cublas.Compute.INT32: int, cublas.Compute.FP64: float}.get(x.compute, np.float32)
    rest = x.matrices, x.input_type, x.result_type, x.compute, *scratch, 16, stream
    return Queued("gemm", Blas(*operations, rows, columns, x.k, *matrices, *rest, scalar(alpha), scalar(beta)))


def plain_gemms(step, table, stream, gpu):
    calls, written = step.calls, set()
    if step.piece_counts is not None and not gpu.is_captured:
        yield Queued("download", (table["workspace"] + step.piece_counts, 8, stream))
        yield Queued("wait", (stream,))
        calls = [x for x in calls if all(piece < count for piece, count in zip(x.pieces, gpu.words[2], strict=True))]
    scratch = (table["workspace"] + step.scratch, step.scratch_bytes) if step.scratch_bytes else (0, 0)
    for x in calls:
        for turn in range(x.repeats):
            a, b = (table[name] + getattr(x, name) + turn * x.operand_step for name in "ab")
            out = table["out"] + x.out + turn * x.out_step
            beta = 1 if out in written else table["beta"]
            yield plain_gemm(x.gemm, a, b, out, x.weight * table["alpha"], beta, scratch, stream)
            written.add(out)


def plain_reading(step, table, stream, gpu):
    """Yield what a step says to queue. This shares nothing with the encoding or the executor."""

    def value(ref):
        return table[ref.operand] + ref.offset if ref.operand else ref.offset

    turns = []
    match step:
        case Launch(kernel, operands, args, grid, threads, shared_bytes, cluster_size):
            words = structs.encoded(args)
            starts_early = gpu.card.has_clusters and kernel.name != "substitute"
            config = kernel.description, *grid, threads, shared_bytes, cluster_size, starts_early, stream
            given = b"".join(struct.pack(CODES[x], table[x]) for x in operands)
            yield Queued(kernel.name, call_of(kernel, given), struct.pack(f"{len(words)}q", *words), config)
        case Gemms():
            yield from plain_gemms(step, table, stream, gpu)
        case Fill(offset, words, None):
            yield Queued("set", (table["workspace"] + offset, 0, words, stream))
        case Fill(offset, words, source):
            yield Queued("copy", (table["workspace"] + offset, value(source), 4 * words, stream))
        case CheckOverflow(offset):
            yield Queued("download", (table["workspace"] + offset, 4, stream))
            yield Queued("wait", (stream,))
        case Rebound(bindings, _, unless_in_place):
            own = table | {name: value(ref) for name, ref in bindings.items()}
            turns = [] if unless_in_place and own["c"] == own["out"] else [own]
        case Repeat(count, advances):
            turns = [table | {name: table[name] + turn * x for name, x in advances.items()} for turn in range(count)]
        case Program():
            turns = [table]
    for own in turns:
        for inner in step.steps:
            yield from plain_reading(inner, own, stream, gpu)


def queued_by(gpu, program, operands=OPERANDS, stream=None):
    """Return what libape queues, which must be what the program says."""
    stream = gpu.new_stream() if stream is None else stream
    gpu.words.setdefault(2, (9, 9))
    found = gpu.during(executor.Executable(program, 0), operands, stream, None)
    assert found == list(plain_reading(program, operands._asdict(), stream, gpu))
    return found


def kinds_in(step):
    return {type(step)}.union(*map(kinds_in, getattr(step, "steps", ())))


@pytest.mark.parametrize(("name", "card"), ON_EACH_CARD, ids=lambda x: getattr(x, "name", x))
def test_libape_queues_what_a_planned_program_says(install, name, card):
    gpu, program = install(card), plan(*CASES[name], card).program
    assert queued_by(gpu, program)
    assert queued_by(gpu, program, OPERANDS._replace(c=OPERANDS.out), stream=0)


def test_the_planned_programs_have_every_kind_of_step(paper):
    kinds = set().union(*(kinds_in(plan(*CASES[name], card).program) for name, card in ON_EACH_CARD))
    assert kinds == {Launch, Gemms, Fill, CheckOverflow, Rebound, Repeat, Program}


@pytest.mark.parametrize(("name", "card"), ON_EACH_CARD, ids=lambda x: getattr(x, "name", x))
def test_stepping_in_python_for_a_log_queues_the_same_work(install, name, card):
    def work(queued):
        """Leave out the counter, which only a log has."""
        kept = (x for x in queued if x.name not in ("zero", "free"))
        return [x._replace(call=x.call | {"counter": 0}) if isinstance(x.call, dict) else x for x in kept]

    gpu, program = install(card), plan(*CASES[name], card).program
    whole = queued_by(gpu, program, stream=0)
    assert work(gpu.during(executor.Executable(program, 0), OPERANDS, 0, [])) == work(whole)


def gemm(name="float32", a=False, b=False, out=False, matrices=1, conjugated=False):
    layouts = (cublas.Matrix(x, leading, 1000 * leading) for x, leading in ((a, 32), (b, 48), (out, 64)))
    a, b, out = layouts
    a, b = (x._replace(conjugated=conjugated and x.transposed != out.transposed) for x in (a, b))
    return cublas.Gemm(*cublas.types_for(name), 8, 12, 16, a, b, out, matrices)


def of_calls(*calls, piece_counts=None):
    return Program((Gemms(calls, 512, 4096, piece_counts),))


@pytest.mark.parametrize("name", cublas._TYPES)
def test_cublas_gets_every_type_order_and_batch(paper, name):
    calls = [GemmCall(gemm(name, *x[:3], 1 + 2 * x[3], "complex" in name and x[4])) for x in np.ndindex(*[2] * 5)]
    found = queued_by(paper, of_calls(*calls), OPERANDS._replace(alpha=-3.0, beta=2.0))
    assert {x.call.transa for x in found} == {x.call.transb for x in found} == {0, 1, *[2] * ("complex" in name)}


def test_only_the_first_call_that_reaches_a_result_takes_beta(paper):
    calls = (
        GemmCall(gemm(), out=1024, repeats=3, operand_step=64, out_step=1024, weight=0.25),
        GemmCall(gemm(), a=16, b=32, repeats=5, out_step=1024),
        GemmCall(gemm(), out=1536, repeats=2, operand_step=-64),
        GemmCall(gemm(), out=8192, repeats=0),
        GemmCall(gemm(), out=8192),
    )
    found = queued_by(paper, of_calls(*calls), OPERANDS._replace(beta=7.0))
    assert [x.call.beta for x in found] == [7, 7, 7, 7, 1, 1, 1, 7, 7, 1, 7]


@pytest.mark.parametrize(("counts", "betas"), [((2, 2), [0, 1, 1]), ((1, 2), [0, 1]), ((1, 1), [0]), ((0, 2), [])])
def test_empty_pieces_are_skipped_except_in_a_graph(paper, counts, betas):
    program = of_calls(*(GemmCall(gemm(), pieces=x) for x in ((1, 0), (0, 1), (0, 0))), piece_counts=256)
    paper.words[2] = counts
    assert [x.call.beta for x in queued_by(paper, program)[2:]] == betas
    with paper.capturing(stream := paper.new_stream()):
        paper.is_captured = True
        assert len(queued_by(paper, program, stream=stream)) == 3


def test_cublas_gets_each_calls_own_stream_and_workspace(paper):
    first, second = paper.new_stream(), paper.new_stream()
    for stream, workspace, size in (first, 0, 4096), (second, 0, 4096), (second, 256, 4096), (second, 256, 0):
        program = Program((Gemms((GemmCall(gemm()),), workspace, size),))
        assert queued_by(paper, program, stream=stream)
    assert paper.stubs["HANDLES"] == 1


def test_bindings_read_the_table_as_it_was_and_end_with_their_steps(paper):
    launch = SHOW_THE_TABLE
    swapped = rebound(
        launch, a=Ref("b", -8), b=Ref("a"), c=ZERO, alpha=Ref("turn_imaginary"), beta=ONE, integer_beta=ONE
    )
    turns = Repeat(2, {"a": 100, "out": -4}, (Repeat(3, {"a": 1}, (swapped,)), Repeat(0, {}, (launch,)), launch))
    found = queued_by(paper, Program((turns, launch)))
    assert [x.call["b"] - OPERANDS.a for x in found[:3] + found[4:7]] == [0, 1, 2, 100, 101, 102]
    assert (found[0].call["alpha"], found[0].call["beta"], found[0].call["integer_beta"]) == (-1.0, 1.0, 1)
    assert found[-1].call == OPERANDS._asdict()


def test_a_step_unless_in_place_compares_the_addresses_that_it_would_see(paper):
    program = Program((Rebound({"out": in_workspace(64)}, (Fill(0, 1),), unless_in_place=True),))
    assert len(queued_by(paper, program, OPERANDS._replace(c=OPERANDS.out))) == 1
    assert queued_by(paper, program, OPERANDS._replace(c=OPERANDS.workspace + 64)) == []


def test_an_overflow_stops_the_program(paper):
    program = Program((Fill(16, 3), Fill(32, 5, Ref("prepared", 8)), CheckOverflow(16, "int8"), Fill(0, 1)))
    assert [x.name for x in queued_by(paper, program)] == ["set", "copy", "download", "wait", "set"]
    paper.words[1] = 1
    with refused(OverflowError, "does not fit int8"):
        queued_by(paper, program)
    assert paper.queued[-1].name == "wait"


@pytest.mark.parametrize(
    ("knob", "message"),
    [
        ("FAILING_LOAD", "CUDA_ERROR_INVALID_IMAGE"),
        ("FAILING_LAUNCH", "CUDA_ERROR_LAUNCH_FAILED"),
        ("FAILING_GEMM", "CUBLAS_STATUS_EXECUTION_FAILED"),
    ],
)
def test_a_failure_is_an_error_and_the_next_run_works(install, knob, message):
    gpu, program = install(A100), plan(*CASES["packed"], A100).program
    gpu.stubs[knob] = 2
    with refused(RuntimeError, message):
        queued_by(gpu, program)
    assert queued_by(gpu, program)


def test_a_handle_that_does_not_fit_is_tried_again_with_the_frameworks_memory(paper):
    paper.stubs["FAILING_HANDLE"] = 1
    assert queued_by(paper, of_calls(GemmCall(gemm())))


def test_the_bytes_tell_programs_apart():
    assert len({encode(plan(*case, H100).program) for case in CASES.values() if case[0].algo != "native"}) == 14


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
