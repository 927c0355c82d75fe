"""What the routines of level 3 run on a GPU, beside their products.

triangles   the passes over a triangle, and substitution with a small one
vendor      cuBLAS's own routine
"""
