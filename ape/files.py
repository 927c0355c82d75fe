"""Replacing a file that a user keeps, and taking turns with other processes."""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path


def replace_text(path: Path, text: str) -> None:
    """Write the whole file or none of it, and keep its group, owner, mode and access list where those may be set."""
    path = Path(os.path.realpath(path))  # a link stays a link
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder) / path.name
        with draft.open("w", encoding="utf-8") as file:
            if sys.platform != "win32":
                with contextlib.suppress(OSError):
                    os.chown(draft, -1, path.stat().st_gid)
                with contextlib.suppress(OSError):
                    os.chown(draft, path.stat().st_uid, -1)
            with contextlib.suppress(OSError):
                shutil.copystat(path, draft)  # this copies the old time too, so the write must come after it
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the folder's lock, where it exists and its file system has locks."""
    with contextlib.ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with contextlib.suppress(OSError):
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # or a forked child would keep it locked
        yield
