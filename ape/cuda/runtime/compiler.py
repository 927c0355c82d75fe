"""The only caller of NVRTC, and the disk cache in front of it."""

import contextlib
import hashlib
import os
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from ape.costs import Card
from ape.cuda import INSTALL_HINT
from ape.cuda.runtime import background, structs
from ape.errors import DeviceError, UnavailableError
from ape.files import locked

_DIGEST_BYTES = hashlib.sha256().digest_size


@dataclass(frozen=True)
class Kernel:
    """The function `name` in `kernels/*/<name>.cu`, with its compile-time parameters."""

    name: str
    defines: tuple[tuple[str, object], ...] = ()
    arguments: type | None = None  # its family, a subclass of `structs.Arguments`

    @classmethod
    def of(cls, name: str, arguments: type | None = None, /, **defines: object) -> "Kernel":
        return cls(name, tuple(defines.items()), arguments)

    @property
    def description(self) -> bytes:
        """The text by which libape knows it: lines of its name, its family and its parameters."""
        family = self.arguments.__name__ if self.arguments else ""
        return "\n".join([self.name, family, *(f"{name}={value}" for name, value in self.defines)]).rstrip().encode()

    @classmethod
    def described(cls, description: bytes) -> "Kernel":
        """Return a kernel that compiles as the one with this description does."""
        name, family, *defines = *description.decode().split("\n"), ""
        return cls.of(name, structs.FAMILIES[family] if family else None, **dict(x.split("=", 1) for x in defines if x))


@cache
def _nvrtc() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError, OSError) as error:
        raise UnavailableError(f"NVRTC cannot be loaded ({str(error).splitlines()[0]}): {INSTALL_HINT}") from error
    return nvrtc


def version() -> tuple[int, int]:
    _, major, minor = _nvrtc().nvrtcVersion()
    return major, minor


@cache
def known_capabilities() -> frozenset[tuple[int, int]]:
    return frozenset(divmod(number, 10) for number in _nvrtc().nvrtcGetSupportedArchs()[1])


def target(card: Card) -> str:
    """Return the architecture to compile for. A card that NVRTC does not know gets PTX, which its driver compiles."""
    known = known_capabilities()
    if card.capability in known:
        return card.architecture
    older = (9, 0) if card.has_clusters else (8, 0)
    if older not in known:
        raise UnavailableError("NVRTC {}.{} cannot compile for the {}: {}".format(*version(), card.name, INSTALL_HINT))
    return "compute_{}{}".format(*older)


@cache
def _sources() -> dict[str, bytes]:
    folder = Path(__file__).parents[1] / "kernels"
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in sorted(folder.glob("*/*.cu*"))}


def _options(kernel: Kernel, architecture: str) -> list[bytes]:
    # Splitting needs subnormals, and only the fused multiply-adds that the source spells out.
    arithmetic = "-ftz=false", "-fmad=false"
    options = [f"-arch={architecture}", "-std=c++17", "-default-device", *arithmetic, "--ptxas-options=-v"]
    if version() >= (12, 9):  # a second cache would hold the same cubins, and a hit in it returns no report
        options.append("--no-cache")
    return [option.encode() for option in (*options, *(f"-D{name}={value}" for name, value in kernel.defines))]


def compile_kernel(kernel: Kernel, architecture: str) -> tuple[bytes, str]:
    """Return the cubin, or PTX for a virtual architecture, and the compiler's report. Needs no GPU."""
    nvrtc, sources = _nvrtc(), {**_sources(), "generated/structs.cuh": structs.header(kernel.arguments)}
    file = next(name for name in sources if name.endswith(f"/{kernel.name}.cu"))
    names = [name.encode() for name in sources]
    status, program = nvrtc.nvrtcCreateProgram(sources[file], file.encode(), len(names), [*sources.values()], names)
    if status:
        raise DeviceError(f"NVRTC cannot open {file}: {status.name}")
    try:
        options = _options(kernel, architecture)
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        report = log.rstrip(b"\0").decode(errors="replace")
        if status:
            raise DeviceError(f"NVRTC {version()} cannot compile {file} for {architecture}:\n{report}")
        form = "PTX" if architecture.startswith("compute_") else "CUBIN"
        image = bytearray(getattr(nvrtc, f"nvrtcGet{form}Size")(program)[1])
        getattr(nvrtc, f"nvrtcGet{form}")(program, image)
        return bytes(image), report
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def cache_folder() -> Path:
    if chosen := os.environ.get("APE_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "ape"


def _path(kernel: Kernel, architecture: str) -> Path:
    key = repr((kernel.name, _options(kernel, architecture), version(), structs.header(kernel.arguments))).encode()
    key += b"".join(name.encode() + source for name, source in _sources().items())
    return cache_folder() / "kernels" / f"{kernel.name}-{hashlib.sha256(key).hexdigest()[:32]}"


def cached(kernel: Kernel, architecture: str) -> bytes | None:
    """Return the compiled kernel, if the cache holds it undamaged."""
    with contextlib.suppress(OSError):
        stored = _path(kernel, architecture).read_bytes()
        if hashlib.sha256(stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
            return stored[_DIGEST_BYTES:]
    return None


def cubin(kernel: Kernel, architecture: str) -> bytes:
    """Return the compiled kernel. A cache that is damaged or cannot be written costs only a compile.

    Of several processes that need it at once, one compiles it, in a folder that the others wait to lock.
    """
    if image := cached(kernel, architecture):
        return image
    path = _path(kernel, architecture)
    workshop = path.with_suffix(".compiling")
    with contextlib.suppress(OSError):
        workshop.mkdir(parents=True, exist_ok=True)
    with locked(workshop):
        if not (image := cached(kernel, architecture)):
            image, _ = compile_kernel(kernel, architecture)
            with contextlib.suppress(OSError), tempfile.TemporaryDirectory(dir=path.parent) as folder:
                draft = Path(folder) / path.name
                draft.write_bytes(hashlib.sha256(image).digest() + image)
                draft.replace(path)
        with contextlib.suppress(OSError):
            workshop.rmdir()
    return image


def side_by_side(kernels: list[Kernel], architecture: str) -> Iterator[bytes]:
    """Yield `cubin` of each kernel, from several threads. If the caller stops early, few more are begun."""
    _sources()  # read here, or else every thread would read them all at once
    running: deque[Callable[[], bytes]] = deque()
    for kernel in kernels:
        running.append(background.start(cubin, kernel, architecture))
        if len(running) > 2 * (os.cpu_count() or 1):
            yield running.popleft()()
    yield from (result() for result in running)


def cubins(kernels: list[Kernel], architecture: str) -> list[bytes]:
    """Return the compiled kernels. If any must be compiled first, a line on the terminal says so."""
    images = {kernel: image for kernel in kernels if (image := cached(kernel, architecture))}
    missing = [kernel for kernel in kernels if kernel not in images]
    if missing and os.isatty(2):
        names = ", ".join(dict.fromkeys(kernel.name for kernel in missing))
        print(f"ape: compiling kernels, which later runs will find in the cache: {names}", file=sys.stderr)
    images.update(zip(missing, side_by_side(missing, architecture), strict=True))
    return [images[kernel] for kernel in kernels]
