"""A program as text."""

import dataclasses
from collections.abc import Mapping
from enum import Enum
from typing import Any, get_args

from ape.cuda.runtime.compiler import Kernel
from ape.cuda.runtime.program import Launch, Ref, Step

_NOT_SHOWN = ("steps", "operands", "reader")


def text(step: Step, indent: str = "") -> str:
    """Return a line for each step, with those that it holds indented below it. Fields that are 0 are left out."""
    name = step.kernel.name if isinstance(step, Launch) else type(step).__name__
    lines = [f"{indent}{name} {_spelled(step)[1:-1] if type(step) in get_args(Step) else 'on host arrays'}".rstrip()]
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
            names = getattr(value, "_fields", None) or [x.name for x in dataclasses.fields(value)]
            fields = {name: getattr(value, name) for name in names if name not in _NOT_SHOWN}
            return _spelled({name: x for name, x in fields.items() if _has_content(x)})
        case tuple():
            return "[" + " ".join(map(_spelled, value)) + "]"
    return str(value)


def _has_content(value: Any) -> bool:
    return any(map(_has_content, value)) if isinstance(value, tuple) else isinstance(value, Enum) or bool(value)
