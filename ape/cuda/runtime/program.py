"""All the work of a plan, as data. `encoding` turns a program into the bytes that libape runs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from ape.arrays import round_up
from ape.cuda.runtime.compiler import Kernel
from ape.cuda.runtime.cublas import Gemm
from ape.problem import Operands, Outcome


class Ref(NamedTuple):
    """An entry of the call's `Operands`, plus an offset. With no entry, it is a constant."""

    operand: str | None
    offset: int = 0


def in_workspace(offset: int) -> Ref:
    return Ref("workspace", offset)


ZERO, ONE = Ref(None, 0), Ref(None, 1)


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    operands: tuple[str, ...]  # that fill its first argument
    args: Any  # its second, of the type `kernel.arguments`
    grid: tuple[int, int]
    threads: int
    shared_bytes: int = 0
    cluster_size: int = 1


class GemmCall(NamedTuple):
    """A GEMM, at these offsets from the call's `a`, `b` and `out`."""

    gemm: Gemm
    a: int = 0
    b: int = 0
    out: int = 0
    repeats: int = 1  # each moves on by the next two
    operand_step: int = 0
    out_step: int = 0
    pieces: tuple[int, int] = (0, 0)  # of A and of B, that it multiplies
    weight: float = 1  # that multiplies the call's `alpha`


@dataclass(frozen=True)
class Gemms:
    """Calls of cuBLAS. The first that reaches a result takes the call's `beta`, and later ones add to it."""

    calls: tuple[GemmCall, ...]
    scratch: int  # workspace offset of cuBLAS's own
    scratch_bytes: int
    piece_counts: int | None = None  # workspace offset. If given, the host waits for them, and skips empty pieces.


@dataclass(frozen=True)
class BlasCall:
    """A call of any other of cuBLAS's routines, whose own workspace starts where the program's does."""

    function: str
    arguments: tuple[Ref, ...]  # after the handle. `alpha` and `beta` stand for pointers to those scalars.
    is_double: bool
    is_pedantic: bool
    scratch_bytes: int


@dataclass(frozen=True)
class Fill:
    """Set some 32-bit words of the workspace to a copy of others, or to zero."""

    offset: int
    words: int
    source: Ref | None = None


@dataclass(frozen=True)
class CheckOverflow:
    """Wait for the device, and raise if this word of the workspace is set."""

    offset: int
    dtype: str  # of the result


@dataclass(frozen=True)
class Rebound:
    """Steps that see other addresses and scalars than the call's own."""

    bindings: Mapping[str, Ref]
    steps: tuple["Step", ...]
    unless_in_place: bool = False  # whether to skip them if `c` is then `out`


@dataclass(frozen=True)
class Repeat:
    """Steps that run several times. After each turn some addresses move on, by these many bytes."""

    count: int
    advances: Mapping[str, int]
    steps: tuple["Step", ...]


@dataclass(frozen=True)
class Skippable:
    """Steps that are needless, but harmless, if this word of the workspace is set. The host may wait to find out."""

    offset: int
    patience: float  # the longest wait, in seconds
    steps: tuple["Step", ...]


class HostStep(Protocol):
    """Work on host arrays. Only Python has those, so a program with such a step has no encoding."""

    def run(self, operands: Operands, log: list[Outcome] | None) -> None: ...


class OutcomeReader(Protocol):
    """How `explain` learns what a run did."""

    @property
    def place(self) -> tuple[int, int]:
        """The workspace offset of the 32-bit words that say so, and their number."""

    def outcome(self, words: list[int], counted: int) -> Outcome:
        """`counted` is what the kernels added to `Operands.counter`."""


@dataclass(frozen=True)
class Program:
    """Steps that write only the results and the workspace. As a step of another, it shares that one's workspace."""

    steps: tuple["Step", ...]
    workspace: int = 0  # in bytes
    reader: OutcomeReader | None = field(default=None, compare=False)  # no part of the work, and so never encoded

    def launches(self, steps: tuple["Step", ...] | None = None) -> Iterator[Launch]:
        for step in self.steps if steps is None else steps:
            match step:
                case Launch():
                    yield step
                case Rebound() | Repeat() | Skippable() | Program():
                    yield from self.launches(step.steps)


Step = Launch | Gemms | BlasCall | Fill | CheckOverflow | Rebound | Repeat | Skippable | Program | HostStep


def rebound(*steps: Step, **bindings: Ref) -> Rebound:
    return Rebound(bindings, steps)


def moved(step: Step, **offsets: int) -> Step:
    """Return the step, on addresses that lie these many bytes further on."""
    bindings = {name: Ref(name, offset) for name, offset in offsets.items() if offset}
    return Rebound(bindings, (step,)) if bindings else step


class Arena:
    """Hands out offsets into a workspace."""

    def __init__(self, size: int = 0) -> None:
        self.size = size

    def take(self, n_bytes: int) -> int:
        offset = self.size
        self.size += round_up(n_bytes, 256)  # cuBLAS wants this alignment
        return offset
