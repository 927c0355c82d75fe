"""ape against its peers. `python -m benchmarks` runs them all, and `python -m benchmarks.<name>` runs one."""

NAMES = (
    *("switch", "verdicts", "unchanged", "level3", "from_c", "attention", "fp32", "real_data", "shapes"),
    *("calls", "convolutions", "programs", "fp64", "science_data", "solvers", "decompositions", "science"),
    *("jobs", "integers", "narrow", "host"),
)
