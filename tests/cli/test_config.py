"""`ape config`, the CMake and pkg-config files that it points to, and the console script."""

import os
import shutil
import subprocess
import sys
import tomllib

import pytest

import ape
from ape.cli.main import main
from ape.native import build
from tests.native.test_headers import need
from tests.support.process import ROOT

pytestmark = pytest.mark.skipif(not build.IS_SUPPORTED, reason="libape needs Linux")

PROGRAM = "#include <ape.h>\nint main(void) { return !apeGetLastError(); }\n"


@pytest.fixture
def moved(tmp_path, monkeypatch):
    """A copy of the library's folder, at a path with a space, and a program beside it."""
    folder = shutil.copytree(build.FOLDER, tmp_path / "my packages/ape/native")
    shutil.copy(ape.__file__, folder.parent)
    monkeypatch.setattr(build, "FOLDER", folder)
    monkeypatch.setattr(build, "LIBRARY", folder / "lib/libape.so")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "program.c").write_text(PROGRAM)
    return folder


@pytest.fixture
def config(moved, capsys):
    def config(*flags):
        assert main(["config", *flags]) == 0
        return capsys.readouterr().out.removesuffix("\n")

    return config


def output(*words, **environment):
    done = subprocess.run(words, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def cmake_project(version, *lines):
    start = "cmake_minimum_required(VERSION 3.19)", f"project(program {'C' if lines else 'NONE'})"
    with open("CMakeLists.txt", "w") as file:
        print(*start, f"find_package(ape {version} REQUIRED)", *lines, sep="\n", file=file)


def test_flags_combine(config, moved):
    flags = f"{config('--cflags')} {config('--libs')}"
    assert config("--libs", "--cflags") == flags
    lines = config("--pkg-config-dir", "--cmake-dir", "--libs", "--cflags").splitlines()
    assert lines == [flags, str(moved / "cmake"), str(moved / "pkgconfig")]


def test_the_flags_build_a_program_that_finds_the_library(config):
    need("gcc")
    output("sh", "-c", f"gcc program.c {config('--cflags', '--libs')} && ./a.out")


def test_pkg_config(config):
    need("gcc", "pkg-config")
    path = config("--pkg-config-dir")
    assert output("pkg-config", "--modversion", "ape", PKG_CONFIG_PATH=path) == ape.__version__
    flags = output("pkg-config", "--cflags", "--libs", "ape", PKG_CONFIG_PATH=path)
    output("sh", "-c", f"gcc program.c {flags} && ./a.out")


def test_cmake(config):
    need("cc", "cmake", "make")
    lines = "find_package(ape)", "add_executable(program program.c)", "target_link_libraries(program ape::ape)"
    cmake_project(f"{ape.__version__} EXACT", *lines)
    output("cmake", "-B", "build", f"-Dape_DIR={config('--cmake-dir')}")
    output("cmake", "--build", "build")
    output("build/program")


@pytest.mark.parametrize(
    ("version", "is_found"),
    [("", True), ("0.1", True), ("0.1...99", True), ("99", False), ("0.1 EXACT", False), ("0.0...0.1", False)],
)
def test_cmake_compares_versions(config, version, is_found):
    need("cmake", "make")
    cmake_project(version)
    done = subprocess.run(["cmake", "-B", "build", f"-Dape_DIR={config('--cmake-dir')}"], capture_output=True)
    assert (done.returncode == 0) == is_found


def test_it_needs_a_flag(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["config"])
    assert "--cflags" in capsys.readouterr().err


@pytest.mark.parametrize("cause", ["is not built", "was built from other sources", "needs Linux"])
def test_a_missing_library_is_one_line(moved, monkeypatch, capsys, cause):
    if cause == "is not built":
        build.LIBRARY.unlink()
    elif cause == "needs Linux":
        monkeypatch.setattr(build, "IS_SUPPORTED", False)
    else:
        (moved / "src/new.c").touch()
    assert main(["config", "--libs"]) == 1
    printed, error = capsys.readouterr()
    assert (printed, error.count("\n")) == ("", 1)
    assert cause in error


@pytest.mark.parametrize(
    ("compiler", "cause"), [("absent-cc", "absent-cc, cannot be run"), ("false", "did not compile")]
)
def test_a_failed_build_says_why_and_keeps_the_library(moved, monkeypatch, compiler, cause):
    monkeypatch.setenv("CC", compiler)
    with pytest.raises(build.BuildError, match=cause):
        build.build(build.LIBRARY)
    assert build.is_current()
    assert {x.name for x in build.LIBRARY.parent.iterdir()} == {build.LIBRARY.name, build.INTERPOSER.name}


@pytest.mark.parametrize("words", ["run -m program x", "run program.py", "run -m absent", "config", "--help"])
def test_the_console_script_is_the_same_as_the_module(tmp_path, words):
    module, function = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]["ape"].split(":")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/ape").write_text(f"import sys\nfrom {module} import {function}\nsys.exit({function}())")
    (tmp_path / "program.py").write_text("import sys\nprint(sys.path, sys.argv)\nsys.exit(3)")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))}
    script, module = (
        subprocess.run([sys.executable, *start, *words.split()], cwd=tmp_path, env=environment, capture_output=True)
        for start in (["bin/ape"], ["-m", "ape"])
    )
    assert (script.returncode, script.stdout, script.stderr) == (module.returncode, module.stdout, module.stderr)
