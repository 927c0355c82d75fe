"""A program as text, and as bytes. The bytes are disposable: only the release that wrote them reads them.

They are a count of 64-bit words, those words, and a JSON list of names and kernels, to which a word refers by its
index. The list continues the names of the operands, so an operand's index is its slot. A step is its kind's index, and
then its fields in order. A sequence of no fixed length starts with its count, and so does a value that may be absent.
"""

import dataclasses
import json
import struct
from collections.abc import Iterator, Mapping
from enum import Enum
from functools import cache
from types import UnionType
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from ape.cuda.runtime import structs
from ape.cuda.runtime.compiler import Kernel
from ape.cuda.runtime.program import HostStep, Launch, Program, Ref, Step
from ape.problem import SLOTS

_KINDS = [kind for kind in get_args(Step) if kind is not HostStep]


@cache
def _fields(kind: Any) -> dict[str, Any]:
    """Return the types of the fields that make a record what it is."""
    hints = get_type_hints(kind, include_extras=True)
    return hints if issubclass(kind, tuple) else {x.name: hints[x.name] for x in dataclasses.fields(kind) if x.compare}


def _items(hint: Any) -> tuple[Any, int | None] | None:
    """Return the type of a sequence's items, and its length if that is fixed; or None for any other type."""
    origin, parts = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return get_args(parts[0])[0], parts[1]
    return (parts[0], None if parts[1] is ... else len(parts)) if origin is tuple else None


def _words(value: Any, hint: Any, names: dict[str | Kernel, int]) -> Iterator[int]:
    if hint == Step:
        if type(value) not in _KINDS:
            raise TypeError("A step on host arrays has no encoding.")
        yield _KINDS.index(type(value))
        yield from _words(value, type(value), names)
    elif hint in (str, Kernel):
        yield names.setdefault(value, len(names))
    elif hint is float:
        yield from struct.unpack("q", struct.pack("d", value))
    elif isinstance(hint, UnionType):
        yield from _words(() if value is None else (value,), tuple[get_args(hint)[0], ...], names)  # type: ignore[misc]
    elif get_origin(hint) is Mapping:
        yield from _words(tuple(value), tuple[str, ...], names)
        for item in value.values():
            yield from _words(item, get_args(hint)[1], names)
    elif items := _items(hint):
        yield from [len(value)] if items[1] is None else ()
        for item in value:
            yield from _words(item, items[0], names)
    elif hint is not Any and issubclass(hint, int):
        yield value
    else:
        for name, own in _fields(value.__class__).items():
            yield from _words(getattr(value, name), own, names)


def _value(words: Iterator[int], hint: Any, names: list[str | Kernel]) -> Any:
    if hint == Step:
        return _value(words, _KINDS[next(words)], names)
    if hint in (str, Kernel):
        return names[next(words)]
    if hint is float:
        return struct.unpack("d", struct.pack("q", next(words)))[0]
    if isinstance(hint, UnionType):
        return _value(words, get_args(hint)[0], names) if next(words) else None
    if get_origin(hint) is Mapping:
        return {key: _value(words, get_args(hint)[1], names) for key in _value(words, tuple[str, ...], names)}
    if items := _items(hint):
        return tuple([_value(words, items[0], names) for _ in range(items[1] or next(words))])
    if issubclass(hint, int):
        return hint(next(words))
    fields: dict[str, Any] = {}
    for name, own in _fields(hint).items():
        fields[name] = _value(words, fields["kernel"].arguments if own is Any else own, names)
    return hint(**fields)


def encode(program: Program) -> bytes:
    names: dict[str | Kernel, int] = {**SLOTS}  # type: ignore[dict-item]
    words = list(_words(program, Program, names))
    own = [x if isinstance(x, str) else (x.name, x.defines, x.arguments and x.arguments.__name__) for x in names]
    return struct.pack(f"{1 + len(words)}q", len(words), *words) + json.dumps(own[len(SLOTS) :]).encode()


def decode(data: bytes) -> Program:
    (count,) = struct.unpack_from("q", data)
    own = json.loads(data[8 * (1 + count) :])
    names = [x if isinstance(x, str) else Kernel(x[0], tuple(map(tuple, x[1])), structs.FAMILIES[x[2]]) for x in own]
    program: Program = _value(iter(struct.unpack_from(f"{count}q", data, 8)), Program, [*SLOTS, *names])
    return program


def text(step: Step, indent: str = "") -> str:
    """Return a line for each step, with those that it holds indented below it. Fields that are 0 are left out."""
    name = step.kernel.name if isinstance(step, Launch) else type(step).__name__
    lines = [f"{indent}{name} {_spelled(step)[1:-1] if type(step) in _KINDS else 'on host arrays'}".rstrip()]
    return "\n".join(lines + [text(inner, indent + "  ") for inner in getattr(step, "steps", ())])


def _spelled(value: Any) -> str:
    match value:
        case Ref(operand, offset):
            return f"{operand}{offset:+}" if operand else str(offset)
        case Enum():
            return value.name
        case Kernel():
            return _spelled(dict(value.defines))
        case Mapping():
            return "(" + " ".join(f"{name}={_spelled(x)}" for name, x in value.items()) + ")"
        case _ if dataclasses.is_dataclass(value) or hasattr(value, "_fields"):
            fields = {
                name: getattr(value, name) for name in _fields(value.__class__) if name not in ("steps", "operands")
            }
            return _spelled({name: x for name, x in fields.items() if _has_content(x)})
        case tuple():
            return "[" + " ".join(map(_spelled, value)) + "]"
    return str(value)


def _has_content(value: Any) -> bool:
    return any(map(_has_content, value)) if isinstance(value, tuple) else isinstance(value, Enum) or bool(value)
