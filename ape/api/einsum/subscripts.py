"""NumPy's rules for `einsum` and `tensordot`, reduced to one label for each axis."""

import re
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ape.dispatch import checks
from ape.errors import ApeTypeError, ApeValueError
from ape.problem import Shape

_TERM = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
_SUBSCRIPTS = re.compile(rf"{_TERM}(,{_TERM})*(->{_TERM})?")
_LETTERS = string.ascii_uppercase + string.ascii_lowercase


class Contraction(NamedTuple):
    inputs: tuple[str, ...]
    output: str


def from_sublists(arguments: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
    """Turn NumPy's other form, in which a list of integers follows each operand, into subscripts and operands."""

    def letter(label: Any) -> str:
        if label is not Ellipsis and not 0 <= checks.integer(label, "subscripts") < len(_LETTERS):
            raise ApeValueError(f"A subscript must be from 0 to {len(_LETTERS) - 1}, not {label}.")
        return "..." if label is Ellipsis else _LETTERS[label]

    count = len(arguments) // 2
    lists = [*arguments[1::2], *arguments[2 * count :]]
    if not count or not all(isinstance(labels, list | tuple) for labels in lists):
        raise ApeTypeError("`subscripts` must be a string, or else a list of integers must follow each operand.")
    terms = ["".join(map(letter, labels)) for labels in lists]
    return "->".join([",".join(terms[:count]), *terms[count:]]), arguments[: 2 * count : 2]


def of_einsum(subscripts: str, shapes: Sequence[Shape]) -> Contraction:
    from opt_einsum.parser import parse_einsum_input

    text = subscripts.replace(" ", "")
    if not _SUBSCRIPTS.fullmatch(text):
        raise ApeValueError(
            f"`subscripts` {subscripts!r} must be terms of letters, each with at most one '...'. Commas part those of "
            "the operands, and the result's may follow '->'."
        )
    given, arrow, wanted = text.partition("->")
    if len(terms := given.split(",")) != len(shapes):
        raise ApeValueError(f"`subscripts` {subscripts!r} is for {len(terms)} operands, but there are {len(shapes)}.")
    for index, (term, shape) in enumerate(zip(terms, shapes, strict=True)):
        unnamed = len(shape) - len(term.replace("...", ""))
        if unnamed < 0 or (unnamed and "..." not in term):
            raise ApeValueError(f"`operands[{index}]` has shape {shape}, which its subscripts {term!r} do not fit.")
        if unnamed and arrow and "..." not in wanted:
            raise ApeValueError(
                f"'...' stands for axes of `operands[{index}]`, so the result's subscripts need it too."
            )
    try:
        inputs, output, _ = parse_einsum_input((text, *shapes), shapes=True)
    except ValueError as error:
        raise ApeValueError(f"`subscripts` {subscripts!r} is wrong. {error}") from None
    return Contraction(tuple(inputs.split(",")), output)


def axes_option(axes: object) -> int | tuple[tuple[int, ...], ...]:
    def listed(side: object) -> tuple[int, ...]:
        return tuple(checks.integer(axis, "axes") for axis in (side if np.iterable(side) else [side]))

    return tuple(map(listed, axes)) if np.iterable(axes) else checks.integer(axes, "axes")


def of_tensordot(axes: int | tuple[tuple[int, ...], ...], shapes: Sequence[Shape]) -> Contraction:
    from opt_einsum import get_symbol

    a, b = shapes
    if isinstance(axes, int) and not 0 <= axes <= min(len(a), len(b)):
        raise ApeValueError(f"`axes` is {axes}, but `a` has {len(a)} axes and `b` has {len(b)}.")
    sides = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    if len(sides) != 2 or len(sides[0]) != len(sides[1]):
        raise ApeValueError(f"`axes` must be a number, or equally many axes of `a` and of `b`, not {axes}.")
    for name, side, shape in zip("ab", sides, shapes, strict=True):
        if len({axis % len(shape) for axis in side if -len(shape) <= axis < len(shape)}) != len(side):
            raise ApeValueError(f"`axes` {tuple(side)} must be different axes of `{name}`, which has shape {shape}.")
    left, right = [*map(get_symbol, range(len(a)))], [get_symbol(len(a) + i) for i in range(len(b))]
    for i, j in zip(*sides, strict=True):
        if a[i] != b[j]:
            raise ApeValueError(f"Axis {i} of `a` has length {a[i]}, but axis {j} of `b` has length {b[j]}.")
        right[j] = left[i]
    output = "".join(label for label in left + right if (label in left) != (label in right))
    return Contraction(("".join(left), "".join(right)), output)


def lengths_of(contraction: Contraction, shapes: Sequence[Shape]) -> dict[str, int]:
    """Return each label's length. A length of 1 broadcasts between operands, but not along the diagonal of one."""
    lengths: dict[str, int] = {}
    for index, (labels, shape) in enumerate(zip(contraction.inputs, shapes, strict=True)):
        for axis, (label, length) in enumerate(zip(labels, shape, strict=True)):
            if length != shape[labels.index(label)]:
                raise ApeValueError(f"`operands[{index}]` has shape {shape}, so its axes '{label}' have no diagonal.")
            if lengths.get(label, 1) == 1:
                lengths[label] = length
            elif length not in (1, lengths[label]):
                raise ApeValueError(
                    f"Axis {axis} of `operands[{index}]` has length {length}, but in an earlier operand the same "
                    f"subscript has length {lengths[label]}."
                )
    return lengths
