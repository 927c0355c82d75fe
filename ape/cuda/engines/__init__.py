"""One protocol and its three implementations, which never import each other."""

from ape.cuda.engines.protocol import Engine, Runnable, Splitter

__all__ = ["Engine", "Runnable", "Splitter"]
