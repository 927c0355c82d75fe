"""The one timer, data generator and error measure, for the command line, the benchmarks and the examples.

trial                   one pair of operands, and whole calls on it
machine, dtypes, data   where the operands live, their types, and their values
timing, kernels         the time of a call, and the kernels that serve only measurements
accuracy, validation    the error of a result, and how large it may be
"""
