"""What planning knows about a GPU. Pure: nothing here touches a device."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

_CLOCK, _BANDWIDTH = 1.98e9, 4.8e12  # those of `H200`

SHARED_BYTES = 227 << 10  # the most shared memory that a block can have on Hopper
MAX_CLUSTER_SIZE = 8  # the largest portable cluster
CLUSTER_SIZES = range(1, MAX_CLUSTER_SIZE + 1)


class _PerCycle(NamedTuple):
    """One multiprocessor's work in a cycle, relative to an H200's. The figures follow from NVIDIA's data sheets."""

    fp32: float
    tensor: float  # 16-bit products with FP32 sums
    int8: float
    fp64: float  # on the tensor cores, where those are faster


_GEFORCE = _PerCycle(1, 1 / 8, 1 / 4, 1 / 64)  # also the default for a card that is not listed
_BY_CAPABILITY = {
    (8, 0): _PerCycle(1 / 2, 1 / 2, 1 / 2, 1 / 2),
    (9, 0): _PerCycle(1, 1, 1, 1),
    (10, 0): _PerCycle(1, 2, 2, 1 / 2),
    (10, 3): _PerCycle(1, 2, 1 / 16, 1 / 64),
}

# The cards that differ from others of their capability, which no attribute of the driver shows.
_BY_NAME = {
    "H20": _PerCycle(1, 1 / 4, 1 / 4, 1 / 64),
    "H800": _PerCycle(1, 1, 1, 1 / 64),
    "L4": _GEFORCE._replace(tensor=1 / 4),
    "L40S": _GEFORCE._replace(tensor=1 / 4),
}


class Rates(NamedTuple):
    """A card's rates, relative to an H200's."""

    fp32: float  # this and the next four are the whole card's
    tensor: float
    int8: float
    fp64: float
    memory: float
    tensor_per_sm: float
    fp64_per_sm: float  # in a cycle


@dataclass(frozen=True)
class Card:
    name: str
    capability: tuple[int, int]
    sms: int
    clock: float = _CLOCK  # in hertz
    bandwidth: float = _BANDWIDTH  # in bytes a second
    has_memory_pools: bool = True
    counted_clusters: tuple[int, ...] = ()  # `resident_clusters`, if the card itself has been asked
    memory: int = 80 << 30  # in bytes

    @property
    def is_hopper(self) -> bool:
        return self.capability == (9, 0)

    @cached_property
    def resident_clusters(self) -> tuple[int, ...]:
        """How many clusters of each of the `CLUSTER_SIZES` run at once. It varies between cards of one model."""
        typical = (
            self.sms // size if size <= 2 else self.sms * 9 // (10 * size) - (size > 4) for size in CLUSTER_SIZES
        )
        return self.counted_clusters or tuple(typical)

    @property
    def architecture(self) -> str:
        return "sm_90a" if self.is_hopper else "sm_{}{}".format(*self.capability)

    @property
    def has_clusters(self) -> bool:
        """Whether the card has thread block clusters, and the overlapping launches that came with them."""
        return self.capability >= (9, 0)

    @cached_property
    def rates(self) -> Rates:
        share, clock = self.sms / H200.sms, self.clock / _CLOCK
        named = (_BY_NAME[word] for word in re.findall(r"\w+", self.name) if word in _BY_NAME)
        own = next(named, _BY_CAPABILITY.get(self.capability, _GEFORCE))
        fp32, tensor, int8, fp64 = (share * clock * rate for rate in own)
        # A MIG slice may report the whole card's bus, but a multiprocessor draws at most twice its usual share.
        memory = min(round(self.bandwidth / _BANDWIDTH, 2), 2 * share)
        return Rates(fp32, tensor, int8, fp64, memory, clock * own.tensor, own.fp64)


H200 = Card("H200", (9, 0), 132)  # on which the cost models were fitted
