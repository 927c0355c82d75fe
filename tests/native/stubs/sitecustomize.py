"""Stand-ins for the helper process, which finds this file on its PYTHONPATH.

It gets an NVRTC whose image of a kernel is that kernel's name, and the cuBLAS at $STUB_CUBLAS. Before each answer it
adds its process ID to the file $STUB_ANSWERS, and then does what $STUB_TROUBLE says.
"""

import os
import signal
import socket
import struct
import sys
import time
from types import SimpleNamespace


class Nvrtc:
    nvrtcVersion = staticmethod(lambda: (0, 0, 0))  # no real release, so no real image has the same name in the cache
    nvrtcGetSupportedArchs = staticmethod(lambda: (0, [80, 90]))
    nvrtcCreateProgram = staticmethod(lambda source, file, *_: (0, os.path.basename(file).removesuffix(b".cu")))
    nvrtcCompileProgram = nvrtcGetProgramLog = nvrtcDestroyProgram = staticmethod(lambda *_: (0,))
    nvrtcGetProgramLogSize = staticmethod(lambda name: (0, 0))
    nvrtcGetCUBINSize = staticmethod(lambda name: (0, len(name)))
    nvrtcGetCUBIN = staticmethod(lambda name, image: image.__setitem__(slice(None), name))


def send(host, message, really_send=socket.socket.sendall):
    with open(os.environ["STUB_ANSWERS"], "a+") as answers:
        print(os.getpid(), file=answers)
        answers.seek(0)
        count = len(answers.readlines())
    match os.environ.get("STUB_TROUBLE"):
        case "dies":
            os.kill(os.getpid(), signal.SIGKILL)
        case "dies once in mid-answer" if count == 2:
            really_send(host, message[: len(message) // 2])
            os.kill(os.getpid(), signal.SIGKILL)
        case "never answers":
            time.sleep(120)
        case "babbles":
            message = b"This is no answer at all.\n"
        case "gives no status":
            message = struct.pack("2q", 1, 77)
        case "drops a word":
            message = struct.pack("q", len(message) // 8 - 2) + message[8:-8]
    really_send(host, message)


socket.socket.sendall = send
sys.modules["cuda.bindings"] = SimpleNamespace(nvrtc=Nvrtc)
sys.modules["cuda.pathfinder"] = SimpleNamespace(
    load_nvidia_dynamic_lib=lambda name: SimpleNamespace(abs_path=os.environ["STUB_CUBLAS"])
)
