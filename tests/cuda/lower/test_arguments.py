"""The host and the kernels agree on their arguments."""

import dataclasses
import re

import pytest

from ape.cuda.lower import packing
from ape.cuda.lower.product import float_kernels
from ape.cuda.runtime import Kernel, compiler, structs
from ape.errors import UnavailableError
from ape.planner.plan import plan
from tests.cuda.runtime.test_encoding import CASES
from tests.support.problems import H100


@pytest.mark.parametrize("name", ["packed", "convolution", "complex scalars", "attention"])
def test_the_compiler_finds_every_field_where_the_host_puts_it(name, monkeypatch):
    try:
        compiler.version()
    except UnavailableError as error:
        pytest.skip(str(error))
    *_, launch = plan(*CASES[name], H100).program.launches()
    checks, words = [], 0
    for field in dataclasses.fields(launch.args):
        checks.append(("Args", field.name, 8 * words))
        marked = structs.encoded(dataclasses.replace(launch.args, **{field.name: ()}))
        words += len(structs.encoded(launch.args)) - len(marked)
    checks += [("Call", operand, 8 * at) for at, operand in enumerate(launch.operands)]
    tests = " || ".join(f"(char *)&(({kind} *)0)->{field} - (char *)0 != {at}" for kind, field, at in checks)
    sizes = f"sizeof(Args) != {8 * words} || sizeof(Call) != {8 * len(launch.operands)}"
    source = f"""#include "common/common.cuh"
        union Scalar {{ double real; i64 integer; }};
        #include "generated/structs.cuh"
        extern "C" __global__ void layout() {{ asm("// checked"); if ({tests} || {sizes}) asm("trap;"); }}"""
    sources = {**compiler._sources(), "test/layout.cu": source.encode()}
    monkeypatch.setattr(compiler, "_sources", lambda: sources)
    ptx, _ = compiler.compile_kernel(Kernel.of("layout", type(launch.args)), "compute_80")
    assert (b"checked" in ptx, b"trap" in ptx) == (True, False)


@pytest.mark.parametrize(
    ("file", "names"),
    [("failure_counts", (*float_kernels.HEAD_WORDS, "blocks")), ("piece_counts", packing.PIECE_COUNTS)],
)
def test_the_host_reads_the_counts_in_the_kernels_order(file, names):
    source = compiler._sources()[f"common/{file}.cuh"].decode()
    assert tuple(re.findall(r"(?m)^  (?:u32|Forecast) (\w+)", source)) == names
