"""The lowerings of a matrix product.

floats, integers, residues   the kernels around an engine's main loop
complexes                    a complex product, as a real one
native, dots                 what runs unemulated: cuBLAS, and plain FP64 sums
scaled_sum                   complex scalars, and the mirror of any type but float32
presplit                     the packing of a B that is kept
"""
