"""Measure this card's ceilings and rounding, and what each of ape's kernels takes and makes of them."""

from ape.cli.probe.command import add_arguments, run

__all__ = ["add_arguments", "run"]
