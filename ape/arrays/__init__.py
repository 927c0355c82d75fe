"""Arrays of every framework, reduced to an address and a geometry.

geometry                      where the elements lie
framework                     what ape needs from a framework
of_numpy, of_cupy, of_torch   the three that it knows. Each is imported only once one of its arrays has arrived.
torch_private                 every private name of PyTorch that ape uses
dlpack                        any other array, as NumPy's or CuPy's
views                         from an argument to the one of these that describes it
"""

from ape.arrays.framework import Framework, View
from ape.arrays.geometry import HOST, Geometry, ceil_div, device_name, round_up
from ape.arrays.views import view_of

__all__ = ["HOST", "Framework", "Geometry", "View", "ceil_div", "device_name", "round_up", "view_of"]
