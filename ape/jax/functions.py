"""`matmul` and `einsum` for JAX."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ape.algos import AUTOMATIC, Algo
from ape.algos.recipes import require_fit
from ape.dispatch import checks
from ape.errors import ApeTypeError
from ape.routing import verdict
from ape.routing.jax import lowering


def matmul(a: Any, b: Any, *, algo: Algo | str = "auto") -> Any:
    """Return `jax.numpy.matmul(a, b)` at full precision. Its derivatives use the same `algo`.

    Under "auto", XLA keeps the products that ape would not make faster.
    """
    return jnp.matmul(a, b, precision=_precision(algo, {"a": a, "b": b}))


def einsum(subscripts: str, *operands: Any, algo: Algo | str = "auto") -> Any:
    """Return `jax.numpy.einsum(subscripts, *operands)`, with each product as in `matmul`."""
    if not isinstance(subscripts, str) or not operands:
        raise ApeTypeError("einsum takes a string of `subscripts`, and then at least one operand.")
    return jnp.einsum(
        subscripts, *operands, precision=_precision(algo, {f"operands[{i}]": x for i, x in enumerate(operands)})
    )


def _precision(algo: Algo | str, operands: dict[str, Any]) -> Any:
    algo = checks.algo_option(algo)
    for name, x in operands.items():
        if not isinstance(x, jax.Array | np.ndarray | np.generic | int | float | complex):
            raise ApeTypeError(f"`{name}` must be a JAX or NumPy array, not {type(x).__name__}.")
    dtype = jnp.result_type(*operands.values())
    if dtype.name in verdict.SINGLE_NAMES + verdict.DOUBLE_NAMES:
        require_fit(algo, dtype)
        return lowering.marker(algo)
    if algo not in AUTOMATIC:
        raise ApeTypeError(f"`algo` '{algo}' takes float32, float64 and complex JAX arrays, but these are {dtype}.")
    return jax.lax.Precision.HIGHEST
