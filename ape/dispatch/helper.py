"""The helper process, which plans for a program that is not Python. native/src/helper.c starts it."""

import contextlib
import socket
import struct
import sys

from ape.dispatch import questions
from ape.errors import UnavailableError
from ape.native import build
from ape.native.words import words


def serve(descriptor: int, identity: str) -> None:
    """Answer on this socket until the host has gone. `identity` is that of the host's library."""
    mismatch = identity != build.identity() and UnavailableError(
        f"This program's libape belongs to another release than the ape package in {build.FOLDER.parent}, which "
        f"{sys.executable} imports. Link the library that `ape config` names, or set APE_PYTHON."
    )
    with (
        socket.socket(fileno=descriptor) as host,
        host.makefile("rb") as incoming,
        contextlib.suppress(ConnectionError),
    ):
        while len(head := incoming.read(8)) == 8:
            question = incoming.read(8 * struct.unpack("q", head)[0])
            reply = questions.failure(mismatch) if mismatch else questions.answer(question)
            host.sendall(words(len(reply) // 8) + reply)
