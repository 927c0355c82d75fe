"""Short programs. Run each from the repository root, as `python -m examples.<name>`."""
