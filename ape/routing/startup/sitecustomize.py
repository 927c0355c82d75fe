"""Python imports this as it starts. Every Python of the program does, so it keeps to the oldest syntax."""

import os
import sys

folder = os.path.dirname(__file__)
try:
    if sys.version_info >= (3, 11):  # noqa: UP036 (ape needs it)
        __import__("ape_import_hook").enable_later()
finally:
    sys.path[:] = [entry for entry in sys.path if entry != folder]

# The user's or the distribution's own takes this module's place. If it fails, or if there is none, the error reaches
# `site` as it would have without ape.
sys.modules.pop("sitecustomize", None)
__import__("sitecustomize")
