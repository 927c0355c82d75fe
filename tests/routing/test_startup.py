"""The start-up hook, which `ape run` gives to every Python process."""

import os
import shutil
import subprocess
import sys

import pytest

import ape
from ape.routing import startup
from tests.support.launcher import outcome, write

(HOOK,) = startup.__path__
ALGO = "; import sys; print(getattr(sys.modules.get('ape.routing.switch'), 'algo', 'not imported'))"


def hooked(folder, code, python=sys.executable, algo="fp32f"):
    return outcome(folder, python, "-c", code, PYTHONPATH=f"{HOOK}{os.pathsep}{folder}", APE_ALGO=algo)


def test_a_program_without_a_framework_imports_neither_ape_nor_numpy(tmp_path):
    assert hooked(tmp_path, "import json, sys; print({'ape', 'numpy'} & set(sys.modules))") == (0, "set()\n", "")


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("import ape", "fp32f"),
        ("import ape; ape.disable(); import torch", "None"),
        ("import ape; ape.enable('fp32b'); ape.disable(); ape.enable('tf32')", "tf32"),
        ("import os; os.environ['APE_ALGO'] = 'fp32b'; import ape", "fp32b"),
        ("import os; del os.environ['APE_ALGO']; import torch", "not imported"),
        ("import importlib.util; importlib.util.find_spec('torch')", "not imported"),
    ],
)
def test_it_enables_once(tmp_path, code, expected):
    write(tmp_path / "torch.py", "")
    assert hooked(tmp_path, code + ALGO) == (0, f"{expected}\n", "")


@pytest.mark.parametrize(
    ("framework", "code"),
    [
        ("torch", "import ape.torch, torch; x = torch.ones(4, 4); x @ x"),
        ("jax", "import jax; x = jax.numpy.ones((4, 4)); x @ x; import ape"),
        ("jax", "import ape.jax, jax; x = jax.numpy.ones((4, 4)); x @ x"),
    ],
)
def test_a_framework_is_adapted(tmp_path, framework, code):
    pytest.importorskip(framework)
    status, output, errors = hooked(tmp_path, f"{code}; print(len(ape.report().rows))")
    assert (status, output) == (0, "1\n"), errors
    assert "RuntimeWarning" not in errors


def test_a_wrong_algo_only_warns(tmp_path):
    write(tmp_path / "torch.py", "")
    status, _, errors = hooked(tmp_path, "import torch", algo="fast")
    assert status == 0
    assert "ape is not enabled" in errors
    assert "'fast'" in errors


@pytest.mark.parametrize("source", ["print(__name__)", "1 / 0", "import absent", "x = ("])
def test_the_users_own_sitecustomize(tmp_path, source):
    write(tmp_path / "sitecustomize.py", source)
    code = "import sys; print(sys.modules.get('sitecustomize'), sys.path)"
    assert hooked(tmp_path, code) == outcome(tmp_path, sys.executable, "-c", code, PYTHONPATH=str(tmp_path))


@pytest.mark.parametrize("name", ["ape.py", "ape/__init__.py"])
def test_another_ape_is_left_alone(tmp_path, name):
    write(tmp_path / "torch.py", "")
    write(tmp_path / name, f"__version__ = '{ape.__version__}'; print('imported')")
    assert hooked(tmp_path, "import torch; print('first'); import ape") == (0, "first\nimported\n", "")


@pytest.mark.parametrize("missing", ["ape", "ml_dtypes"])
def test_it_is_silent_where_ape_cannot_be_imported(tmp_path, missing):
    write(tmp_path / "torch.py", "")
    assert hooked(tmp_path, f"import sys; sys.modules['{missing}'] = None; import torch") == (0, "", "")


@pytest.mark.parametrize("name", ["python2.7", "python3.6", "python3.9", "python3.13", "/usr/bin/python3"])
def test_other_pythons_start_as_before(tmp_path, name):
    if not shutil.which(name) or subprocess.run([name, "-c", ""], capture_output=True).returncode:
        pytest.skip(f"there is no {name}")
    write(tmp_path / "torch.py", "")
    code = "import sys; sys.modules['numpy'] = None; import torch; print(sys.modules.get('sitecustomize'), sys.path)"
    assert hooked(tmp_path, code, name) == outcome(tmp_path, name, "-c", code, PYTHONPATH=str(tmp_path))
