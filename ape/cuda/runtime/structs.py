"""A kernel's two arguments. Each is defined once, in Python, and the compiler gets its declaration from here."""

import dataclasses
from collections.abc import Callable, Iterable
from functools import cache
from operator import attrgetter
from typing import Any, ClassVar, get_args

from ape.problem import Operands

FAMILIES: dict[str, type["Arguments"]] = {}  # by name


class Arguments:
    """The second argument of a family of kernels, which a plan fixes. Each subclass is a dataclass."""

    # The first argument, `Call`, has these entries of the table of operands.
    OPERANDS: ClassVar[tuple[str, ...]] = (
        *("a", "b", "c", "out", "workspace", "prepared", "counter"),
        *("alpha", "beta", "bias", "grad_at"),
    )

    def __init_subclass__(cls) -> None:
        FAMILIES[cls.__name__] = cls


def _declare(kind: type, found: dict[type, str]) -> str:
    """Return a type's name in C++, once it and all that it holds are in `found`. Every number is an i64."""
    if issubclass(kind, int):
        return "i64"
    if kind not in found:
        (base,) = kind.__bases__
        head = f"struct {kind.__name__}" + ("" if base in (tuple, Arguments) else f" : {_declare(base, found)}")
        fields = []
        for name, hint in kind.__annotations__.items():
            if get_args(hint):  # a tuple, and its length
                items, length = get_args(hint)
                name, hint = f"{name}[{length}]", get_args(items)[0]
            fields.append(f"{_declare(hint, found)} {name};")
        found[kind] = f"{head} {{ {' '.join(fields)} }};"
    return kind.__name__


@cache
def header(family: type | None) -> bytes:
    """Return the declarations of `Call` and `Args`, for a subclass of `Arguments` or None."""
    found: dict[type, str] = {}
    alias = f"using Args = {_declare(family, found)};" if family else ""
    operands = getattr(family, "OPERANDS", Arguments.OPERANDS)
    call = " ".join(f"{get_args(Operands.__annotations__[name])[1]} {name};" for name in operands)
    return "\n".join([f"struct Call {{ {call} }};", *found.values(), alias]).encode()


@cache
def _fields_of(family: Any) -> Callable[[Any], tuple[Any, ...]]:
    return attrgetter(*(field.name for field in dataclasses.fields(family)))


def _flatten(values: Iterable[Any], words: list[int]) -> list[int]:
    for value in values:
        if isinstance(value, tuple):
            _flatten(value, words)
        else:
            words.append(value)
    return words


def encoded(args: Any) -> list[int]:
    """Return the words of the struct, as it lies in memory."""
    return _flatten(_fields_of(args.__class__)(args), [])
