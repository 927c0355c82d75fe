"""`einsum` and `tensordot`, as products of strided views.

subscripts   NumPy's rules, from the arguments to a label for each axis
steps        from labels and geometries to products, copies and sums, as data
function     the public functions, which run those steps
"""
