"""Taking a framework's own calls.

switch    `enable` and `disable`, and waiting for a framework's import
verdict   whether ape takes a call
gains     what a product would save
solving   the verdict on a solver's call, and running it
tally     the count of calls, and `report`
aten      the adapter for PyTorch
cupy      the adapter for CuPy
"""
