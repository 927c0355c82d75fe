"""From the arguments of a call to its launches, in the same way for every operation: key, plan, program.

fast_path                             the entrance, and the short way of a repeated call
products, convolutions, attention     from each kind of call's arguments to a planned call
level3                                the same for the routines of `ape.blas`
checks                                on a miss, to a validated operation
plans, cache                          the planner's results, and the one cache that keeps all such things
execute, streams                      running a planned call on the caller's arrays, in their streams' order
composed                              attention where the fused kernels cannot run
questions, helper                     planning for libape, in this process or in one of its own
blas_keys                             from the key of such a call to its problem
interposition                         attaching the interposer, and turning it on and off
gain                                  what a plan would save a framework
settings, prepared, uncompiled        the workspace limit, `Prepared`, and keeping torch.compile out of all this
"""
