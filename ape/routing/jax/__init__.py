"""The adapter for JAX, on which `ape.jax` is built too.

lowering   the rule that compiles `dot_general`
callback   the product that XLA then calls back for
"""
