"""What planning knows about a GPU. Pure: nothing here touches a device."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

# The H200's, on which the cost models were fitted.
_SMS, _CLOCK, _BANDWIDTH = 132, 1.98e9, 4.8e12

# One multiprocessor's work in a cycle, relative to an H200's, by compute capability: FP32, and 16-bit tensor products
# with FP32 sums. The figures follow from NVIDIA's data sheets. Any other card counts as a GeForce one.
_PER_CYCLE = {(8, 0): (0.5, 0.5), (9, 0): (1, 1), (10, 0): (1, 2), (10, 3): (1, 2)}
_GEFORCE = (1, 0.125)

# The same for FP64.
_FP64_PER_CYCLE, _GEFORCE_FP64 = {(8, 0): 0.5, (9, 0): 1, (10, 0): 0.5}, 1 / 64

# The Hopper cards that are sold with slower tensor cores or FP64 units, which no attribute of the driver shows.
_CUT_DOWN = {"H20": (0.25, 1 / 64), "H800": (1, 1 / 64)}


class Rates(NamedTuple):
    """Relative to an H200's."""

    fp32: float  # of the whole card, as are the next two
    tensor: float
    memory: float
    tensor_per_sm: float
    fp64_per_sm: float  # on Hopper
    fp64: float  # of the whole card


@dataclass(frozen=True)
class Card:
    name: str
    capability: tuple[int, int]
    sms: int
    clock: float = _CLOCK  # in hertz
    bandwidth: float = _BANDWIDTH  # in bytes a second
    has_memory_pools: bool = True

    @property
    def architecture(self) -> str:
        return "sm_90a" if self.capability == (9, 0) else "sm_{}{}".format(*self.capability)

    @property
    def has_clusters(self) -> bool:
        """Thread block clusters, and overlapping launches, which came with them."""
        return self.capability >= (9, 0)

    @cached_property
    def rates(self) -> Rates:
        share, clock = self.sms / _SMS, self.clock / _CLOCK
        fp32, tensor = _PER_CYCLE.get(self.capability, _GEFORCE)
        cut, fp64 = next((_CUT_DOWN[word] for word in re.findall(r"\w+", self.name) if word in _CUT_DOWN), (1, 1))
        # A MIG slice may report the whole card's bus, but a multiprocessor draws at most twice its usual share.
        memory = min(round(self.bandwidth / _BANDWIDTH, 2), 2 * share)
        doubles = share * clock * fp64 * _FP64_PER_CYCLE.get(self.capability, _GEFORCE_FP64)
        return Rates(share * clock * fp32, share * clock * tensor * cut, memory, clock * tensor * cut, fp64, doubles)
