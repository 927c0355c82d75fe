"""Running programs with and without `ape run`."""

import os
import re
import subprocess
import sys
import textwrap

from tests.support.process import ROOT

APE_RUN = (sys.executable, "-m", "ape", "run")


def environment(**changes):
    """A change to None removes a variable. PYTHONPATH always ends with the repository's root."""
    path = os.pathsep.join(filter(None, [changes.pop("PYTHONPATH", None), str(ROOT), os.environ.get("PYTHONPATH")]))
    return {name: str(x) for name, x in {**os.environ, "PYTHONPATH": path, **changes}.items() if x is not None}


def outcome(folder, *words, input="", **changes):
    done = subprocess.run(
        words, cwd=folder, env=environment(**changes), input=input, capture_output=True, text=True, timeout=300
    )
    return done.returncode, done.stdout, done.stderr


def write(path, text, mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"))
    path.chmod(mode)
    return path


def calls_taken(errors):
    """The number of calls that ran through ape, by the one report in a program's standard error."""
    (header,) = re.findall(r"^.* Calls  .*Outcome$", errors, re.M)
    end = header.index("Calls") + len("Calls")
    return sum(int(row[:end].split()[-1]) for row in errors.splitlines() if row.endswith("ran through ape"))
