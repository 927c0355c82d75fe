"""Running things on a GPU.

compiler, device, cublas   NVRTC, the driver and cuBLAS
structs                    a kernel's arguments, from Python to C++ and to bytes
program, executor          work as data, and the one thing that queues it
background                 other threads
"""

from ape.cuda.runtime.compiler import Kernel
from ape.cuda.runtime.device import Gpu, check
from ape.cuda.runtime.program import Arena, Fill, Launch, Program, Ref, Step, in_workspace, rebound

__all__ = ["Arena", "Fill", "Gpu", "Kernel", "Launch", "Program", "Ref", "Step", "check", "in_workspace", "rebound"]
