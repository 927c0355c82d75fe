"""The results of the APE paper, measured again through the public interface. `python -m paper_repro` runs them all."""

import importlib.util
import sys

if _missing := [name for name in ("ape", "torch", "matplotlib") if not importlib.util.find_spec(name)]:
    sys.exit(f'These scripts need {" and ".join(_missing)}. From the repository root: pip install ".[repro]"')
