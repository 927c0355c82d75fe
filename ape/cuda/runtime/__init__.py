"""Running things on a GPU.

compiler, device, cublas   NVRTC, the driver and cuBLAS
structs                    a kernel's arguments, from Python to C++ and to bytes
program                    work as data
printing, encoding         a program as text, and as bytes
executor                   handing a program to libape, which queues it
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
