"""The activations and their derivatives, in NumPy. `cuda/kernels/finish/activations.cuh` is their twin."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ape.formats import Doubles

Function = Callable[[Doubles], Doubles]

_REACH = 30  # beyond it either GELU is 0 or z, and clamping keeps infinities out of the formulas
_TANH_SCALE, _TANH_CUBIC = math.sqrt(2 / math.pi), 0.044715

_erfc: Function = np.vectorize(math.erfc, otypes=[np.float64])


@dataclass(frozen=True)
class Activation:
    code: int  # its number in the kernels
    value: Function
    slope: Function


def _normal_cdf(x: Doubles) -> Doubles:
    return _erfc(-x / math.sqrt(2)) / 2


def _normal_density(x: Doubles) -> Doubles:
    return np.exp(-x * x / 2) / math.sqrt(2 * math.pi)


def _tanh_gate(x: Doubles) -> Doubles:
    return np.asarray(1 / (1 + np.exp(-2 * _TANH_SCALE * (x + _TANH_CUBIC * x**3))))


def _tanh_gate_slope(x: Doubles) -> Doubles:
    gate = _tanh_gate(x)
    return gate * (1 - gate) * 2 * _TANH_SCALE * (1 + 3 * _TANH_CUBIC * x * x)


def _gated(code: int, gate: Function, gate_slope: Function) -> Activation:
    """Return the activation z * gate(z)."""

    def value(z: Doubles) -> Doubles:
        return np.where(z < -_REACH, 0, z * gate(np.clip(z, -_REACH, _REACH)))

    def slope(z: Doubles) -> Doubles:
        x = np.clip(z, -_REACH, _REACH)
        return np.where(z < -_REACH, 0, gate(x) + x * gate_slope(x))

    return Activation(code, value, slope)


ACTIVATIONS = {
    "relu": Activation(1, lambda z: np.where(z < 0, 0, z), lambda z: np.heaviside(z, 0)),
    "gelu": _gated(2, _normal_cdf, _normal_density),
    "gelu_tanh": _gated(3, _tanh_gate, _tanh_gate_slope),
}
