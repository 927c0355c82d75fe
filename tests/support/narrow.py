"""Products of any type with any epilogue: operands, an FP64 reference, and a check of every entry against it."""

import math
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest

import ape
from tests.support import contract, data, integers
from tests.support.contract import U
from tests.support.layouts import LAYOUTS, Framed
from tests.support.targets import Target

FP16, BF16, FP32 = map(np.dtype, (np.float16, ml_dtypes.bfloat16, np.float32))
INT8, INT32 = np.dtype(np.int8), np.dtype(np.int32)
ACTIVATIONS = ("relu", "gelu", "gelu_tanh")
RAGGED = (131, 77, 75)
ALIGNED = (144, 272, 128)

_ROWS, _COLUMNS = "row_major", "column_major"
OPS = {"NN": (_ROWS, _ROWS), "NT": (_ROWS, _COLUMNS), "TN": (_COLUMNS, _ROWS), "TT": (_COLUMNS, _COLUMNS)}

_FORMATS = {
    "float16": (11, -14, 15),
    "bfloat16": (8, -126, 127),
    "tf32": (11, -126, 127),
}  # bits, least and most exponent
_SPLIT_ERRORS = {"tf32": 2.0**-10, "fp16x2": 2.0**-15}  # of |A||B|, on data of an ordinary range
_STEEPEST = 1.13  # the largest slope of any activation
_erfc = np.vectorize(math.erfc, otypes=[np.float64])


def cases(names, rows):
    """`parametrize`, with dtypes named in the ids."""
    return pytest.mark.parametrize(names, rows, ids=str)


@dataclass(frozen=True)
class Carrier:
    """Moves arrays to a target and back as plain bits, so that CuPy converts nothing."""

    target: Target

    def put(self, x):
        return self.target.put(x.view(f"u{x.itemsize}")).view(x.dtype) if isinstance(x, np.ndarray) else x

    def get(self, x):
        return self.target.get(x.view(f"u{x.itemsize}")).view(x.dtype)

    def put_all(self, options):
        return {name: self.put(x) for name, x in options.items()}


def framed(target, x, layout="row_major"):
    return Framed(Carrier(target), x, LAYOUTS[layout])


def matmul(target, a, b, **options):
    """From host arrays to a host array."""
    carrier = Carrier(target)
    return carrier.get(target.call(ape.matmul, carrier.put(a), carrier.put(b), **carrier.put_all(options)))


def explain(target, a, b, **options):
    carrier = Carrier(target)
    return target.call(ape.explain, carrier.put(a), carrier.put(b), **carrier.put_all(options))


def draw(dtype, *shape, seed=0):
    if np.dtype(dtype).kind in "iu":
        return integers.draw(dtype, *shape, seed=seed)
    return data.normal(*shape, seed=seed).astype(dtype)


def operands(left, right, shape=RAGGED, kind="normal", seed=0):
    m, n, k = shape
    if np.dtype(left).kind in "iu":
        return draw(left, m, k, seed=seed), draw(right, k, n, seed=seed + 1)
    a, b = data.operands(kind, m, n, k, seed)
    with np.errstate(all="ignore"):
        return a.astype(left), b.astype(right)


def epilogue(m, n, k, activation="gelu", *, backward=False, dtype=FP32, seed=0):
    """Every option at once. On N(0,1) operands, alpha keeps z where the activations bend."""
    options = {"alpha": max(k, 2) ** -0.5, "activation": activation}
    options |= {"bias": draw(dtype, n, seed=seed + 11), "residual": draw(dtype, m, n, seed=seed + 12)}
    return options | ({"grad_at": draw(dtype, m, n, seed=seed + 13)} if backward else {})


def _gate(activation, x):
    """activation(x) / x."""
    if activation == "relu":
        return np.heaviside(x, 0)
    if activation == "gelu":
        return _erfc(-x / math.sqrt(2)) / 2
    return 1 / (1 + np.exp(-math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)))


def activate(activation, x):
    return np.where(x == -np.inf, 0, x * _gate(activation, x))


def slope(activation, x):
    """The derivative at finite x."""
    gate = _gate(activation, x)
    if activation == "relu":
        return gate
    if activation == "gelu":
        return gate + x * np.exp(-x * x / 2) / math.sqrt(2 * math.pi)
    return gate + x * gate * (1 - gate) * math.sqrt(8 / math.pi) * (1 + 3 * 0.044715 * x * x)


