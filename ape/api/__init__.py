"""The public functions. Each checks its arguments, builds one `Problem` and runs its cached `Plan`.

gemm, matmul, conv, blas, prepare, explain, settings     the functions themselves
attention, einsum                                        those that take several steps
shortcut                                                 the short path of a repeated call
request                                                  from their arguments to a plan, through a cache
checks                                                   on a miss, to a validated problem
execute, streams                                         running a plan on the caller's arrays, in their streams' order
uncompiled                                               keeping torch.compile out of all this
"""
