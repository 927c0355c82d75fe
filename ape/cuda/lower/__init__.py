"""From an operation and a recipe to a `Program`. Nothing here touches a device.

table                     which lowering serves which kinds of problem and recipe
product, convolution      those lowerings
attention, substitution   the fused kernels of attention, and the solvers' diagonal blocks
passes                    copies, and the other passes over one array
packing                   where the pieces of matrices go
arguments                 the kernels' argument structs
main_loops                what an engine supplies
"""
