import ape
from ape.dispatch.gain import Gain
from ape.routing import report, tally, verdict
from ape.routing.report import Report, Row
from tests.support.process import run_python


def test_the_table():
    rows = Row("sgemm", None, 2, 4 * 10**12, 0.05, 0.08, 10**12), Row("strsm", verdict.NO_ROUTE, 1, 10**12, 0.02, 0.02)
    assert Report(rows).share == 0.8
    assert str(Report(rows, 1.5)).splitlines() == [
        "The program ran for 1.500 s. By estimate, the calls that ape saw took the GPU 0.070 s, against 0.100 s "
        "without ape.",
        "    GPU s   Without    FLOPs    Calls  Operation  Outcome",
        "    0.050     0.080      4 T        2  sgemm      ran through ape, and 25% was redone in FP64",
        "    0.020     0.020      1 T        1  strsm      left: no route for this operation",
    ]


def test_the_rows_add_up_their_calls_estimates_and_come_by_time():
    report.reset()
    assert str(ape.report()) == "ape has seen no matrix product or convolution on a GPU."
    tally.tally_of("conv2d", None).add(10**9, Gain(1, ours=2, theirs=5), calls=2)
    tally.tally_of("conv2d", verdict.NO_GAIN).add(10**8, Gain(-1, ours=9, theirs=7))
    tally.count("mm", verdict.ON_THE_CPU, 10**12)
    assert ape.report().rows == (
        Row("conv2d", verdict.NO_GAIN, 1, 10**8, 7, 7),
        Row("conv2d", None, 2, 2 * 10**9, 4, 10),
        Row("mm", verdict.ON_THE_CPU, 1, 10**12),
    )


def test_a_call_whose_work_is_in_other_rows_has_no_time_in_the_saved_counts_either(tmp_path, monkeypatch):
    monkeypatch.setattr(tally, "_FOLDER", str(tmp_path))
    monkeypatch.setattr(tally, "_FILES", {})
    left, taken = tally.Tally("svd", verdict.NO_GAIN), tally.Tally("svd")
    left.add(0, Gain(-1, ours=9, theirs=7))
    taken.add(10, Gain(1, ours=2, theirs=5))
    assert (left.calls, left.seconds, taken.seconds) == (1, 0, 2)
    assert sorted(tally.saved_in(tmp_path), key=lambda x: x.flops) == [left, taken]


def test_the_switch_needs_no_framework():
    code = """
        import ape
        finders = list(sys.meta_path)
        ape.enable()
        ape.enable()
        try:
            import torch
        except ImportError:
            print(len(sys.meta_path) - len(finders), ape.report().share)
        ape.disable()
        print(sys.meta_path == finders)
    """
    assert run_python(code, without=("torch",)).split() == ["1", "0.0", "True"]
