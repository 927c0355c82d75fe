"""Taking a framework's own calls.

switch                `enable` and `disable`, and waiting for a framework's import
router, verdict       deciding on a call and running it; the reasons to leave one
solver_calls          the same for a solver, whose failures stay with its framework
decomposition_calls   the SVD, QR and least squares as such solvers
interposer            preloading the library in front of cuBLAS, and reading its counts
tally, report         the adapters' count of calls; and `report`, from that and the interposer's
startup               the hook that calls `enable` in the Python processes of `ape run`
aten, cupy, jax       the adapters
"""
