"""The lowerings of a matrix product.

floats, integers, residues   the steps around an engine's main loop
float_kernels                the kernels that pack, finish and repair floats
complexes                    a complex product, as a real one
native, dots                 what runs unemulated: cuBLAS, and plain FP64 sums
scaled_sum                   complex scalars, and the mirror of a symmetric product
pointers                     the copies of a batch whose matrices lie at any addresses
presplit                     the packing of a B that is kept
"""
