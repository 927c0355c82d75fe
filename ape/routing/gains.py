"""What a framework's product would save, from its operands' geometries."""

from ape.algos import Algo
from ape.arrays import Geometry
from ape.dispatch import settings
from ape.dispatch.checks import shapes
from ape.planner import gain
from ape.problem import Product
from ape.routing import verdict


def of_product(a: Geometry, b: Geometry, algo: Algo, copied: list[int]) -> float:
    """Of a @ b by NumPy's rules, in seconds. Operands with these many bytes must be copied first."""
    left, right, (out,) = shapes.as_matrices(a, b, [Geometry.dense(shapes.result_shape(a, b), a.dtype, a.device)])
    limit = min(settings.workspace_limit, verdict.WORKSPACE_LIMIT)
    return gain.of_product(Product(left, right, None, out, algo), copied, limit)
