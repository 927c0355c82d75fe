"""From sums to the stored result, in NumPy. Its twins are `epilogue.cuh` and `finish_integers.cu`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ape.arrays import Geometry
from ape.epilogue.activations import ACTIVATIONS
from ape.errors import ApeOverflowError
from ape.formats import TF32


@dataclass(frozen=True)
class Epilogue:
    """The steps after z = alpha * sum + bias. They give activation(z) + c, or z * activation'(grad_at) + c."""

    bias: Geometry | None = None  # this and `grad_at` have the result's shape
    grad_at: Geometry | None = None
    activation: str | None = None
    rounds_to_tf32: bool = False

    def mapped(self, change: Callable[[Geometry], Geometry]) -> "Epilogue":
        return replace(self, bias=self.bias and change(self.bias), grad_at=self.grad_at and change(self.grad_at))


def overflow_error(dtype: np.dtype) -> ApeOverflowError:
    if dtype.itemsize < 8:
        way_out = "ask gemm_int16 or matmul for an int64 result"
    else:
        way_out = "multiply as float64 for a rounded result, since no integer type is wider"
    return ApeOverflowError(
        f"An entry of the result does not fit {dtype}, so nothing was written: {way_out}, or pass algo='int16' to "
        "let it wrap."
    )


def _times(scalar: complex, x: NDArray[Any]) -> NDArray[Any]:
    """Scale a complex array. A real scalar multiplies part by part, or it would turn an infinity into NaN."""
    if scalar == 1:
        return x
    z = x.astype(np.complex128)
    z.real, z.imag = ((scalar * z).real, (scalar * z).imag) if scalar.imag else (scalar * z.real, scalar * z.imag)
    return z


@dataclass(frozen=True)
class Finish:
    """Where a product goes, and by what steps. `out` may be `c` or `grad_at`."""

    out: NDArray[Any]
    alpha: complex
    beta: complex
    c: NDArray[Any] | None = None
    epilogue: Epilogue | None = None
    bias: NDArray[Any] | None = None
    grad_at: NDArray[Any] | None = None

    @property
    def is_a_copy(self) -> bool:
        return self.alpha == 1 and self.c is None and self.epilogue is None

    def store(self, product: NDArray[Any]) -> None:
        """Compute in FP64, and round to the result's type. An integer goes to the nearest, and saturates."""
        if self.out.dtype.kind == "c":
            z = _times(self.alpha, product)
            self.out[...] = z if self.c is None else z + _times(self.beta, self.c)
            return
        z = product if self.is_a_copy else self.alpha.real * product.astype(np.float64, copy=False)
        if self.epilogue and self.out.dtype.kind not in "iu":  # on a GPU the steps start from an FP32 value
            z = z.astype(np.float32).astype(np.float64)
        if self.bias is not None:
            z = z + self.bias.astype(np.float64)
        if self.epilogue and self.epilogue.activation:
            activation = ACTIVATIONS[self.epilogue.activation]
            z = activation.value(z) if self.grad_at is None else z * activation.slope(self.grad_at.astype(np.float64))
        if self.c is not None:
            z = z + self.beta.real * self.c.astype(np.float64, copy=False)
        if self.out.dtype.kind in "iu":
            limits = np.iinfo(self.out.dtype)
            z = np.nan_to_num(np.clip(np.rint(z), limits.min, limits.max))
        elif self.epilogue and self.epilogue.rounds_to_tf32:
            z = TF32.round(z.astype(np.float32))
        self.out[...] = z

    def store_exactly(self, product: NDArray[Any], checked: bool) -> None:
        """Store alpha * product + beta * c. `product` holds Python's integers, or else int64's bits as uint64."""
        unbounded, alpha, beta = product.dtype == object, int(self.alpha.real), int(self.beta.real)
        total = product * (alpha if unbounded else np.uint64(alpha % 2**64))
        if self.c is not None:
            total += self.c.astype(product.dtype) * (beta if unbounded else np.uint64(beta % 2**64))
        if not unbounded:
            total = total.view(np.int64)
        limits = np.iinfo(self.out.dtype)
        if checked and not limits.min <= int(total.min()) <= int(total.max()) <= limits.max:
            raise overflow_error(self.out.dtype)
        self.out[...] = total
