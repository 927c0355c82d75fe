"""From an operation and a recipe to a `Program`. Nothing here touches a device.

table                     which lowering serves which kinds of problem and recipe
product, convolution      those lowerings
attention, level3         the fused kernels of attention, and what the rest of BLAS needs beside products
passes                    copies, and the other passes over one array
packing                   where the pieces of matrices go
places                    where cuBLAS finds a matrix of any strides
arguments                 the kernels' argument structs
main_loops                what an engine supplies
"""
