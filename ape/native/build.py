"""Compiling libape. `python ape/native/build.py` builds it in place.

The build hook runs this file without importing ape, so it imports the standard library alone.
"""

import hashlib
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

FOLDER = Path(__file__).resolve().parent
LIBRARY = FOLDER / "lib" / "libape.so"
INTERPOSER = LIBRARY.with_name("libape-interposer.so")
IS_SUPPORTED = sys.platform == "linux" and os.uname().machine in ("x86_64", "aarch64")
OLDEST_GLIBC = "2.28"


class BuildError(RuntimeError):
    """The library could not be compiled."""


def sources() -> list[Path]:
    return sorted(FOLDER.glob("src/*.c"))


def identity() -> str:
    """Return a digest of the sources and headers, which the library holds as the string APE_IDENTITY."""
    digest = hashlib.sha256()
    for path in sorted(x for x in FOLDER.glob("*/*") if x.suffix in (".c", ".h", ".hpp", ".map")):
        content = path.read_bytes()
        digest.update(f"{path.relative_to(FOLDER)}\0{len(content)}\0".encode() + content)
    return digest.hexdigest()[:16]


def compiler() -> list[str]:
    """Return the words of $CC, or else of Zig's C compiler, aimed at any processor of this kind and an old glibc."""
    if words := shlex.split(os.environ.get("CC", "")):
        return words
    target = f"{os.uname().machine}-linux-gnu.{OLDEST_GLIBC}"
    return [sys.executable, "-m", "ziglang", "cc", "-target", target, "-mcpu=baseline"]


def flags() -> list[str]:
    return [
        *("-std=c11", "-O2", "-fPIC", "-fvisibility=hidden", "-fno-fast-math", "-ffp-contract=off"),
        "-fexceptions",  # so that the gate's cleanups run when one of PyTorch's exceptions passes
        *("-D_GNU_SOURCE", f"-I{FOLDER / 'include'}", f'-DAPE_IDENTITY="{identity()}"'),
    ]


def build(target: Path = LIBRARY, extra_flags: Sequence[str] = ()) -> None:
    """Compile the library into `target`, and the interposer beside it. Each is replaced whole or not at all."""
    _link(target, [*extra_flags, *map(str, sources())])
    versions, beside = f"-Wl,--version-script={FOLDER / 'interposer/versions.map'}", "-Wl,-rpath,$ORIGIN"
    own = map(str, sorted(FOLDER.glob("interposer/*.c")))
    _link(target.with_name(INTERPOSER.name), [*extra_flags, *own, versions, beside, str(target)])


def _link(target: Path, arguments: list[str]) -> None:
    import subprocess
    import tempfile

    advice = "Set CC to a C11 compiler, or unset it and run `pip install ziglang`."
    linking = ["-shared", f"-Wl,-soname,{target.name}", "-Wl,-z,nodelete", "-ldl", "-lpthread"]
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        draft = Path(folder) / target.name
        command = [*compiler(), *flags(), *arguments, "-o", str(draft), *linking]
        try:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        except OSError as error:
            raise BuildError(f"libape's compiler, {command[0]}, cannot be run: {error.strerror}. {advice}") from None
        if done.returncode:
            raise BuildError(f"libape did not compile. {advice}\n$ {shlex.join(command)}\n{done.stderr.strip()}")
        draft.replace(target)


def is_current() -> bool:
    """Return whether the library has been built, and from the sources as they are now."""
    return LIBRARY.exists() and INTERPOSER.exists() and identity().encode() in LIBRARY.read_bytes()


if __name__ == "__main__":
    try:
        build()
    except BuildError as failure:
        sys.exit(str(failure))
