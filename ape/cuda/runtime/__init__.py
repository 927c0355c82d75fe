"""Running things on a GPU.

compiler, device, cublas   NVRTC, the driver and cuBLAS
structs                    a kernel's arguments, from Python to C++ and to bytes
program, encoding          work as data, and that as text and as bytes
executor                   the one thing that queues a program
background                 other threads
"""

from ape.cuda.runtime.compiler import Kernel
from ape.cuda.runtime.device import Gpu, check
from ape.cuda.runtime.program import Arena, Fill, Launch, Program, Ref, Step, in_workspace, moved, rebound

__all__ = [
    "Arena",
    "Fill",
    "Gpu",
    "Kernel",
    "Launch",
    "Program",
    "Ref",
    "Step",
    "check",
    "in_workspace",
    "moved",
    "rebound",
]
