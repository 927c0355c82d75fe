"""The `numpy` engine: the executable specification, with products through the host BLAS.

engine                       from a problem and a recipe to a step on host arrays
floats, integers, residues   the emulated products
native                       the plain one
composites, convolution      complex and symmetric products, and convolutions, in terms of those
level3                       what the rest of BLAS needs beside products
views                        long loops for NumPy
"""
