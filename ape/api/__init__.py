"""The public functions. Each hands its arguments to `ape.dispatch`, and `einsum` is a chain of such calls."""
