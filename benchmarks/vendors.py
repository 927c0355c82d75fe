"""NVIDIA's own emulation, refinement and polar SVD, as peers. They take CuPy's arrays."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

_WORKSPACE_BYTES = 16 << 30  # ample, so that cuBLAS allocates nothing during a call


@contextlib.contextmanager
def emulating_cublas() -> Iterator[Callable[..., None]]:
    """cuBLAS's fixed-point emulation of DGEMM and ZGEMM, for row-major arrays, with its automatic number of bits.

    It is made to emulate always. Left to choose, it may run plain DGEMM, which is the other peer.
    """
    import cupy
    from nvmath.bindings import cublas

    handle, workspace = cublas.create(), cupy.empty(_WORKSPACE_BYTES, "uint8")
    cublas.set_stream(handle, cupy.cuda.get_current_stream().ptr)
    cublas.set_workspace(handle, workspace.data.ptr, workspace.size)
    cublas.set_math_mode(handle, cublas.Math.FP64_EMULATED_FIXEDPOINT_MATH)
    cublas.set_emulation_strategy(handle, cublas.EmulationStrategy.EAGER)
    one, zero = np.ones(1, complex), np.zeros(1, complex)

    def matmul(a: Any, b: Any, out: Any) -> None:
        (m, k), n, gemm = a.shape, b.shape[1], cublas.zgemm if a.dtype.kind == "c" else cublas.dgemm
        operands = one.ctypes.data, b.data.ptr, n, a.data.ptr, k, zero.ctypes.data, out.data.ptr, n
        gemm(handle, cublas.Operation.N, cublas.Operation.N, n, m, k, *operands)

    try:
        yield matmul
    finally:
        cupy.cuda.Device().synchronize()
        cublas.destroy(handle)


def refining_cusolver(routine: str, a: Any, b: Any) -> tuple[Any, int]:
    """Solve a float64 system by "ds_gesv" or "dx_gesv", which factorise in FP32 or in TF32 and then refine.

    Return the solution and the number of iterations, which is negative if cuSOLVER gave up and factorised in FP64.
    """
    import cupy
    from nvmath.bindings import cusolverDn

    (n, columns), handle = b.shape, cupy.cuda.device.get_cusolver_handle()
    a, b, x = a.copy(order="F"), cupy.asfortranarray(b), cupy.empty(b.shape, order="F")  # it may overwrite `a`
    pivots, info = cupy.empty(n, "int32"), cupy.empty(1, "int32")
    arguments = handle, n, columns, a.data.ptr, n, pivots.data.ptr, b.data.ptr, n, x.data.ptr, n
    workspace = cupy.empty(getattr(cusolverDn, f"{routine}_buffer_size")(*arguments, 0), "uint8")
    return x, getattr(cusolverDn, routine)(*arguments, workspace.data.ptr, workspace.size, info.data.ptr)


def polar_svd(a: Any) -> tuple[Any, Any, Any]:
    """Return U, S and Vh of a float32 matrix that is not wide, by cuSOLVER's `gesvdp`."""
    import cupy
    from nvmath import CudaDataType
    from nvmath.bindings import cusolverDn

    (m, n), parameters, single = a.shape, cusolverDn.create_params(), CudaDataType.CUDA_R_32F
    a, u, v = a.copy(order="F"), cupy.empty((m, n), "f", "F"), cupy.empty((n, n), "f", "F")  # it overwrites `a`
    s, info, with_vectors, is_thin = cupy.empty(n, "f"), cupy.empty(1, "int32"), 1, 1
    arguments = [cupy.cuda.device.get_cusolver_handle(), parameters, with_vectors, is_thin, m, n]
    arguments += [single, a.data.ptr, m, single, s.data.ptr, single, u.data.ptr, m, single, v.data.ptr, n, single]
    device_bytes, host_bytes = cusolverDn.xgesvdp_buffer_size(*arguments)
    on_device, on_host = cupy.empty(device_bytes, "uint8"), np.empty(host_bytes, "uint8")
    cusolverDn.xgesvdp(*arguments, on_device.data.ptr, device_bytes, on_host.ctypes.data, host_bytes, info.data.ptr)
    cusolverDn.destroy_params(parameters)
    return u, s, v.T
