"""ape for JAX: products of JAX arrays under every transformation, and the adapter that `enable` uses.

Both are JAX's own `dot_general`, with another rule for compiling it, so its derivatives, batching and sharding stand.

functions   the public functions, which mark their products
lowering    the rule, which gives a product to ape or to the rule that it replaced
callback    one product, on XLA's buffers and stream
"""

from ape.jax.functions import einsum, matmul

__all__ = ["einsum", "matmul"]
