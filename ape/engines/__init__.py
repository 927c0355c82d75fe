"""One protocol and its three implementations, which never import each other."""

from ape.engines.protocol import Engine, Program, Splitter

__all__ = ["Engine", "Program", "Splitter"]
