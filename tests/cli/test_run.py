"""`ape run` starts a program as Python or a shell would."""

import os
import py_compile
import shutil
import sys
import zipapp

import pytest

from tests.support.launcher import APE_RUN, outcome, write

SURROUNDINGS = """
    import sys
    print(__name__, globals().get("__file__"), __spec__ and __spec__.name, sorted(globals()))
    print(sys.executable, sys.argv, sys.path, sys.flags, sys.warnoptions)
    print(sorted(set(sys.modules) - {"ape_import_hook"}))
"""
ARGUMENTS = ("--report", "--", "-m", "--help", "", "two words")

linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux")
both_ways = pytest.mark.parametrize("flags", [(), ("--report",)], ids=["exec", "report"])


def as_python(folder, *words, **options):
    expected = outcome(folder, sys.executable, *words, **options)
    assert outcome(folder, *APE_RUN, *words, **options) == expected
    return expected


@pytest.mark.parametrize(
    "words",
    [
        ("my code/__main__.py",),
        ("link/../__main__.py",),
        ("my code",),
        ("program.pyc",),
        ("compiled",),
        ("program.zip",),
        ("zipped",),
        ("-m", "my code"),
        ("-c", SURROUNDINGS.replace("\n    ", "\n")),
        ("--", "-dash"),
    ],
    ids=lambda words: words[0],
)
def test_each_form_of_a_python_program(tmp_path, words):
    source = write(tmp_path / "my code/__main__.py", SURROUNDINGS)
    write(tmp_path / "__main__.py", "raise SystemExit('the wrong script')")
    (tmp_path / "my code/inner").mkdir()
    (tmp_path / "link").symlink_to("my code/inner")
    shutil.copy(source, tmp_path / "-dash")
    for compiled, zipped in (("program.pyc", "program.zip"), ("compiled", "zipped")):
        py_compile.compile(source, tmp_path / compiled)
        zipapp.create_archive(source.parent, tmp_path / zipped)
    assert as_python(tmp_path, *words, *ARGUMENTS)[0] == 0


@pytest.mark.parametrize(
    ("name", "first_line", "mode"),
    [
        ("plain", "", 0o644),
        ("./plain", "", 0o755),
        ("./program.py", "#!/bin/false", 0o755),
        ("./tool", "#!/usr/bin/env python3.0", 0o755),
        ("test", "#!/usr/bin/python3", 0o644),  # as a command on PATH is called too
    ],
)
def test_a_python_script_runs_in_this_python(tmp_path, name, first_line, mode):
    write(tmp_path / name, f"{first_line}\nimport sys; print(sys.executable)", mode)
    assert outcome(tmp_path, *APE_RUN, name) == (0, f"{sys.executable}\n", "")


@pytest.mark.parametrize("source", ["raise KeyError('x') from OSError()", "x = (", "raise KeyboardInterrupt"])
def test_a_script_that_fails(tmp_path, source):
    write(tmp_path / "program.py", source)
    assert as_python(tmp_path, "program.py")[0]


@linux
def test_a_script_in_a_pipe(tmp_path):
    assert outcome(tmp_path, *APE_RUN, "/dev/stdin", input="print(1)") == (0, "1\n", "")


def test_a_module_that_shadows_one_of_pythons(tmp_path):
    write(tmp_path / "statistics.py", "print('mine')")
    write(tmp_path / "program.py", "import ape; print('first'); import statistics")
    assert as_python(tmp_path, "program.py") == (0, "first\nmine\n", "")


@pytest.mark.parametrize("options", [("-O", "-W", "error::UserWarning", "-m"), ("-Om",)], ids=" ".join)
def test_pythons_own_options_are_kept(tmp_path, options):
    assert outcome(tmp_path, sys.executable, *options, "ape", "run", "-c", "print(__debug__)") == (0, "False\n", "")


