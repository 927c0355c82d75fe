"""The tables on calls that reach ape in C: through the interposer, or through ape.h."""

from collections.abc import Callable

from benchmarks.publish.figures import Run, Table, errors, one, ratio, where

_CALLERS = {"c": "From C", "torch": "From PyTorch", "cupy": "From CuPy", "jax": "From JAX"}
_ROUTINES = {"gemm": "`cublasSgemm`", "lu": "cuSOLVER's LU", "qr": "cuSOLVER's QR"}


def unchanged(run: Run) -> Table:
    yield "Routine, in float32", *_CALLERS.values()
    for problem, title in _ROUTINES.items():
        rows = where(run["unchanged"], problem=problem)
        cells = {row["caller"]: ratio(row) for row in rows}
        yield f"{title}, n = {rows[0]['n']}", *(cells.get(caller, "") for caller in _CALLERS)


def from_c(run: Run) -> Table:
    yield "Call", "Speed-up", "Error", "cuBLAS's error"
    for row in where(run["from_c"], group="speed"):
        yield f"`{row['function']}`, n = {row['n']}, {row['transa']}N", ratio(row), *errors(row)


def host_from_c(run: Run) -> Table:
    rows = where(run["from_c"], group="host")[::-1]
    yield "The host's microseconds, at n =", *(str(row["n"]) for row in rows)
    for title, clock in ("`apeSgemm`", "seconds"), ("`cublasSgemm`", "native_seconds"):
        yield title, *(f"{1e6 * row[clock]:.0f}" for row in rows)


def first_from_c(run: Run) -> str:
    seconds = one(run["from_c"], group="first")["seconds"]
    return (
        f"With a warm kernel cache, a program's first large product takes {seconds:.1f} s, in which the planner starts."
    )


TABLES: dict[str, Callable[[Run], Table | str]] = {
    x.__name__: x for x in (unchanged, from_c, host_from_c, first_from_c)
}
