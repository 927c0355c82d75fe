"""From a contraction and its operands' geometries to the steps that compute it. Nothing here touches an array."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from ape.api.einsum.subscripts import Contraction, lengths_of
from ape.arrays import Geometry
from ape.dispatch import checks
from ape.dispatch.checks.signatures import is_integer
from ape.errors import ApeTypeError
from ape.formats import BFLOAT16, COMPLEX64, DOUBLES, FLOAT16, FLOAT32, FLOAT64
from ape.planner.plan import require_short_sums

_LEAST_ROWS = 64  # the rows that each matrix needs, for a batch of them to be faster than a copy
_MOST_RUNS = 2  # runs in an operand's batch axes, and in its rows: one set of launches takes only a few
_HALVES = (FLOAT16, BFLOAT16)

Kind = Literal["copy", "sum", "multiply", "product"]


class Window(NamedTuple):
    slot: int  # the operands come first, then the result, and then what the steps make
    geometry: Geometry


class EinsumStep(NamedTuple):
    """One operation on windows, by NumPy's rules. A "sum" is over the axes that its input has after the result's."""

    kind: Kind
    inputs: tuple[Window, ...]
    result: Window


class EinsumPlan(NamedTuple):
    steps: tuple[EinsumStep, ...]  # or none, if an operand is empty and the result is zero
    result: Geometry


class _Tensor(NamedTuple):
    slot: int
    strides: Mapping[str, int]  # by label, of the axes that are longer than 1
    dtype: np.dtype

    def order(self, labels: Iterable[str]) -> list[str]:
        """Sort the labels, from the outermost axis in memory to the innermost."""
        return sorted(labels, key=lambda label: (-abs(self.strides[label]), label))


class _Run(NamedTuple):
    """Neighbouring axes that some tensors can all take as one."""

    length: int
    strides: tuple[int, ...]


def _tensor(slot: int, labels: str, x: Geometry) -> _Tensor:
    strides: dict[str, int] = {}
    for label, length, stride in zip(labels, x.shape, x.strides, strict=True):
        if length > 1:
            strides[label] = strides.get(label, 0) + stride  # a repeated label is a diagonal
    return _Tensor(slot, strides, x.dtype)


class _Builder:
    def __init__(self, lengths: dict[str, int], device: int, slots: int) -> None:
        self.lengths, self.device, self.slots = lengths, device, slots
        self.steps: list[EinsumStep] = []

    def size(self, labels: Iterable[str]) -> int:
        return math.prod(self.lengths[label] for label in labels)

    def new(self, order: Sequence[str], dtype: np.dtype) -> _Tensor:
        checks.fits_in_memory(tuple(self.lengths[label] for label in order), dtype)
        self.slots += 1
        strides = {label: dtype.itemsize * self.size(order[at + 1 :]) for at, label in enumerate(order)}
        return _Tensor(self.slots - 1, strides, dtype)

    def runs(self, order: Sequence[str], *tensors: _Tensor) -> list[_Run]:
        runs: list[_Run] = []
        for label in order:
            length, strides = self.lengths[label], tuple(x.strides.get(label, 0) for x in tensors)
            if runs and runs[-1].strides == tuple(length * stride for stride in strides):
                length *= runs.pop().length
            runs.append(_Run(length, strides))
        return runs

    def window(self, x: _Tensor, at: int, runs: Sequence[_Run]) -> Window:
        """Return the window on `x`, whose stride is at place `at` in each run."""
        shape, strides = tuple(run.length for run in runs), tuple(run.strides[at] for run in runs)
        return Window(x.slot, Geometry(shape, strides, x.dtype, self.device))

    def entrywise(self, kind: Kind, inputs: Sequence[_Tensor], result: _Tensor) -> _Tensor:
        kept = self.runs(result.order(result.strides), *inputs, result) or [_Run(1, (0,) * (len(inputs) + 1))]
        summed = self.runs(inputs[0].order(inputs[0].strides.keys() - result.strides.keys()), *inputs)
        windows = tuple(self.window(x, at, kept + summed) for at, x in enumerate(inputs))
        self.steps.append(EinsumStep(kind, windows, self.window(result, -1, kept)))
        return result

    def cast(self, x: _Tensor, dtype: np.dtype) -> _Tensor:
        return x if x.dtype == dtype else self.entrywise("copy", [x], self.new(x.order(x.strides), dtype))

    def reduced(self, x: _Tensor, wanted: set[str]) -> _Tensor:
        if x.strides.keys() <= wanted:
            return x
        require_short_sums(self.size(x.strides.keys() - wanted))
        return self.entrywise("sum", [x], self.new(x.order(x.strides.keys() & wanted), x.dtype))

    def contracted(self, a: _Tensor, b: _Tensor, wanted: set[str], out: _Tensor | None) -> _Tensor:
        """Add the steps that contract `a` with `b`. Return their result, which is `out` if a product can write that."""
        shared, large = a.strides.keys() & b.strides.keys(), max(a, b, key=lambda x: self.size(x.strides))
        if a.dtype == COMPLEX64 and not out:  # a complex product copies its A unless k runs along its rows
            a, b = sorted((a, b), key=lambda x: not set(x.order(x.strides)[-1:]) & (shared - wanted))
        batch = large.order(shared & wanted)
        rows, columns = (x.order(x.strides.keys() - shared) for x in (a, b))
        if not shared - wanted:
            order = large.order(large.strides)
            others = [label for label in rows + columns if label not in order]
            result = self.new(others + order if large is b else order + others, a.dtype)
            return self.entrywise("multiply", [a, b], result)
        require_short_sums(self.size(shared - wanted))
        orders = [(x, x.order(shared - wanted)) for x in (large, a, b)]
        summed = next((order for x, order in orders if len(self.runs(order, x)) == 1), large.order(shared - wanted))
        a, b = (self._as_matrices(x, batch, free, summed, x is large) for x, free in ((a, rows), (b, columns)))
        groups = batch, rows, columns
        if not out or any(len(self.runs(order, a, b, out)) > len(self.runs(order, a, b)) for order in groups):
            out = self.new(batch + rows + columns, a.dtype)
        self._product(a, b, out, *(self.runs(order, a, b, out) for order in (*groups, summed)))
        return out

    def _as_matrices(self, x: _Tensor, batch: list[str], free: list[str], summed: list[str], splits: bool) -> _Tensor:
        """Return `x`, or a copy that a product can read. If it `splits`, rows that lie apart may join the batch."""
        rows = self.runs(free, x)
        has_rows = len(rows) <= 1 or (splits and len(rows) <= _MOST_RUNS and rows[-1].length >= _LEAST_ROWS)
        if has_rows and len(self.runs(summed, x)) == 1 and len(self.runs(batch, x)) <= _MOST_RUNS:
            return x
        order = summed + free if x.order(x.strides)[-1] in free else free + summed  # so that the copy reads along rows
        return self.entrywise("copy", [x], self.new(batch + order, x.dtype))

    def _product(self, a: _Tensor, b: _Tensor, out: _Tensor, *groups: list[_Run]) -> None:
        batch, rows, columns, (k,) = groups
        m, n = (runs.pop() if runs else _Run(1, (a.dtype.itemsize,) * 3) for runs in (rows, columns))

        whole = batch + rows + columns
        inputs = self.window(a, 0, [*whole, m, k]), self.window(b, 1, [*whole, k, n])
        self.steps.append(EinsumStep("product", inputs, self.window(out, 2, [*whole, m, n])))


def result_type(dtypes: Mapping[str, np.dtype]) -> np.dtype:
    """Return NumPy's result type. Where NumPy has no rule for bfloat16, that counts as float32."""
    for name, dtype in dtypes.items():
        if not (is_integer(dtype) or dtype in (np.dtype(bool), *_HALVES, FLOAT32, COMPLEX64, *DOUBLES)):
            raise ApeTypeError(f"`{name}` is {dtype}, and ape takes booleans, integers, floats and complex numbers.")
    kinds = set(dtypes.values())
    return kinds.pop() if len(kinds) == 1 else np.result_type(*(FLOAT32 if x == BFLOAT16 else x for x in kinds))


