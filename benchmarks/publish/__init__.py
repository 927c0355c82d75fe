"""From the saved results to the manual's tables and plots: `python -m benchmarks.publish`.

figures     reading the results of one run, and writing their numbers
pages       putting figures in their places
headlines   the README's figures
programs    the manual's tables on whole programs, attention, convolutions and solvers
compiled    those on calls that reach ape in C
products    those on single products
plots       the plots
"""
