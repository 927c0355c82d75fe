"""Replacing a file that a user keeps."""

import contextlib
import os
import shutil
import sys
import tempfile
from pathlib import Path


def replace_text(path: Path, text: str) -> None:
    """Write the whole file or none of it. It keeps its group, owner, mode and access list, where those may be set."""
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
                shutil.copystat(path, draft)  # before writing, which renews the time that this copies too
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
