"""The GPU engines, `cublas` and `hopper`, which supply only main loops and their tiles, and never import each other."""
