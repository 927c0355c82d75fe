"""Cholesky's factorisation and linear solves, over ape's level 3.

functions                     the public functions and their checks
values                        whether a matrix is finite, and symmetric
method                        whether a call is blocked, refined, or left to the framework
blocked                       the algorithms
refinement                    float64 solutions from float32 factors
routines                      what those need of a framework
of_numpy, of_cupy, of_torch   the three that have it
widening                      the same routines, kept from TF32
"""

from ape.linalg.functions import cholesky, solve, solve_triangular

__all__ = ["cholesky", "solve", "solve_triangular"]
