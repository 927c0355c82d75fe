"""The experiments of `python -m ape probe`. `command` is the way in."""
