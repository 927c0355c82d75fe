"""A kernel's two arguments. Each is defined once, in Python, and the compiler gets its declaration from here."""

import dataclasses
import struct
from array import array
from collections.abc import Iterator
from functools import cache
from typing import Any, get_args

from ape.problem import Operands

_WRITTEN = ("out", "workspace", "prepared", "dq", "dk", "dv", "statistics")
_CALL_TYPES = dict.fromkeys(_WRITTEN, "char *") | {"counter": "u64 *"}
_DOUBLES = ("scale", "dropout", "alpha_real", "alpha_imaginary", "beta_real", "beta_imaginary")
_CALL_TYPES |= dict.fromkeys(("alpha", "beta"), "Scalar") | dict.fromkeys(_DOUBLES, "double")


def call_fields(arguments: type | None) -> tuple[str, ...]:
    """The first argument, `Call`, is what changes from call to call: the start of the family's operands."""
    fields = getattr(arguments, "OPERANDS", Operands)._fields
    return fields[: fields.index("stream")]


@cache
def call_format(arguments: type | None, has_integer_scalars: bool) -> struct.Struct:
    codes = {"Scalar": "q" if has_integer_scalars else "d", "double": "d"}
    return struct.Struct("=" + "".join(codes.get(_CALL_TYPES.get(name, ""), "Q") for name in call_fields(arguments)))


def _declare(kind: type, found: dict[type, str]) -> str:
    """Return a type's name in C++, once it and all that it holds are in `found`. Every number is an i64."""
    if issubclass(kind, int):
        return "i64"
    if kind not in found:
        (base,) = kind.__bases__
        head = f"struct {kind.__name__}" + (f" : {_declare(base, found)}" if dataclasses.is_dataclass(base) else "")
        fields = []
        for name, hint in kind.__annotations__.items():
            if get_args(hint):  # a tuple, and its length
                items, length = get_args(hint)
                name, hint = f"{name}[{length}]", get_args(items)[0]
            fields.append(f"{_declare(hint, found)} {name};")
        found[kind] = f"{head} {{ {' '.join(fields)} }};"
    return kind.__name__


@cache
def header(arguments: type | None) -> bytes:
    """The declarations of `Call`, and of `Args`: the second argument, which a plan fixes."""
    found: dict[type, str] = {}
    alias = f"using Args = {_declare(arguments, found)};" if arguments else ""
    call = " ".join(f"{_CALL_TYPES.get(name, 'const char *')} {name};" for name in call_fields(arguments))
    return "\n".join([f"struct Call {{ {call} }};", *found.values(), alias]).encode()


def _words(values: Any) -> Iterator[int]:
    for value in values:
        yield from _words(value) if isinstance(value, tuple) else (value,)


def encoded(arguments: Any) -> "array[int]":
    """A dataclass of numbers and tuples, as its struct lies in memory."""
    return array("q", _words(getattr(arguments, field.name) for field in dataclasses.fields(arguments)))
