"""The build hook: compile libape in the source tree, so that a clone works in place, and put it in the wheel."""

import os
import platform
import runpy
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import platform_tags


class LibraryHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        native = runpy.run_path(str(Path(self.root, "ape/native/build.py")))
        if not native["IS_SUPPORTED"]:
            return
        native["build"]()
        # Only Zig aims at an old glibc. Another compiler's library may need this machine's.
        portable = f"manylinux_{native['OLDEST_GLIBC'].replace('.', '_')}_{platform.machine()}"
        is_portable = not os.environ.get("CC") and portable in platform_tags()
        build_data["tag"] = f"py3-none-{portable if is_portable else f'linux_{platform.machine()}'}"
        build_data["pure_python"] = False
        build_data["artifacts"].append("/ape/native/lib/libape.so")
