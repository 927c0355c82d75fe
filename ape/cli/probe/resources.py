"""The registers and the spills of a kernel: from the driver, or without one from its cubin."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from ape.cuda.runtime import Gpu, Kernel, check

_SIZED = 4  # the one form of attribute that has a payload
_FRAME_SIZE, _REGISTER_COUNT = 0x11, 0x2F


class Resources(NamedTuple):
    """What one thread of a kernel takes. A field is None where a cubin does not say."""

    registers: int | None
    spill_bytes: int | None  # all of its local memory, so an array that cannot live in registers counts too


def from_driver(gpu: Gpu, kernel: Kernel) -> Resources:
    function, names = gpu.function(kernel), gpu.cuda.CUfunction_attribute
    wanted = names.CU_FUNC_ATTRIBUTE_NUM_REGS, names.CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES
    return Resources(*(int(check(gpu.cuda.cuFuncGetAttribute(name, function))) for name in wanted))


def from_cubin(image: bytes) -> Resources:
    attributes = list(_attributes(_section(image, b".nv.info")))

    def largest(wanted: int) -> int | None:
        """Return an attribute's largest value. Each function has a record: its symbol, and then the value."""
        return max((int.from_bytes(data[4:8], "little") for code, data in attributes if code == wanted), default=None)

    return Resources(largest(_REGISTER_COUNT), largest(_FRAME_SIZE))


def _section(image: bytes, name: bytes) -> bytes:
    """Return the named section of a 64-bit ELF file, or no bytes if it has none."""
    table, entry_bytes, count, names_index = struct.unpack_from("<Q10x3H", image, 0x28)
    headers = [struct.unpack_from("<I20x2Q", image, table + i * entry_bytes) for i in range(count)]
    _, names, _ = headers[names_index]
    return next((image[at : at + size] for i, at, size in headers if image.startswith(name + b"\0", names + i)), b"")


def _attributes(section: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at + 4 <= len(section):
        form, code, size = struct.unpack_from("<BBH", section, at)
        at += 4
        if form == _SIZED:
            yield code, section[at : at + size]
            at += size