@linux
@pytest.mark.parametrize(
    ("name", "first_line"), [("./my job", "#!/bin/sh"), ("./job.sh", ""), ("bin/job", "#!/bin/sh")]
)
def test_a_shell_script(tmp_path, name, first_line):
    write(tmp_path / name, f'{first_line}\nprintf "[%s]" "$0" "$@" "$APE_ALGO"; cat; exit 7', 0o755)
    printed = "".join(f"[{word}]" for word in (name, *ARGUMENTS, "fp32b"))
    assert outcome(tmp_path, *APE_RUN, "--algo", "FP32B", name, *ARGUMENTS, input="in") == (7, f"{printed}in", "")


@linux
def test_a_binary_by_its_path_or_beside_a_folder_of_its_name(tmp_path):
    (tmp_path / "echo").mkdir()
    for name in ("echo", shutil.which("echo")):
        assert outcome(tmp_path, *APE_RUN, name, "a", "", "b") == (0, "a  b\n", "")


@linux
def test_another_environments_command_keeps_its_python(tmp_path):
    python = tmp_path / "bin/python"
    write(tmp_path / "bin/tool", f"#!{python}\nimport sys; print(sys.executable)", 0o755)
    python.symlink_to(sys.executable)
    assert outcome(tmp_path, *APE_RUN, "bin/tool") == (0, f"{python}\n", "")


@linux
@both_ways
@pytest.mark.parametrize(
    ("name", "status", "cause"),
    [
        ("absent.py", 127, "command not found"),
        ("./absent", 127, "No such file or directory"),
        ("./job", 126, "Permission denied"),
        ("./broken", 126, "Exec format error"),
    ],
)
def test_a_program_that_cannot_start(tmp_path, flags, name, status, cause):
    write(tmp_path / "job", "#!/bin/sh")
    write(tmp_path / "broken", "\x7fELF\0", 0o755)
    assert outcome(tmp_path, *APE_RUN, *flags, name) == (status, "", f"ape: {name}: {cause}\n")


@pytest.mark.parametrize(("words", "cause"), [(("-m",), "needs a program"), (("--algo", "fast", "x.py"), "'fast'")])
def test_a_wrong_command_line(tmp_path, words, cause):
    status, _, errors = outcome(tmp_path, *APE_RUN, *words)
    assert (status, errors.count("\n")) == (2, 1)
    assert cause in errors


def variables(folder, *launcher, **changes):
    return dict(x.split("=", 1) for x in outcome(folder, *launcher, "env", "-0", **changes)[1].split("\0")[:-1])


@linux
@pytest.mark.parametrize("character_type", [None, "C"])
def test_the_environment_keeps_all_that_is_the_users(tmp_path, character_type):
    changes = {"LANG": None, "LC_ALL": None, "LC_CTYPE": character_type, "LD_PRELOAD": "libm.so.6", "PYTHONPATH": ":a"}
    plain, routed = variables(tmp_path, **changes), variables(tmp_path, *APE_RUN, **changes)
    assert routed.pop("PYTHONPATH").partition(os.pathsep)[2] == plain.pop("PYTHONPATH")
    assert plain.pop("LD_PRELOAD") in routed.pop("LD_PRELOAD").replace(":", " ").split()
    changed = {name for name, _ in plain.items() ^ routed.items()}
    assert changed <= {"APE_ALGO", "APE_PYTHON", "LD_LIBRARY_PATH"}  # the last if the library's path has a space


@linux
def test_a_nested_run_adds_nothing(tmp_path):
    assert variables(tmp_path, *APE_RUN, *APE_RUN) == variables(tmp_path, *APE_RUN)


@linux
@both_ways
@pytest.mark.parametrize("ignored", ["", "trap '' HUP INT CHLD;"])
def test_the_program_inherits_the_callers_signals_and_files(tmp_path, flags, ignored):
    shell = ("bash", "-c", f'{ignored} exec "$@" 7<<<seven', "bash")
    program = ("grep", "-hE", "Sig(Blk|Ign)|seven", "/proc/self/status", "/dev/fd/7")
    expected = outcome(tmp_path, *shell, *program)[1]
    assert outcome(tmp_path, *shell, *APE_RUN, *flags, *program)[:2] == (0, expected)
