"""Arrays of every framework, reduced to an address and a geometry."""

from ape.arrays.frameworks import Framework, View, view_of
from ape.arrays.geometry import HOST, Geometry, device_name

__all__ = ["HOST", "Framework", "Geometry", "View", "device_name", "view_of"]
