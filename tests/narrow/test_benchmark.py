import pytest

from tests.support.process import run_python


def test_the_benchmark_runs_and_checks_every_row():
    pytest.importorskip("torch")
    output = run_python("from benchmarks.narrow import main; sys.exit(main(['--tiny']))")
    assert output.count(" right; ") == 9
    assert output.splitlines()[-1].startswith("9 rows")