def _path(tensors: list[_Tensor], output: str, lengths: dict[str, int]) -> Iterable[tuple[int, ...]]:
    """Return the places of the tensors that each step contracts. Its result goes to the end of the list."""
    from opt_einsum import contract_path

    if len(tensors) < 3:
        return [(0, 1)] * (len(tensors) - 1)
    terms, shapes = ["".join(x.strides) for x in tensors], [tuple(map(lengths.get, x.strides)) for x in tensors]
    return list(contract_path(f"{','.join(terms)}->{output}", *shapes, shapes=True)[0])


def steps_for(contraction: Contraction, operands: Mapping[str, Geometry], out: Geometry | None) -> EinsumPlan:
    geometries = list(operands.values())
    lengths, device = lengths_of(contraction, [x.shape for x in geometries]), geometries[0].device
    dtype = result_type({name: x.dtype for name, x in operands.items()})
    result = Geometry.dense(tuple(lengths[label] for label in contraction.output), dtype, device)
    checks.on_one_device(**operands, out=out)
    checks.fits_in_memory(result.shape, dtype)
    if out:
        checks.has_shape("out", out, result.shape)
        checks.writable("out", out)
        if out.dtype != dtype:
            raise ApeTypeError(f"`out` is {out.dtype}, but the result is {dtype}.")
    if not all(x.size for x in geometries):
        return EinsumPlan((), result)

    builder, slot = _Builder(lengths, device, len(operands) + 1), len(operands)
    tensors = [_tensor(at, *each) for at, each in enumerate(zip(contraction.inputs, geometries, strict=True))]
    target = _tensor(slot, contraction.output, out or result)
    last = _contract(builder, tensors, target, bool(out))
    if last.slot > slot and last.dtype == dtype and not out:  # the last step's result is the caller's, in any order
        step = builder.steps.pop()
        builder.steps.append(step._replace(result=step.result._replace(slot=slot)))
        strides = (last.strides.get(label, dtype.itemsize) for label in contraction.output)
        result = result._replace(strides=tuple(strides))
    elif last.slot != slot:
        if last.slot < slot and out:  # an operand, which `out` may overlap
            last = builder.entrywise("copy", [last], builder.new(last.order(last.strides), dtype))
        builder.entrywise("copy", [last], target)
    return EinsumPlan(tuple(builder.steps), result)


def _contract(builder: _Builder, tensors: list[_Tensor], target: _Tensor, is_given: bool) -> _Tensor:
    def wanted(others: Iterable[_Tensor]) -> set[str]:
        return set(target.strides).union(*(x.strides for x in others))

    # 16-bit floats round only once, and booleans count their terms.
    labels = [set(x.strides) for x in tensors]
    is_one_product = len(labels) == 2 and labels[0] ^ labels[1] <= set(target.strides)
    dtype = FLOAT64 if target.dtype == bool else target.dtype
    if dtype in _HALVES and not is_one_product:
        dtype = FLOAT32
    tensors = [builder.reduced(builder.cast(x, dtype), wanted(y for y in tensors if y is not x)) for x in tensors]
    for chosen in _path(tensors, "".join(target.strides), builder.lengths):
        a, *pending = [tensors.pop(at) for at in sorted(chosen, reverse=True)][::-1]
        while pending:
            b, is_last = pending.pop(0), not (pending or tensors)
            out = target if is_last and is_given and dtype == target.dtype else None
            a = builder.contracted(a, b, wanted(tensors + pending), out)
        tensors.append(a)
    return tensors[0]
