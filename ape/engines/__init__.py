"""One protocol and its three implementations, which never import each other."""

from ape.engines.protocol import Engine, Program

__all__ = ["Engine", "Program"]