def rounded(x, name):
    """Round float64 values once to the type called `name`, and keep them in float64. Integers saturate."""
    if name == "float32":
        return x.astype(np.float32).astype(np.float64)
    if name not in _FORMATS:
        return np.clip(np.rint(np.where(np.isnan(x), 0, x)), np.iinfo(name).min, np.iinfo(name).max)
    bits, least, most = _FORMATS[name]
    step = np.ldexp(1.0, np.maximum(np.frexp(x)[1] - 1, least) - bits + 1)
    steps = np.trunc(x / step + np.copysign(0.5, x)) if name == "tf32" else np.rint(x / step)
    return np.where(np.abs(steps * step) >= 2.0 ** (most + 1), np.copysign(np.inf, x), steps * step)


def _size(x):
    return np.where(np.isfinite(x), np.abs(x), 0)


def reference(a, b, *, algo="auto", alpha=1, bias=None, activation=None, grad_at=None, residual=None):
    """The result in FP64, and how far from it an entry lies before its last rounding: at most, and usually."""
    is_integer, k = a.dtype.kind in "iu", a.shape[-1]
    a, b = (np.zeros(x.shape) if alpha == 0 else x.astype(np.float64) for x in (a, b))
    u, z = 2.0**-50 if is_integer else U, alpha * (a @ b)
    if is_integer:
        slack = np.zeros((2, *np.shape(z)))
    else:
        most = ((k + 22) * U + _SPLIT_ERRORS.get(algo, 0)) * (_size(a) @ _size(b))
        usual = contract.usual_error(np.atleast_2d(a), b[:, None] if b.ndim == 1 else b, algo).reshape(np.shape(z))
        slack = abs(alpha) * np.stack([most, usual]) + (k + 2) * 2.0 ** (-126 if algo == "native" else -149)
    if bias is not None:
        slack = slack + 2 * u * (_size(z) + _size(bias.astype(np.float64)))
        z = z + bias.astype(np.float64)
    if grad_at is not None:
        z, slack = z * slope(activation, grad_at.astype(np.float64)), _STEEPEST * slack + 64 * u * _size(z)
    elif activation:
        z, slack = activate(activation, z), _STEEPEST * slack + 16 * u * _size(z)
    if residual is not None:
        slack = slack + 2 * u * (_size(z) + _size(residual.astype(np.float64)))
        z = z + residual.astype(np.float64)
    return z, *slack


def assert_right(result, a, b, *, out_dtype=None, batch_invariant=False, **options):
    """Each entry must be the rounding of some value within the slack, and the error's norm must be usual.

    The options are those of `ape.matmul`.
    """
    name = str(out_dtype if out_dtype is not None else a.dtype if a.dtype == b.dtype else FP32)
    with np.errstate(all="ignore"):
        expected, slack, usual = map(np.atleast_1d, reference(a, b, **options))
        result = np.atleast_1d(result)
        if (result.dtype.name, result.shape) != (name.replace("tf32", "float32"), expected.shape):
            raise AssertionError(f"the result is {result.dtype} {result.shape}, not {name} {expected.shape}")
        values, low, high = result.astype(np.float64), rounded(expected - slack, name), rounded(expected + slack, name)
        right = ((low <= values) & (values <= high)) | (np.isnan(values) & np.isnan(expected))
        if name == "tf32":
            right &= (rounded(values, name) == values) | np.isnan(values)
    if not right.all():
        raise AssertionError(contract._report("are wrong", ~right, values, expected))
    # Two 16-bit operands are left out: cuBLAS may sum all their k in the tensor core, whose bias then grows with k.
    if FP32 in (a.dtype, b.dtype) and options.get("algo") not in _SPLIT_ERRORS:
        with np.errstate(all="ignore"):
            beyond_rounding = np.abs(values - expected) - np.abs(rounded(expected, name) - expected)
            contract.assert_usual(contract.share_of_usual(beyond_rounding, usual))


def check(target, a, b, **options):
    assert_right(matmul(target, a, b, **options), a, b, **options)


def check_views(target, a, b, inputs, output="row_major", extras="row_major", *, out_dtype, **options):
    """As `check`, with the operands, `out` and the epilogue's matrices in frames of these layouts."""
    views = [framed(target, x, layout).view for x, layout in zip((a, b), inputs, strict=True)]
    moved = {
        name: framed(target, x, extras).view if np.ndim(x) == 2 else Carrier(target).put(x)
        for name, x in options.items()
    }
    out = framed(target, np.full((len(a), b.shape[1]), 99, FP32 if str(out_dtype) == "tf32" else out_dtype), output)
    target.call(ape.matmul, *views, out=out.view, out_dtype=out_dtype, **moved)
    assert_right(out.read(), a, b, out_dtype=out_dtype, **options)
