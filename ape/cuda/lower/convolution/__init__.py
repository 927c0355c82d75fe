"""The lowerings of a convolution.

emulated, direct   as a product of pieces, and in plain FP32
depthwise          the gradient of a depthwise weight, if the channels come last
transposed         a transposed convolution, as several plain ones
unfolding, lanes   the ways to make matrices of the images, and their packing
grids, gather      where the packed pixels lie, and how the kernels walk the caller's arrays
arguments          the kernels' argument structs
"""
