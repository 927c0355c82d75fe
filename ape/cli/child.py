"""Running a program as a child, so that to others this process passes for the program."""

import ctypes
import os
import signal
import subprocess
import sys
from typing import NoReturn

_PR_SET_PDEATHSIG = 1
_PR_SET_DUMPABLE = 4


def run(command: list[str], environment: dict[str, str]) -> int:
    """Run a command and pass signals on to it. Return its status, or minus the signal that ended it.

    The signals stay blocked afterwards, so that a late one cannot cut short what the caller still has to do.
    """
    if sys.platform != "linux":  # nothing tells who sent a signal
        process = subprocess.Popen(command, env=environment, close_fds=False)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        return process.wait()
    parent, prctl = os.getpid(), ctypes.CDLL(None).prctl
    awaited = signal.valid_signals() - {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGCONT}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
    on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it is ignored, the status is lost

    def prepare() -> None:
        prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() != parent:
            signal.raise_signal(signal.SIGKILL)
        signal.signal(signal.SIGCHLD, on_child)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    process = subprocess.Popen(command, env=environment, close_fds=False, preexec_fn=prepare)
    while process.poll() is None:
        received = signal.sigtimedwait(awaited, 1)  # a library's thread may take the SIGCHLD
        if received and _is_for_the_child(received, process.pid):
            process.send_signal(received.si_signo)
    return process.returncode


def _is_for_the_child(received: "signal.struct_siginfo", child: int) -> bool:
    if received.si_code <= 0:  # a process sent it
        return received.si_pid != child
    # The terminal signals the child too, except that it tells only the session's leader of a hang-up.
    return received.si_signo == signal.SIGHUP and os.getsid(0) == os.getpid()


def end_like(status: int) -> NoReturn:
    """End this process with a child's status, or by its signal."""
    if status >= 0:
        sys.exit(status)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, ctypes.c_ulong(0))  # the child's core file must not be replaced
    if -status != signal.SIGKILL:
        signal.signal(-status, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
    signal.raise_signal(-status)
    sys.exit(128 - status)  # a container's first process survives its own signals
