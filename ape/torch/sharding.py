"""How the operators run on the shards of DTensors."""

from typing import Any

from ape.torch.convolution import INPUT_GRADIENT, OUTPUT, WEIGHT_GRADIENT
from ape.torch.product import PRODUCT

# The result's and the inputs' placements, along one axis of a mesh, that need no communication.
_Placements = list[tuple[list[Any], list[Any]]]


def _of_a_product(a: Any, b: Any, bias: Any, *, algo: str) -> _Placements:
    from torch.distributed.tensor import Partial, Replicate, Shard

    def along(x: Any, axis: int) -> Any:
        return Replicate() if x is None or x.shape[axis] == 1 else Shard(axis)

    rows, columns = a.ndim - 2, a.ndim - 1
    ways = [(Replicate(), Replicate(), Replicate(), Replicate())]
    for axis in range(a.ndim):
        of_a, of_b = along(None if axis == columns else a, axis), along(None if axis == rows else b, axis)
        if of_a.is_shard() or of_b.is_shard():
            ways.append((Shard(axis), of_a, of_b, along(bias, axis)))
    ways.append((Partial(), Shard(columns), Shard(rows), Partial()))  # along k: the bias must count only once
    return [([result], inputs[:2] if bias is None else inputs) for result, *inputs in ways]


def _of_a_convolution(images: Any, weight: Any, bias: Any, **options: Any) -> _Placements:
    from torch.distributed.tensor import Replicate, Shard

    return [([batch], [batch] + [Replicate()] * (1 if bias is None else 2)) for batch in (Replicate(), Shard(0))]


def _of_a_weight_gradient(x: Any, y: Any, bias: None, **options: Any) -> _Placements:
    from torch.distributed.tensor import Partial, Replicate, Shard

    return [([Replicate()], [Replicate(), Replicate()]), ([Partial()], [Shard(0), Shard(0)])]


def register() -> None:
    from torch.distributed.tensor.experimental import register_sharding

    register_sharding(PRODUCT.op)(_of_a_product)
    register_sharding([OUTPUT.op, INPUT_GRADIENT.op])(_of_a_convolution)
    register_sharding(WEIGHT_GRADIENT.op)(_of_a_weight_gradient)
