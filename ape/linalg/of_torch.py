"""LAPACK, cuSOLVER and cuBLAS, through PyTorch."""

from collections.abc import Sequence
from typing import Any

import torch

from ape.linalg.routines import Routines, indefinite, singular

_LARGEST_FOR_JACOBI = 512  # the side up to which PyTorch's `eigh` may use that method, which is too rough in single


class Torch(Routines):
    library, failure = torch, torch.linalg.LinAlgError

    def empty(self, like: Any, dtype: Any = None, by_columns: bool = False) -> Any:
        if by_columns:  # not as a transposed view, which autograd would treat in its own way
            return like.new_empty_strided(like.shape, (1, len(like)), dtype=dtype)
        return like.new_empty(like.shape, dtype=dtype)

    def indices(self, values: Sequence[int], like: Any) -> Any:
        return torch.tensor(values, device=like.device)

    def like(self, values: Any, like: Any) -> Any:
        return torch.tensor(values, dtype=like.dtype, device=like.device)

    def eye(self, like: Any) -> Any:
        return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)

    def adjoint(self, x: Any) -> Any:
        return x.mH.resolve_conj()

    def qr(self, a: Any, mode: str) -> Any:
        if mode == "raw":
            reflectors, scales = torch.geqrf(a)
            return reflectors.mT, scales
        q, r = torch.linalg.qr(a, mode)
        return r if mode == "r" else (q, r)

    def singular_values(self, a: Any) -> Any:
        return torch.linalg.svdvals(self.widened(a)).to(a.real.dtype)

    def eigh(self, a: Any) -> Any:
        values, vectors = torch.linalg.eigh(self.widened(a) if len(a) <= _LARGEST_FOR_JACOBI else a)
        return values.to(a.real.dtype), vectors.to(a.dtype)

    def eigvalsh(self, a: Any) -> Any:
        return torch.linalg.eigvalsh(self.widened(a) if len(a) <= _LARGEST_FOR_JACOBI else a).to(a.real.dtype)

    def cholesky(self, a: Any) -> Any:
        factor, info = torch.linalg.cholesky_ex(a)
        if info.any():
            raise indefinite()
        return factor

    def solve_triangular(self, a: Any, b: Any, lower: bool, unit: bool) -> Any:
        return torch.linalg.solve_triangular(a, b, upper=not lower, unitriangular=unit)

    def lu(self, a: Any) -> tuple[Any, list[int]]:
        factors, pivots, info = torch.linalg.lu_factor_ex(a)
        if info:
            raise singular()
        return factors, (pivots - 1).tolist()

    def solve(self, a: Any, b: Any) -> Any:
        x, info = torch.linalg.solve_ex(a, b)
        if info.any():
            raise singular()
        return x

    def allows_tf32(self) -> bool:
        return bool(torch.backends.cuda.matmul.fp32_precision == "tf32")

    def solve_positive(self, a: Any, b: Any) -> Any:
        return torch.cholesky_solve(b, self.cholesky(a))


ROUTINES = Torch()
