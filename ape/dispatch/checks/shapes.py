"""numpy.matmul's rules for shapes, reduced to matrices with as few batch axes as their strides allow."""

from itertools import zip_longest

from ape.arrays import Geometry
from ape.errors import ApeValueError


def result_shape(a: Geometry, b: Geometry) -> tuple[int, ...]:
    for name, x in (("a", a), ("b", b)):
        if not x.shape:
            raise ApeValueError(f"`{name}` has no axes, and a product needs at least one.")
    if a.shape[-1] != b.shape[-2 if len(b.shape) > 1 else 0]:
        raise ApeValueError(f"The inner dimensions differ: `a` has shape {a.shape}, and `b` {b.shape}.")
    pairs = list(zip_longest(a.shape[:-2][::-1], b.shape[:-2][::-1], fillvalue=1))[::-1]  # NumPy's stops at 32 axes
    if any(x != y and 1 not in (x, y) for x, y in pairs):
        raise ApeValueError(f"The batch axes do not broadcast: `a` has shape {a.shape}, and `b` {b.shape}.")
    batch = (y if x == 1 else x for x, y in pairs)
    return (*batch, *a.shape[-2:-1], *(b.shape[-1:] if len(b.shape) > 1 else ()))


def widened(shape: tuple[int, ...], out: tuple[int, ...], core: int) -> tuple[int, ...]:
    """The shape of `out`, if the result's batch axes broadcast to it. Its last `core` axes are not batch axes."""
    same_core = out[len(out) - core :] == shape[len(shape) - core :]
    return out if same_core and broadcasts_to(shape, out) else shape


def broadcasts_to(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    """Whether one shape broadcasts to the other. `torch.compile` traces this, so a length may be a symbol."""
    pairs = zip(shape[::-1], target[::-1], strict=False)
    return len(shape) <= len(target) and all(x == y or x == 1 for x, y in pairs)


def _with_axis(x: Geometry, position: int) -> Geometry:
    """Insert an axis of length 1, so that `position` axes follow it."""
    at = len(x.shape) - position
    stride = x.dtype.itemsize * (x.shape[-1] if position and x.shape else 1)
    return x._replace(shape=(*x.shape[:at], 1, *x.shape[at:]), strides=(*x.strides[:at], stride, *x.strides[at:]))


def broadcast(x: Geometry, shape: tuple[int, ...]) -> Geometry:
    strides = [stride if length > 1 else 0 for length, stride in zip(x.shape, x.strides, strict=True)]
    return x._replace(shape=shape, strides=(0,) * (len(shape) - len(strides)) + tuple(strides))


def as_matrices(a: Geometry, b: Geometry, results: list[Geometry]) -> tuple[Geometry, Geometry, list[Geometry]]:
    """Give all the same batch axes, followed by rows and columns. `results` are the arrays of the result's shape."""
    if len(b.shape) == 1:
        b, results = _with_axis(b, 0), [_with_axis(x, 0) for x in results]
    if len(a.shape) == 1:
        a, results = _with_axis(a, 1), [_with_axis(x, 1) for x in results]

    # An axis is its length and its stride in each array. The rows are one too, along which b stands still.
    shape, arrays = results[0].shape, (b, a, *results)
    axes = [(shape[-2], (0, *(x.strides[-2] for x in arrays[1:])))]
    for axis in range(-3, -len(shape) - 1, -1):
        length, (inner_length, inner_strides) = shape[axis], axes[0]
        strides = tuple(x.strides[axis] if len(x.shape) >= -axis and x.shape[axis] > 1 else 0 for x in arrays)
        if length == 1:
            continue
        if inner_length == 1 and strides[0] == 0:
            axes[0] = (length, strides)
        elif strides == tuple(inner_length * stride for stride in inner_strides):
            axes[0] = (length * inner_length, inner_strides)
        else:
            axes.insert(0, (length, strides))
    lengths, (in_b, *in_others) = tuple(axis[0] for axis in axes), zip(*(axis[1] for axis in axes), strict=True)
    a, *results = (
        x._replace(shape=(*lengths, x.shape[-1]), strides=(*strides, x.strides[-1]))
        for x, strides in zip(arrays[1:], in_others, strict=True)
    )
    return a, b._replace(shape=(*lengths[:-1], *b.shape[-2:]), strides=(*in_b[:-1], *b.strides[-2:])), results
