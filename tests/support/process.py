import os
import subprocess
import sys
import textwrap
from pathlib import Path

import ape


def run_python(code, without=(), **environment):
    """Run code in a fresh interpreter in which the modules `without` cannot be imported, and return its output."""
    source = f"import sys\nsys.modules.update(dict.fromkeys({without!r}))\n{textwrap.dedent(code)}"
    done = subprocess.run(
        [sys.executable, "-c", source],
        cwd=Path(ape.__file__).parents[1],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
