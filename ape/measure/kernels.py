"""The kernels that serve only measurements: the naive product, and a delay."""

from array import array
from collections.abc import Callable, Sequence

import numpy as np

from ape.arrays import View, ceil_div
from ape.cuda.runtime import Gpu, Kernel, check

DELAY = Kernel.of("delay")

_THREADS = 256
_ELEMENTS = {
    "float32": "float",
    "float16": "Half",
    "bfloat16": "Bfloat",
    "int8": "signed char",
    "uint8": "unsigned char",
    "int16": "short",
    "int32": "int",
    "int64": "i64",
}


def naive_kernel(a: np.dtype, b: np.dtype, out: np.dtype) -> Kernel:
    left, right, result = (_ELEMENTS[dtype.name] for dtype in (a, b, out))
    return Kernel.of("naive", LEFT=left, RIGHT=right, RESULT=result, SUM="u64" if out.kind in "iu" else "float")


def naive(gpu: Gpu, a: View, b: View, out: View, stream: int) -> None:
    """Queue out = a @ b, for matrices that are not empty."""
    kernel = naive_kernel(a.geometry.dtype, b.geometry.dtype, out.geometry.dtype)
    words = [word for x in (a, b, out) for word in (x.address, *x.geometry.strides)]
    words += [*out.geometry.shape, a.geometry.shape[1]]
    with gpu.current():
        launcher(gpu, kernel, ceil_div(out.geometry.size, _THREADS), _THREADS, words, stream)()


def delay(gpu: Gpu, seconds: float, stream: int) -> None:
    with gpu.current():
        launcher(gpu, DELAY, 1, 1, [round(seconds * 1e9)], stream)()


def launcher(
    gpu: Gpu, kernel: Kernel, blocks: int, threads: int, words: Sequence[int], stream: int
) -> Callable[[], None]:
    """Return a function that queues the kernel, with no overlap. The words are its arguments, or their one struct."""
    function, launch, values = gpu.function(kernel), gpu.cuda.cuLaunchKernel, array("q", words)
    pointers = array("Q", (values.buffer_info()[0] + 8 * i for i in range(len(values))))

    def queue(_kept: object = values) -> None:
        check(launch(function, blocks, 1, 1, threads, 1, 1, 0, stream, pointers.buffer_info()[0], 0))

    return queue
