"""The helper process, which plans for a program that is not Python. native/src/helper.c starts it."""

import contextlib
import select
import signal
import socket
import struct
import sys
import threading

from ape.dispatch import questions
from ape.errors import UnavailableError
from ape.native import build
from ape.native.words import words


def _end_with_the_host(descriptor: int) -> None:
    """End this process once the host has hung up, even in the middle of a compile."""
    watch = select.poll()
    watch.register(descriptor, select.POLLRDHUP)
    watch.poll()
    signal.raise_signal(signal.SIGKILL)


def serve(descriptor: int, identity: str) -> None:
    """Answer on this socket until the host has gone. `identity` is that of the host's library."""
    mismatch = identity != build.identity() and UnavailableError(
        f"This program's libape belongs to another release than the ape package in {build.FOLDER.parent}, which "
        f"{sys.executable} imports. Link the library that `ape config` names, or set APE_PYTHON."
    )
    threading.Thread(target=_end_with_the_host, args=[descriptor], daemon=True).start()
    with (
        socket.socket(fileno=descriptor) as host,
        host.makefile("rb") as incoming,
        contextlib.suppress(ConnectionError),
    ):
        while len(head := incoming.read(8)) == 8:
            question = incoming.read(8 * struct.unpack("q", head)[0])
            reply = questions.failure(mismatch) if mismatch else questions.answer(question)
            host.sendall(words(len(reply) // 8) + reply)
