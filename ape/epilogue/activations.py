"""The activations and their derivatives, in NumPy. `cuda/kernels/finish/activations.cuh` is their twin."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Function = Callable[[NDArray[Any]], NDArray[Any]]

_REACH = 30  # beyond it either GELU is 0 or z, and clamping keeps infinities out of the formulas
_TANH_SCALE, _TANH_CUBIC = math.sqrt(2 / math.pi), 0.044715

_erfc = np.vectorize(math.erfc, otypes=[np.float64])


@dataclass(frozen=True)
class Activation:
    code: int  # in the kernels
    value: Function
    slope: Function


def _normal_cdf(x: NDArray[Any]) -> Any:
    return _erfc(-x / math.sqrt(2)) / 2


def _normal_density(x: NDArray[Any]) -> Any:
    return np.exp(-x * x / 2) / math.sqrt(2 * math.pi)


def _tanh_gate(x: NDArray[Any]) -> Any:
    return 1 / (1 + np.exp(-2 * _TANH_SCALE * (x + _TANH_CUBIC * x**3)))


def _tanh_gate_slope(x: NDArray[Any]) -> Any:
    gate = _tanh_gate(x)
    return gate * (1 - gate) * 2 * _TANH_SCALE * (1 + 3 * _TANH_CUBIC * x * x)


def _gated(code: int, gate: Function, gate_slope: Function) -> Activation:
    """z times gate(z)."""

    def value(z: NDArray[Any]) -> Any:
        return np.where(z < -_REACH, 0, z * gate(np.clip(z, -_REACH, _REACH)))

    def slope(z: NDArray[Any]) -> Any:
        x = np.clip(z, -_REACH, _REACH)
        return np.where(z < -_REACH, 0, gate(x) + x * gate_slope(x))

    return Activation(code, value, slope)


ACTIVATIONS = {
    "relu": Activation(1, lambda z: np.where(z < 0, 0, z), lambda z: np.heaviside(z, 0)),
    "gelu": _gated(2, _normal_cdf, _normal_density),
    "gelu_tanh": _gated(3, _tanh_gate, _tanh_gate_slope),
}
