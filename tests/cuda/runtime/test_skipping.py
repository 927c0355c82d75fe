"""The host leaves out needless calls of cuBLAS, and seldom waits to find out which those are."""

import pytest

from ape.cuda.runtime import Fill, Program, executor
from ape.cuda.runtime.program import Skippable
from ape.problem import Operands
from tests.support.paper import array


@pytest.fixture
def run(paper):
    """Return a function that runs one program, and says whether it waited and whether it skipped."""
    executable, operands = (
        executor.Executable(Program((Skippable(0, 0.05, (Fill(4, 1),)),), 256), 0),
        Operands(workspace=array(64).address),
    )

    def run(word, is_busy=False, stream=0):
        paper.words[1], paper.stubs["IS_BUSY"] = [word], is_busy
        names = [x.name for x in paper.during(executable, operands, stream, None)]
        return "wait" in names, "set" not in names

    run(0)  # which clears what any earlier step at this address has left
    return run


def test_on_an_idle_stream_it_waits_and_goes_by_the_word(run):
    assert [run(1), run(0)] == [(True, True), (True, False)]


def test_on_a_busy_stream_it_waits_only_after_a_needless_call(run):
    found = [run(word, is_busy=True) for word in (0, 1, 1, 0, 0)]
    assert found == [(False, False), (False, False), (True, True), (True, False), (False, False)]


def test_it_gives_up_on_a_stream_that_never_falls_idle(run):
    assert [run(1), run(1, is_busy=2**60)] == [(True, True), (False, False)]


def test_a_graph_keeps_every_call(run, paper):
    run(1)
    with paper.capturing(stream := paper.new_stream()):
        assert run(1, stream=stream) == (False, False)
