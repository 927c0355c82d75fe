"""The GPU engines, which supply only main loops and their tiles, and never import each other."""
