"""From a problem and a recipe to a `Program`. Nothing here touches a device.

table                          which lowering serves which kinds of problem and recipe
floats, integers, residues     the kernels around an engine's main loop
complexes                      complex products, as real ones
convolution, transposed        convolutions, as products
attention                      the fused kernels of attention and of its gradients
native, dots, direct, passes   what runs unemulated: cuBLAS, plain FP64 sums, plain FP32 convolutions, and copies
substitution                   the solvers' diagonal blocks
scaled_sum                     complex scalars, and the mirror of any type but float32
packing, prepared              where the pieces of matrices go, and those of an operand that is kept
unfolding, lanes, grids        the same for images
arguments, gather              the kernels' argument structs
main_loops                     what an engine supplies
"""
