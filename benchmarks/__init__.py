"""Measurements of the project against its targets. Run them from the repository root, with `python -m`."""
