"""A precision-emulation BLAS: FP32, FP64 and exact integer matrix products on tensor cores.

The names in `__all__`, here and in `ape.blas`, `ape.linalg`, `ape.torch` and `ape.jax`, are the public interface.
Every other submodule is private.
"""

from ape import blas, linalg
from ape.algos import Algo
from ape.api.attention import attention
from ape.api.conv import conv, conv2d
from ape.api.einsum.function import einsum, tensordot
from ape.api.explain import Explanation, explain
from ape.api.gemm import gemm_fp32, gemm_fp64, gemm_int16, syrk
from ape.api.matmul import matmul
from ape.api.original import (
    APE_ALGO_AUTO,
    APE_ALGO_AUTO_STRICT,
    APE_ALGO_CUBLAS,
    APE_ALGO_FP32B,
    APE_ALGO_FP32F,
    APE_ALGO_FP32T,
    APE_ALGO_INT16,
    APE_TRANS_N,
    APE_TRANS_T,
    APEHandler,
    apeGemmFP32,
    apeGemmFP64,
    apeGemmINT16,
)
from ape.api.prepare import prepare
from ape.dispatch import questions as _questions  # noqa: F401 (it plans for the calls that come from C)
from ape.dispatch.prepared import Prepared
from ape.dispatch.settings import set_workspace_limit
from ape.errors import ApeError
from ape.routing.report import report
from ape.routing.switch import disable, enable

__version__ = "0.3.0"

__all__ = [
    "APE_ALGO_AUTO",
    "APE_ALGO_AUTO_STRICT",
    "APE_ALGO_CUBLAS",
    "APE_ALGO_FP32B",
    "APE_ALGO_FP32F",
    "APE_ALGO_FP32T",
    "APE_ALGO_INT16",
    "APE_TRANS_N",
    "APE_TRANS_T",
    "APEHandler",
    "Algo",
    "ApeError",
    "Explanation",
    "Prepared",
    "apeGemmFP32",
    "apeGemmFP64",
    "apeGemmINT16",
    "attention",
    "blas",
    "conv",
    "conv2d",
    "disable",
    "einsum",
    "enable",
    "explain",
    "gemm_fp32",
    "gemm_fp64",
    "gemm_int16",
    "linalg",
    "matmul",
    "prepare",
    "report",
    "set_workspace_limit",
    "syrk",
    "tensordot",
]
