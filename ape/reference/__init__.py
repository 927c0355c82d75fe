"""The `numpy` engine: the executable specification, with products through the host BLAS.

engine                       from a problem and a recipe to a step on host arrays
floats, integers, residues   the emulated products
native                       the plain one
composites, convolution      complex and symmetric products, and convolutions, in terms of those
views                        long loops for NumPy
"""
