"""The checks that turn attention's arguments into an `Attention`. `torch.compile` can trace `head_counts`."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, NamedTuple

from ape.algos import Algo
from ape.algos.recipes import require_fit
from ape.arrays import Geometry
from ape.dispatch import checks
from ape.dispatch.checks.shapes import broadcast, broadcasts_to
from ape.dispatch.checks.signatures import require
from ape.errors import ApeTypeError, ApeValueError
from ape.formats import FLOAT32
from ape.problem import Attention

_LARGEST = 3.4e38


class Names(NamedTuple):
    """The names of a function's arguments, for its errors."""

    q: str = "q"
    k: str = "k"
    v: str = "v"
    mask: str = "mask"


def _common(x: int, y: int) -> int:
    """The length that two broadcast to, or -1."""
    return y if x == 1 else x if y == 1 or x == y else -1


def head_counts(
    names: Names, q: Sequence[int], k: Sequence[int], v: Sequence[int], mask: Sequence[int] | None
) -> tuple[tuple[int, ...], int, int]:
    """Check the shapes. Return the batch's, and the heads of the queries and of the keys. One head stands for all."""
    q, k, v = tuple(q), tuple(k), tuple(v)
    for name, shape in ((names.q, q), (names.k, k), (names.v, v)):
        if len(shape) < 2:
            raise ApeValueError(f"`{name}` has shape {shape}, but it must be (..., heads, length, width).")
    if q[-1] != k[-1]:
        raise ApeValueError(f"`{names.k}` has a width of {k[-1]} and `{names.q}` of {q[-1]}, but they must be equal.")
    if k[-2] != v[-2]:
        raise ApeValueError(f"`{names.v}` has a length of {v[-2]} and `{names.k}` of {k[-2]}, but they must be equal.")
    axes = max(len(q), len(k), len(v))
    of_q, of_k, of_v = [(1,) * (max(axes, 3) - len(shape)) + shape for shape in (q, k, v)]
    batch = tuple([_common(_common(x, y), z) for x, y, z in zip(of_q[:-3], of_k[:-3], of_v[:-3], strict=True)])
    if any(x < 0 for x in batch):
        raise ApeValueError(
            f"The batch axes do not broadcast: `{names.q}` has shape {q}, `{names.k}` {k} and `{names.v}` {v}."
        )
    of_keys = _common(of_k[-3], of_v[-3])
    if of_keys < 0:
        raise ApeValueError(f"`{names.v}` has {of_v[-3]} heads and `{names.k}` {of_k[-3]}, but they must be equal.")
    of_queries = of_keys if of_q[-3] == 1 else of_q[-3]
    if of_queries != of_keys and (of_keys == 0 or of_queries % of_keys != 0):
        name = names.k if of_k[-3] == of_keys else names.v
        raise ApeValueError(f"`{name}` has {of_keys} heads, which do not divide the {of_queries} of `{names.q}`.")
    scores = (*batch, of_queries, q[-2], k[-2])[-axes:]
    if mask is not None and not broadcasts_to(shape := tuple(mask), scores):
        raise ApeValueError(f"`{names.mask}` has shape {shape}, which does not broadcast to the scores' {scores}.")
    return batch, of_queries, of_keys


def result_shape(q: Geometry, k: Geometry, v: Geometry, mask: Geometry | None) -> tuple[int, ...]:
    batch, heads, _ = head_counts(Names(), q.shape, k.shape, v.shape, mask and mask.shape)
    return (*batch, heads, q.shape[-2], v.shape[-1])[-max(len(x.shape) for x in (q, k, v)) :]


def finite_number(value: object, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, float | Real):
        raise ApeTypeError(f"`{name}` must be a real number, not {value!r}.")
    if not abs(float(value)) <= _LARGEST:
        raise ApeValueError(f"`{name}` must be finite in float32, and is {value}.")
    return float(value)


def attention_for(
    arrays: tuple[Geometry | None, ...],
    is_causal: bool,
    has_dropout: bool,
    algo: Algo,
    engine: str | None,
    has_log_sums: bool = False,
) -> Attention:
    """Check the arrays, which are in `Attention`'s order. Those of the backward pass are ape's own, and trusted."""
    q, k, v, mask, out, grad, dq, dk, dv = arrays
    assert q and k and v and out
    for name, x in {"q": q, "k": k, "v": v, "out": out}.items():
        require("attention", name, x.dtype, FLOAT32)
    if mask and mask.dtype not in (bool, FLOAT32):
        raise ApeTypeError(
            f"`mask` is {mask.dtype}. It must be bool, true where a query may see a key, or float32, which is added."
        )
    require_fit(algo, FLOAT32)
    checks.on_one_device(q=q, k=k, v=v, mask=mask, out=out)
    if out.shape != (shape := result_shape(q, k, v, mask)):
        raise ApeValueError(f"`out` has shape {out.shape}, but the result has shape {shape}.")
    checks.writable("out", out)
    batch, heads, key_heads = head_counts(Names(), q.shape, k.shape, v.shape, None)
    kept = (*(axis for axis, length in enumerate(batch) if length != 1), -3, -2, -1)

    def widened(x: Geometry | None, heads: int, sides: tuple[int, ...] = ()) -> Any:
        return x and broadcast(x, (*batch, heads, *(sides or x.shape[-2:]))).permuted(kept)

    of_queries = [widened(x, heads) for x in (q, out, grad, dq)]
    (q, out, grad, dq), (k, v, dk, dv) = of_queries, [widened(x, key_heads) for x in (k, v, dk, dv)]
    mask = widened(mask, heads, (q.shape[-2], k.shape[-2]))
    return Attention(q, k, v, mask, out, grad, dq, dk, dv, is_causal, has_dropout, algo, engine, has_log_sums)
