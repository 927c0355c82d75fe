"""LAPACK, cuSOLVER and cuBLAS, through PyTorch."""

from collections.abc import Sequence
from typing import Any

import torch

from ape.linalg.routines import Routines, indefinite, singular


class Torch(Routines):
    library = torch

    def empty(self, like: Any, dtype: Any = None, by_columns: bool = False) -> Any:
        if by_columns:  # not as a transposed view, which autograd would treat in its own way
            return like.new_empty_strided(like.shape, (1, len(like)), dtype=dtype)
        return like.new_empty(like.shape, dtype=dtype)

    def indices(self, values: Sequence[int], like: Any) -> Any:
        return torch.tensor(values, device=like.device)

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
