"""The public functions. Each checks its arguments, builds one `Problem` and runs its cached `Plan`.

gemm, matmul, conv2d, blas, prepare, explain, settings   the functions themselves
request                                                  from their arguments to a plan, through a cache
validate, images                                         on a miss, to a `Problem` or a `Convolution`,
checks, signatures, shapes                               by these rules for options, dtypes and shapes
execute, streams                                         running a plan on the caller's arrays, in their streams' order
uncompiled                                               keeping torch.compile out of all this
"""
