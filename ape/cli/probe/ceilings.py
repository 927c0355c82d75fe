"""The most that the card does: multiply-adds of each type, bytes of memory, and launches."""

import statistics
from dataclasses import dataclass
from functools import partial

import numpy as np

from ape.cli.probe.rig import STORAGE, STREAM, Rig, random_values
from ape.cuda.runtime import Kernel
from ape.measure.timing import wall_seconds

_RATE_THREADS = 512
_RATE_WORDS = 8192
_TRIAL_ROUNDS = 32
_RATE_SECONDS = 2e-3  # a burst, like the launches that are compared with it

_MEMORY_THREADS = 256
_VECTORS_PER_THREAD = 4
_MEMORY_BYTES = 512 << 20
_TRAFFIC = {"read": (1, 0), "write": (0, 1), "copy": (1, 1)}

_LAUNCHES = 200


@dataclass(frozen=True)
class Unit:
    """The hardware that multiplies one type."""

    name: str
    dtype: np.dtype
    instruction: str

    @property
    def per_round(self) -> int:
        """The multiply-adds of one thread in one round of the kernel."""
        return 512 if self.name in ("fp32", "fp64") else 512 * 32 // self.dtype.itemsize

    @property
    def kernel(self) -> Kernel:
        sizes = {"THREADS": _RATE_THREADS, "WORDS": _RATE_WORDS, "PER_ROUND": self.per_round}
        return Kernel.of("probe_rate", TYPE=self.name.capitalize(), WGMMA=int(self.instruction == "wgmma"), **sizes)


def tensor_instruction(architecture: str) -> str:
    return "wgmma" if architecture == "sm_90a" else "mma.sync"


def units(architecture: str) -> list[Unit]:
    narrow = {**STORAGE, "int8": np.dtype(np.int8)}
    return [
        *(Unit(name, dtype, tensor_instruction(architecture)) for name, dtype in narrow.items()),
        Unit("fp64", np.dtype(np.float64), "mma.sync"),
        Unit("fp32", np.dtype(np.float32), "fma"),
    ]


def _memory_kernel(reads: int, writes: int) -> Kernel:
    sizes = {"THREADS": _MEMORY_THREADS, "PER_THREAD": _VECTORS_PER_THREAD}
    return Kernel.of("probe_memory", READS=reads, WRITES=writes, **sizes)


def kernels(architecture: str) -> list[Kernel]:
    memory = [_memory_kernel(*traffic) for traffic in (*_TRAFFIC.values(), (0, 0))]
    return [*(unit.kernel for unit in units(architecture)), *memory]


def rate(rig: Rig, unit: Unit) -> float:
    """Measure the unit's operations a second, where a multiply-add is two."""
    blocks = rig.gpu.card.sms
    with rig.scope():
        random = rig.filled(4 * _RATE_WORDS, random_values(unit.dtype, 4 * _RATE_WORDS))
        totals = rig.allocate(8 * blocks * _RATE_THREADS)

        def seconds(rounds: int) -> float:
            return rig.seconds([rig.launcher(unit.kernel, blocks, _RATE_THREADS, random, totals, rounds)])[0]

        rounds = max(_TRIAL_ROUNDS, round(_TRIAL_ROUNDS * _RATE_SECONDS / seconds(_TRIAL_ROUNDS)))
        return 2 * unit.per_round * rounds * blocks * _RATE_THREADS / seconds(rounds)


def bandwidth(rig: Rig) -> dict[str, float]:
    """Measure the memory's bytes a second. A copy counts what it reads and what it writes."""
    blocks, found = _MEMORY_BYTES // (16 * _VECTORS_PER_THREAD * _MEMORY_THREADS), {}
    with rig.scope():
        source = rig.filled(_MEMORY_BYTES, random_values(np.dtype(np.float32), 1 << 16))
        target = rig.allocate(_MEMORY_BYTES)
        for name, traffic in _TRAFFIC.items():
            (seconds,) = rig.seconds([rig.launcher(_memory_kernel(*traffic), blocks, _MEMORY_THREADS, source, target)])
            found[name] = sum(traffic) * _MEMORY_BYTES / seconds
    return found


def launch_cost(rig: Rig) -> dict[str, float]:
    """Measure an empty kernel's seconds: for the host to queue it, for the GPU to run it, and for both with a wait."""
    launch = rig.launcher(_memory_kernel(0, 0), 1, 32, 0, 0)
    wait = partial(rig.gpu.wait, STREAM)

    def many() -> None:
        for _ in range(_LAUNCHES):
            launch()

    def to_queue() -> float:
        wait()
        return wall_seconds(launch, calls=_LAUNCHES)

    return {
        "gpu": rig.seconds([many], delay=100)[0] / _LAUNCHES,
        "host": statistics.median(to_queue() for _ in range(5)),
        "round_trip": statistics.median(wall_seconds(launch, wait) for _ in range(_LAUNCHES)),
    }
