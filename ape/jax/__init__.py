"""ape for JAX: products of JAX arrays under every transformation.

Each is JAX's own `dot_general`, with a mark for the rule in `ape.routing.jax` that compiles it. So JAX's derivatives,
batching and sharding stand.
"""

from ape.jax.functions import einsum, matmul

__all__ = ["einsum", "matmul"]
