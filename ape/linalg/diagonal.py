"""Substitution with a float32 diagonal block on a GPU, by a kernel of our own.

With many right-hand sides cuBLAS's would take a third of the whole solve, and under PyTorch it follows the TF32 flag.
"""

from ape.arrays import HOST, Geometry, View
from ape.cuda.lower import substitution
from ape.cuda.runtime import device
from ape.cuda.runtime.executor import Executable
from ape.formats import FLOAT32
from ape.planner import plan_cache
from ape.problem import Operands


def takes(x: Geometry) -> bool:
    """Whether the kernel solves for these right-hand sides."""
    return x.device != HOST and x.dtype == FLOAT32 and x.shape[1] > 1


@plan_cache
def _executable(triangle: Geometry, x: Geometry, lower: bool, unit: bool) -> Executable:
    return Executable(device.gpu(x.device), substitution.program(triangle, x, lower, unit))


def substitute(triangle: View, x: View, lower: bool, unit: bool) -> None:
    """In place, on the current stream. The device must be current."""
    stream = x.framework.stream(x.geometry.device)
    operands = Operands(0, 0, triangle.address, x.address, 0, 0, 0, 1, 1, stream=stream)
    _executable(triangle.geometry, x.geometry, lower, unit)(operands)
