"""Argument checks. Those in this file are shared.

products, convolution, heads   from a call of a product, a convolution or attention to a validated operation
level3                         the same for the other routines of BLAS
signatures, shapes, windows    the rules for dtypes, for a product's shapes, and for a convolution's
"""

import contextlib
import math
import operator
import sys
from typing import Any

import numpy as np

from ape.algos import Algo, parse_algo
from ape.arrays import Geometry, device_name
from ape.epilogue import ACTIVATIONS
from ape.errors import ApeMemoryError, ApeTypeError, ApeValueError
from ape.planner.choice import ENGINES

_ALGOS = {algo.value: algo for algo in Algo}


def algo_option(algo: object) -> Algo:
    return (type(algo) is str and _ALGOS.get(algo)) or parse_algo(algo)


def engine_option(engine: object) -> str | None:
    if engine is None:
        return None
    choices = f"Choose from {', '.join(ENGINES)}, or pass None for the best one present."
    if not isinstance(engine, str):
        raise ApeTypeError(f"`engine` must be a name, not {engine!r}. {choices}")
    if engine.lower() not in ENGINES:
        raise ApeValueError(f"Unknown `engine` {engine!r}. {choices}")
    return engine.lower()


def activation_option(activation: object) -> str | None:
    if activation is None:
        return None
    if isinstance(activation, str) and activation.lower() in ACTIVATIONS:
        return activation.lower()
    kind = ApeValueError if isinstance(activation, str) else ApeTypeError
    raise kind(f"Unknown `activation` {activation!r}. Choose from {', '.join(ACTIVATIONS)}.")


def one_of(value: object, name: str, choices: tuple[str, ...]) -> None:
    if not (isinstance(value, str) and value in choices):
        raise ApeValueError(f"Unknown `{name}` {value!r}. Choose from {', '.join(choices)}.")


def integer(value: Any, name: str) -> int:
    if not isinstance(value, bool):
        with contextlib.suppress(TypeError):
            return operator.index(value)
    raise ApeTypeError(f"`{name}` must be an integer, not {value!r}.")


def flag(value: object, name: str) -> bool:
    """Refuse what is merely truthy: the string "N" would mean a transpose."""
    if value is False or value is True:
        return value
    if isinstance(value, int | np.integer | np.bool_) and value in (0, 1):
        return bool(value)
    raise ApeTypeError(f"`{name}` must be True or False, not {value!r}.")


def on_one_device(**arrays: Geometry | None) -> None:
    (first_name, first), *others = ((name, x) for name, x in arrays.items() if x is not None)
    for name, x in others:
        if x.device != first.device:
            raise ApeValueError(
                f"`{name}` is on {device_name(x.device)}, but `{first_name}` is on {device_name(first.device)}. "
                "Move them to one device."
            )


def has_shape(name: str, x: Geometry, shape: tuple[int, ...]) -> None:
    if x.shape != shape:
        raise ApeValueError(f"`{name}` has shape {x.shape}, but the product has shape {shape}.")


def fits_in_memory(shape: tuple[int, ...], dtype: np.dtype) -> None:
    if math.prod(shape) * dtype.itemsize > sys.maxsize:
        raise ApeMemoryError(f"A result of shape {shape} is larger than any memory.")


def writable(name: str, x: Geometry) -> None:
    if x.repeats_elements():
        raise ApeValueError(f"`{name}` has elements that share memory, as a broadcast view does. Pass a copy.")
