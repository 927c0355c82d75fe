import ape
from ape.routing import tally, verdict
from tests.support.process import run_python


def test_the_table():
    tally.reset()
    assert str(ape.report()) == "ape has seen no matrix product or convolution."
    for operation, reason, flops in [("bmm", verdict.TOO_SMALL, 10**9), ("mm", None, 10**9), ("mm", None, 2 * 10**9)]:
        tally.count(operation, reason, flops)
    assert ape.report().share == 0.75
    assert str(ape.report()).splitlines() == [
        "ape took 75.0% of the 4 GFLOPs that it saw.",
        " Share    FLOPs    Calls  Operation  Outcome",
        " 75.0%      3 G        2  mm         ran through ape",
        " 25.0%      1 G        1  bmm        left: too small",
    ]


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
