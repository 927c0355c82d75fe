"""`ape run --report` stays as the program's parent, and passes for the program."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.support.launcher import APE_RUN, environment, outcome

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux")

LISTENER = """
import os, signal
awaited = {signal.SIGHUP, signal.SIGINT, signal.SIGUSR1, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
print(os.getpid(), flush=True)
while (received := signal.sigtimedwait(awaited, 60).si_signo) != signal.SIGTERM:
    print(signal.Signals(received).name, flush=True)
raise SystemExit(9)
"""


@contextmanager
def listener(folder, *launcher, **options):
    """Yield the launcher's process and the program's id, once the program waits for signals."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*launcher, "-c", LISTENER], env=environment(TMPDIR=folder), **pipes, **options) as process:
        try:
            yield process, int(process.stdout.readline())
        finally:
            process.kill()


def test_without_a_report_the_process_becomes_the_program(tmp_path):
    with listener(tmp_path, *APE_RUN) as (process, program):
        assert program == process.pid


@pytest.mark.parametrize(
    ("ending", "status"),
    [("exit 0", 0), ("exit 143", 143), *((f"kill -{x}", -signal.Signals[f"SIG{x}"]) for x in ("INT", "PIPE", "KILL"))],
)
def test_it_reports_and_ends_as_the_program_did(tmp_path, ending, status):
    script = f'test -d "$APE_REPORT" && {ending}' + " $$" * (status < 0)
    fresh = "env", "--default-signal=INT"  # which tests that run in the background would pass on as ignored
    ended, output, errors = outcome(tmp_path, *fresh, *APE_RUN, "--report", "sh", "-c", script, TMPDIR=tmp_path)
    assert (ended, output, errors.count("ape has seen no")) == (status, "", 1)
    assert list(tmp_path.iterdir()) == []


def test_a_nested_run_leaves_the_report_to_the_outer_one(tmp_path):
    assert outcome(tmp_path, *APE_RUN, "--report", *APE_RUN, "--report", "true")[2].count("ape has seen no") == 1


def test_signals_are_passed_on(tmp_path):
    with listener(tmp_path, *APE_RUN, "--report") as (process, _):
        for sent in (signal.SIGINT, signal.SIGUSR1, signal.SIGHUP):
            process.send_signal(sent)
            assert process.stdout.readline() == f"{sent.name}\n"
        process.terminate()
        assert "ape has seen no" in process.stderr.read()
        assert process.wait() == 9


def test_the_terminals_signals_arrive_once(tmp_path):
    keyboard, terminal = os.openpty()
    with listener(tmp_path, "setsid", "--ctty", *APE_RUN, "--report", stdin=terminal) as (process, _):
        process.send_signal(signal.SIGSTOP)  # or a second SIGINT could merge with the first
        os.waitpid(process.pid, os.WUNTRACED)
        os.write(keyboard, b"\x03")
        assert process.stdout.readline() == "SIGINT\n"
        process.send_signal(signal.SIGCONT)
        process.send_signal(signal.SIGUSR1)
        assert process.stdout.readline() == "SIGUSR1\n"
        os.close(keyboard)
        assert process.stdout.readline() == "SIGHUP\n"
    os.close(terminal)


def test_killing_it_kills_the_program(tmp_path):
    with listener(tmp_path, *APE_RUN, "--report") as (process, _):
        process.kill()
        assert process.communicate(timeout=30) == ("", "")  # the program held the pipes too


def test_the_status_survives_a_closed_standard_error(tmp_path):
    with listener(tmp_path, *APE_RUN, "--report") as (process, _):
        process.stderr.close()
        process.terminate()
        assert process.wait() == 9
