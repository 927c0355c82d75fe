"""The 64-bit words in which Python and the library talk. src/words.h describes them."""

import struct
from collections.abc import Iterator


def words(*values: int) -> bytes:
    return struct.pack(f"{len(values)}q", *values)


def bits(value: float) -> int:
    """Return the word that holds this double."""
    return struct.unpack("q", struct.pack("d", value))[0]  # type: ignore[no-any-return]


def text(content: bytes) -> bytes:
    return words(len(content)) + content + bytes(8 - len(content) % 8)


def texts(data: bytes) -> Iterator[bytes]:
    """Read texts that follow each other."""
    at = 0
    while at < len(data):
        (size,) = struct.unpack_from("q", data, at)
        yield data[at + 8 : at + 8 + size]
        at += 8 * (size // 8 + 2)
