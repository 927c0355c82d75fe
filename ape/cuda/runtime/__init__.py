"""Running things on a GPU.

compiler, device, cublas   NVRTC, the driver and cuBLAS
structs                    a kernel's arguments, from Python to C++ and to bytes
program, executor          work as data, and the one thing that queues it
background                 other threads
"""

from ape.cuda.runtime.compiler import Kernel
from ape.cuda.runtime.device import Gpu, check
from ape.cuda.runtime.program import ONE, ZERO, Arena, Launch, Program, Ref, in_workspace, rebound

__all__ = ["ONE", "ZERO", "Arena", "Gpu", "Kernel", "Launch", "Program", "Ref", "check", "in_workspace", "rebound"]
