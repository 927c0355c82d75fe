"""Solvers and decompositions, over ape's level 3.

functions, decompositions     the public functions
checking                      the checks of their arguments
scaling                       bringing a matrix to a moderate scale
values                        whether a matrix is finite, and symmetric
method                        whether a call is blocked, refined, or left to the framework
blocked                       the solvers' algorithms
by_cholesky, by_iteration     those of a tall QR; and of the polar decomposition and the SVD
products                      what those three are made of, and checked with
refinement                    float64 solutions from float32 factors
routines                      what those need of a framework
of_numpy, of_cupy, of_torch   the three that have it
widening                      the same routines, kept from TF32
"""

from ape.linalg.decompositions import pinv, polar, qr, svd
from ape.linalg.functions import cholesky, solve, solve_triangular

__all__ = ["cholesky", "pinv", "polar", "qr", "solve", "solve_triangular", "svd"]
