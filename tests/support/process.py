"""Running Python in a fresh process."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]


def python(*arguments, status=0, **environment):
    """Run from the repository's root, and return what it printed, followed by its errors if it was meant to fail."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": path, **environment}
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], cwd=ROOT, env=environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done.stdout + done.stderr * bool(status)


def run_python(code, without=(), **environment):
    """Run code in an interpreter in which the modules `without` cannot be imported, and return its output."""
    source = f"import sys\nsys.modules.update(dict.fromkeys({without!r}))\n{textwrap.dedent(code)}"
    return python("-c", source, **environment)
