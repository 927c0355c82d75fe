"""No words, however damaged, make the decoder or the executor misbehave."""

import os
import subprocess

import pytest

from ape.cuda.runtime import Fill, Program, executor
from ape.cuda.runtime.encoding import encode
from ape.planner.plan import plan
from ape.problem import Operands
from tests.cuda.runtime.test_encoding import CASES, ON_EACH_CARD
from tests.support import native

TURNS = int(os.environ.get("APE_FUZZ_TURNS", 50_000))


@pytest.mark.parametrize("kind", ["plain", "address"])
def test_mutants_of_real_programs(paper, kind, tmp_path):
    files = [tmp_path / f"{at}.program" for at in range(len(ON_EACH_CARD))]
    for file, (name, card) in zip(files, ON_EACH_CARD, strict=True):
        file.write_bytes(encode(plan(*CASES[name], card).program))
    command = [*native.program("fuzz", kind), str(TURNS), "1", *files]
    done = subprocess.run(command, env=native.environment(tmp_path), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    originals, originals_finished, decoded, finished = map(int, done.stdout.split())
    assert originals == originals_finished == len(files)
    assert TURNS / 10 < finished < decoded < TURNS * 0.9


def test_nesting_is_bounded_so_that_no_stack_overflows(paper):
    program = Program((Fill(0, 1),))
    for _ in range(128):
        program = Program((program,))
    assert [x.name for x in paper.during(executor.Executable(program, 0), Operands(), 0, None)] == ["set"]
    with pytest.raises(RuntimeError, match="damaged"):
        executor.Executable(Program((program,)), 0)
