"""`python -m ape run` behaves as `python` does."""

import os
import subprocess
import sys
import textwrap

import pytest

from tests.support.process import ROOT

SURROUNDINGS = """
    import atexit, pickle, sys, threading, time
    import neighbour

    class Own: ...

    def late():
        time.sleep(0.05)
        print(type(pickle.loads(pickle.dumps(Own()))), sys.argv)

    print(__name__, __file__, __package__, __spec__ and __spec__.name, sys.argv, sys.path[:2], sorted(globals()))
    atexit.register(late)
    threading.Thread(target=late).start()
"""
PROGRAMS = {
    "surroundings": SURROUNDINGS,
    "status": "raise SystemExit(3)",
    "message": "raise SystemExit('no data')",
    "traceback": "def f():\n    raise KeyError('x') from OSError()\nf()",
    "an error of ape's": "import ape\nape.enable('fast')",
    "syntax": "x = (",
    "interrupt": "raise KeyboardInterrupt",
    "hook": "import sys\nsys.excepthook = lambda *error: print(error[2].tb_frame.f_code.co_name)\n1 / 0",
    "spawn": """
        import multiprocessing
        def square(x): return x * x
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map(square, [3]))
    """,
}


def run(folder, *words):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": path}
    done = subprocess.run(
        [sys.executable, *words], cwd=folder, env=environment, capture_output=True, text=True, timeout=120
    )
    return done.returncode, done.stdout, done.stderr


def same(folder, *words):
    assert run(folder, "-m", "ape", "run", *words) == run(folder, *words)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_script(tmp_path, name):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/neighbour.py").touch()
    (tmp_path / "code/program.py").write_text(textwrap.dedent(PROGRAMS[name]))
    same(tmp_path, "code/program.py", "--report", "--", "-m", "--help", "")


@pytest.mark.parametrize("words", [("-m", "program"), (".",), ("-m", "absent")], ids=" ".join)
@pytest.mark.parametrize("name", ["surroundings", "traceback"])
def test_a_module_or_a_folder(tmp_path, name, words):
    (tmp_path / "neighbour.py").touch()
    for file in ("program.py", "__main__.py"):
        (tmp_path / file).write_text(textwrap.dedent(PROGRAMS[name]))
    same(tmp_path, *words, "--algo", "x")


@pytest.mark.parametrize(
    "source",
    ["\ufeffprint('é')\r\n".encode(), "# coding: latin-1\nprint('é')".encode("latin-1")],
    ids=["BOM", "latin-1"],
)
def test_a_script_as_editors_save_it(tmp_path, source):
    (tmp_path / "program.py").write_bytes(source)
    same(tmp_path, "program.py")


@pytest.mark.parametrize(
    ("words", "cause"), [((), "needs a script"), (("absent.py",), "absent.py"), (("--algo", "fast", "x.py"), "'fast'")]
)
def test_a_wrong_command_line(tmp_path, words, cause):
    status, _, errors = run(tmp_path, "-m", "ape", "run", *words)
    assert (status, errors.count("\n")) == (2, 1)
    assert cause in errors


def test_the_report_follows_even_a_failure(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "program.py").write_text("import torch\nprint(torch.ones(4) @ torch.ones(4))\nraise SystemExit(5)")
    status, output, errors = run(tmp_path, "-m", "ape", "run", "--algo", "FP32F", "--report", "program.py")
    assert (status, output) == (5, "tensor(4.)\n")
    assert "ape took 100.0%" in errors
