"""From a problem and a recipe to a `Program`. Nothing here touches a device.

table                           which lowering serves which kinds of problem and recipe
floats, integers, residues      the kernels around an engine's main loop
complexes, convolution          complex products and convolutions, as real matrices
attention                       the fused kernels of attention and of its gradients
native, direct, passes          what runs unemulated: cuBLAS, plain FP32 convolutions, and copies
substitution                    the solvers' diagonal blocks
scaled_sum                      complex scalars, and the mirror of any type but float32
packing, unfolding, prepared    where the pieces go: of matrices, of images, and of an operand that is kept
arguments, gather               the kernels' argument structs
main_loops                      what an engine supplies
"""
