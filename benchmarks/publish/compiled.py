"""The tables on calls that reach ape in C: through the interposer, or through ape.h."""

from collections.abc import Callable

from benchmarks.publish.figures import Run, Table, errors, extremes, mean, one, ratio, where

CALLERS = {"c": "C", "torch": "PyTorch", "cupy": "CuPy", "jax": "JAX"}
_TYPES = {"s": "float32", "c": "complex64", "d": "float64", "z": "complex128"}
ROUTINES = {"gemm": "`cublasSgemm`", "lu": "cuSOLVER's LU", "qr": "cuSOLVER's QR"}


def unchanged(run: Run) -> Table:
    yield "Routine, in float32", *(f"From {name}" for name in CALLERS.values())
    for problem, title in ROUTINES.items():
        rows = where(run["unchanged"], problem=problem)
        cells = {row["caller"]: ratio(row) for row in rows}
        yield f"{title}, n = {rows[0]['n']}", *(cells.get(caller, "") for caller in CALLERS)


def level3(run: Run) -> Table:
    yield "Call", "n", "Speed-up"
    for row in where(run["level3"], group="large"):
        conjugate = ", with a conjugate" if row["routine"].endswith("gemm") else ""
        yield f"`cublas{row['routine'].capitalize()}`{conjugate}", str(row["n"]), ratio(row)
    for row in where(run["level3"], group="torch"):
        yield f"PyTorch's `{row['routine']}`, {row['dtype']}", str(row["n"]), ratio(row)


def updates(run: Run) -> Table:
    rows = where(run["level3"], group="updates")
    yield f"In place, n = {rows[0]['n']}", *(f"k = {k}" for k in dict.fromkeys(row["other"] for row in rows))
    for routine in dict.fromkeys(row["routine"] for row in rows):
        yield f"`cublas{routine.capitalize()}`", *map(ratio, where(rows, routine=routine))


def survey(run: Run) -> Table:
    """ape has taken a call if its bits differ from cuBLAS's."""
    yield "Type", "Calls taken", "Their mean", "Lowest", "Highest", "Calls left", "Lowest", "Highest"
    for letter, name in _TYPES.items():
        rows = [row for row in where(run["level3"], group="survey") if row["routine"][0] == letter]
        taken, left = [row for row in rows if row["difference"]], where(rows, difference=0)
        gains = [mean(taken), *extremes(taken)] if taken else [""] * 3
        yield name, str(len(taken)), *gains, str(len(left)), *extremes(left)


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
    x.__name__: x for x in (unchanged, level3, updates, survey, from_c, host_from_c, first_from_c)
}
