"""The dtypes that each public function takes and returns."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from ape.epilogue import scalar
from ape.errors import ApeTypeError
from ape.formats import COMPLEX64, COMPLEX128, DOUBLES, FLOAT32, FLOAT64, INT16, INT32, INT64, PRECISIONS

Dtypes = dict[str, np.dtype]  # of the array arguments that were given, by name


def dtype_option(value: Any) -> np.dtype | None:
    """Read `out_dtype`: anything that numpy.dtype takes, or a PyTorch dtype."""
    if value is None:
        return None
    try:
        return np.dtype(str(value).removeprefix("torch.") if type(value).__module__ == "torch" else value)
    except (TypeError, ValueError, SyntaxError):
        raise ApeTypeError(f"`out_dtype` must be a dtype, not {value!r}.") from None


def is_integer(dtype: np.dtype) -> bool:
    return dtype.kind in "iu" and dtype.isnative


def require(function: str, name: str, found: np.dtype, wanted: np.dtype) -> None:
    if found != wanted:
        raise ApeTypeError(
            f"{function} takes {wanted}, but `{name}` is {found}. {_way_out(function, name, found, wanted)}"
        )


def _way_out(function: str, name: str, found: np.dtype, wanted: np.dtype) -> str:
    """Return the advice for a wrong dtype. A cast is advised without a warning only if it keeps every value."""
    cast = f'with {name}.astype("{wanted}"), or {name}.to(torch.{wanted}) for a tensor.'
    if name == "out_dtype":
        return "Leave it out."
    if name in ("out", "C"):
        return f"The result is written there, so pass an array of {wanted}."
    if np.can_cast(found, wanted):
        return f"Cast it {cast}"
    if function in ("attention", "conv", "conv2d") and found.kind != "c":
        return f"If it may round, cast it {cast}"
    if function == "attention":
        return "It takes no complex numbers."
    if function in ("conv", "conv2d"):
        return "Convolve its real and imaginary parts apart."
    if name == "a" and found in (*DOUBLES, COMPLEX64):
        way_out = f"Call ape.{'gemm_fp64' if found in DOUBLES else 'gemm_fp32'}, which takes {found}."
    elif found in (*DOUBLES, COMPLEX64):
        common = np.result_type(found, wanted)
        gemm = "syrk" if function == "syrk" else "gemm_fp64" if common in DOUBLES else "gemm_fp32"
        way_out = f"Cast all the arrays to {common}, and call ape.{gemm}."
    else:
        way_out = f"Call ape.matmul, which keeps {found}, and add any `c` yourself."
    return way_out if found.kind == "c" else f"{way_out} Or, if {wanted} will do, cast it {cast}"


@dataclass(frozen=True, eq=False)
class Signature(ABC):
    function: str
    scalars: np.dtype  # of alpha and beta
    auto_wraps: bool = False  # whether `auto` lets an integer result wrap
    broadcasts: bool = False  # whether it takes vectors and batches, as numpy.matmul does
    symmetric: bool = False  # whether its `b` is its `a`, transposed

    def scalar(self, value: object, name: str, a: np.dtype, b: np.dtype) -> Any:
        """Check `alpha` or `beta`, for operands of these types."""
        return scalar(value, name, self.scalars)

    @abstractmethod
    def result(self, given: Dtypes, out_dtype: np.dtype | None) -> np.dtype:
        """Check the arguments' dtypes, and return the result's."""


@dataclass(frozen=True, eq=False)
class _Uniform(Signature):
    others: tuple[np.dtype, ...] = ()  # that the arrays and the scalars may have instead, if `a` has

    def _dtype(self, a: np.dtype) -> np.dtype:
        return a if a in self.others else self.scalars

    def scalar(self, value: object, name: str, a: np.dtype, b: np.dtype) -> Any:
        return scalar(value, name, self._dtype(a))

    def result(self, given: Dtypes, out_dtype: np.dtype | None) -> np.dtype:
        wanted = self._dtype(given["a"])
        for name, dtype in given.items():
            require(self.function, name, dtype, wanted)
        if out_dtype is not None:
            require(self.function, "out_dtype", out_dtype, wanted)
        return wanted


class _Int16(Signature):
    def result(self, given: Dtypes, out_dtype: np.dtype | None) -> np.dtype:
        for name in "ab":
            if given[name] != INT16:
                raise ApeTypeError(
                    f"{self.function} takes int16, but `{name}` is {given[name]}. Call ape.matmul, or cast it "
                    "yourself if its values fit."
                )
        if not is_integer(given.get("c", INT64)):
            raise ApeTypeError(f"`c` must be of an integer type, not {given['c']}.")
        result = given.get("out", INT64) if out_dtype is None else out_dtype
        if result not in (INT32, INT64):
            name = "out" if out_dtype is None else "out_dtype"
            raise ApeTypeError(f"{self.function} returns int32 or int64, but `{name}` is {result}.")
        if given.get("out", result) != result:
            raise ApeTypeError(f"`out` is {given['out']}, but `out_dtype` is {result}.")
        return result


def _mixed(a: np.dtype, b: np.dtype) -> np.dtype:
    """Return the type of a product of two float types. NumPy has no rule for bfloat16 with float16."""
    double = a in DOUBLES or b in DOUBLES
    if "c" in (a.kind, b.kind):
        return COMPLEX128 if double else COMPLEX64
    return FLOAT64 if double else FLOAT32


class _Matmul(Signature):
    def scalar(self, value: object, name: str, a: np.dtype, b: np.dtype) -> Any:
        if type(value) is int and value == 1:
            return value
        if "c" in (a.kind, b.kind):
            return scalar(value, name, _mixed(a, b))
        if a in PRECISIONS and b in PRECISIONS:
            return scalar(value, name, FLOAT32)
        rounded = scalar(value, name, FLOAT64)
        whole = is_integer(a) and is_integer(b) and float(rounded).is_integer()
        if whole and (abs(rounded) < 2**63 or is_integer(np.result_type(a, b))):
            return scalar(value, name, INT64)
        return rounded

    def result(self, given: Dtypes, out_dtype: np.dtype | None) -> np.dtype:
        a, b = given["a"], given["b"]
        for name, dtype in given.items():
            floats = (*PRECISIONS, FLOAT64, COMPLEX64, COMPLEX128) if name in ("a", "b", "c", "out") else (*PRECISIONS,)
            if not (is_integer(dtype) or dtype in floats):
                raise ApeTypeError(f"matmul takes {', '.join(map(str, floats))} and integers, but `{name}` is {dtype}.")
        integers = is_integer(a) and is_integer(b)
        if is_integer(a) != is_integer(b):
            raise ApeTypeError(
                f"`a` is {a} and `b` is {b}, and integers do not mix with floats. Cast the integers to floats."
            )
        result = np.result_type(a, b) if integers or a == b else _mixed(a, b)
        if out_dtype is not None and out_dtype != result:
            if integers:
                fits = is_integer(out_dtype) and out_dtype.itemsize >= result.itemsize
                others = " or any integer type as wide"
            else:
                fits = out_dtype == FLOAT32 and result.itemsize == 2
                others = " or float32" if result.itemsize == 2 else ""
            if not fits:
                raise ApeTypeError(f"`out_dtype` is {out_dtype}, but {a} times {b} gives {result}{others}.")
            result = out_dtype
        if (out := given.get("out", result)) != result:
            widens = (is_integer(out) if integers else out == FLOAT32) and out.itemsize > result.itemsize
            way_out = " For a wider result, pass out_dtype too." if widens else ""
            raise ApeTypeError(f"`out` is {out}, but the result is {result}.{way_out}")
        return result


GEMM_FP32 = _Uniform("gemm_fp32", FLOAT32, others=(COMPLEX64,))
GEMM_FP64 = _Uniform("gemm_fp64", FLOAT64, others=(COMPLEX128,))
SYRK = _Uniform("syrk", FLOAT32, symmetric=True, others=(FLOAT64, COMPLEX64, COMPLEX128))
GEMM_INT16 = _Int16("gemm_int16", INT64)
MATMUL = _Matmul("matmul", INT64, auto_wraps=True, broadcasts=True)
