"""The tables on single products."""

from collections.abc import Callable

from benchmarks.publish.figures import Run, Table, error, errors, extremes, mean, one, ratio, repaired, where
from benchmarks.saved import Row, Rows, grouped, speedup

DATA = {
    "normal": "N(0,1)",
    "uniform": "U(0,1)",
    "relu": "ReLU outputs",
    "outliers": "A few columns 1000 times larger",
    "softmax": "Softmax rows",
    "lognormal2": "Log-normal, sigma 2",
    "lognormal4": "Log-normal, sigma 4",
    "rbf": "An RBF kernel matrix times N(0,1)",
    "rbf_pair": "Two RBF kernel matrices",
    "banded": "Banded",
    "sparse": "Sparse",
    "triangular": "Triangular",
    "opposed": "Opposite scales along k, of 2^60",
    "extreme": "Opposite scales along k, of 2^100",
    "blocks": "Block-diagonal, with 1e-42 in every row and column",
    "masked": "Minus infinity above the diagonal",
    "inf": "All infinite",
    "nan": "All NaN",
}
_COMPUTATIONS = {
    "kernels": "Two covariance matrices of a Gaussian process",
    "factor": "Its Cholesky factor, times the transpose",
    "inverse": "That factor's inverse, times the transpose",
    "posterior": "That inverse, times a covariance matrix",
    "transfer": "Two rows of the Ising model's tensor network",
    "ground": "The reduced density matrix of a spin chain near its ground state",
    "quench": "The same after a quench",
    "thermal": "The square of a thermal density matrix on a lattice",
}
_SINGLE_SHAPES = {
    "calls": "Plain calls",
    "replay": "Replays",
    "batch": "Plain calls on a batch",
    "prepared": "Plain calls, with `b` prepared",
    "update": "Plain calls of `c -= a @ b`, in place",
    "alpha": "Plain calls with `alpha=2`",
    "tall": "Replays",
    "long": "Replays",
}
_FLOAT32_CALLS = {peer: f"float32, `{peer}`" for peer in ("torch.mm", "cupy.matmul")}
_TYPES = {"fp64": "float64", "complex128": "complex128"}
_SUMMARY = "Geometric mean", "Slowest", "Fastest"


def _summary(title: str, rows: Rows) -> tuple[str, ...]:
    return f"{len(rows)} {title}", mean(rows), *extremes(rows)


def _rate(row: Row, terms: int, clock: str = "seconds") -> str:
    return f"{2e-12 * terms / row[clock]:.0f}"


def fp32(run: Run) -> Table:
    yield "Product, on N(0,1)", "Speed-up", "TFLOP/s", "SGEMM's TFLOP/s", "Error", "SGEMM's error"
    for row in where(run["fp32"], kind="normal"):
        title = f"`{row['algo']}`{' on `cublas`' if row['engine'] == 'cublas' else ''}, n = {row['n']}, {row['layout']}"
        yield title, ratio(row), *(_rate(row, row["n"] ** 3, x) for x in ("seconds", "native_seconds")), *errors(row)


def fp32_data(run: Run) -> Table:
    yield "Data", "Speed-up", "Scheme", "Entries redone in FP64", "Speed-up on `cublas`"
    for kind, rows in grouped(where(run["fp32"], group=("network", "hard", "any")), "kind").items():
        row, on_cublas = rows[0], [ratio(x) for x in rows if x["engine"] == "cublas"]
        yield DATA[kind], ratio(row), f"`{row['ran']}`", repaired(row, row["n"] ** 2), "".join(on_cublas)


def real_data(run: Run) -> Table:
    rows = run["real_data"]
    yield "Data", *_SUMMARY
    for kind, own in grouped(where(rows, group=("real", "any")), "data").items():
        yield DATA[kind], mean(own), *extremes(own)
    captured = where(rows, group="training")
    yield _summary(f"products from training steps, of which {sum(speedup(x) > 1 for x in captured)} gain", captured)


def shapes(run: Run) -> Table:
    deepbench = run["deepbench"]
    yield "Shapes", *_SUMMARY
    yield _summary("shapes of DeepBench", deepbench)
    yield _summary("of those, which are large", [x for x in deepbench if min(x["m"], x["n"]) > 128])
    yield _summary("of those, with a side of at most 128", [x for x in deepbench if min(x["m"], x["n"]) <= 128])
    yield _summary("shapes of 8 to 160 rows, with other sides of 1500 to 9000", where(run["shapes"], group="batches"))
    yield _summary("random shapes, with each side log-uniform from 1 to 16384", where(run["shapes"], group="random"))


def single_shapes(run: Run) -> Table:
    yield "Batch x m x n x k", "Timed by", "Speed-up"
    for row in where(run["shapes"], group=tuple(_SINGLE_SHAPES)):
        sides = *(row["batch"] or [1]), row["m"], row["n"], row["k"]
        yield " x ".join(map(str, sides)), _SINGLE_SHAPES[row["group"]], ratio(row)


def calls(run: Run) -> Table:
    yield "Type, and peer", *_SUMMARY, "Microseconds of our shortest call"
    for group, rows in grouped(run["calls"], "group").items():
        title = _FLOAT32_CALLS.get(group, f"{group}, `torch.mm`")
        yield title, mean(rows), *extremes(rows), f"{1e6 * min(row['seconds'] for row in rows):.0f}"


def complex_and_symmetric(run: Run) -> Table:
    yield "Product", "Speed-up", "Error", "The peer's error"
    yield from ((x["title"], ratio(x), *errors(x)) for x in run["programs"] if not x["title"].startswith("GPT-2"))


def _doubles(row: Row) -> str:
    m, n, k = row["size"]
    return f"{_TYPES[row['types']]}, " + (f"n = {n}" if m == n == k else f"{m} x {n} x {k}")


def fp64(run: Run) -> Table:
    yield "Product", "Speed-up", "That of cuBLAS's emulation", "Error", "Native error", "The emulation's error"
    for row in where(run["fp64"], group="large"):
        emulation = ratio(row, "emulated_seconds"), error(row, field="emulated_error")
        yield f"{_doubles(row)}, {DATA[row['kind']]}", ratio(row), emulation[0], *errors(row), emulation[1]


def fp64_rates(run: Run) -> Table:
    rows = where(run["fp64"], group="large", types="fp64", kind="normal")
    yield "TFLOP/s in float64", *(f"n = {row['size'][0]}" for row in rows)
    for title, clock in ("ape", "seconds"), ("DGEMM", "native_seconds"):
        yield title, *(_rate(row, row["size"][0] ** 3, clock) for row in rows)


def fp64_others(run: Run) -> Table:
    yield "Product", "Data", "What ran", "Entries redone in FP64", "Speed-up"
    for row in where(run["fp64"], group=("sizes", "hard")):
        redone = (
            "" if (row["ran"], row["repaired"]) == ("native", 0) else repaired(row, row["size"][0] * row["size"][1])
        )
        yield _doubles(row), DATA[row["kind"]], f"`{row['ran']}`", redone, ratio(row)


def science_data(run: Run) -> Table:
    yield "Product", "Double precision", "What ran", "Single precision", "What ran"
    for name, rows in grouped(where(run["science_data"], group="real"), "data").items():
        title = f"{_COMPUTATIONS[name]}, n = {rows[0]['n']}{', complex' * ('complex' in rows[0]['dtype'])}"
        yield title, *(cell for row in rows for cell in (ratio(row), _what_ran(row)))


def _what_ran(row: Row) -> str:
    return "FP64" if row["ran"] == "native" else f"`{row['ran']}`"


def routed_doubles(run: Run) -> Table:
    rows = where(run["science_data"], group="sizes")
    yield "Float64 under `enable`, on N(0,1), at n =", *(str(row["n"]) for row in rows)
    yield "Speed-up", *map(ratio, rows)


def integers(run: Run) -> Table:
    yield "Product", "Speed-up", "TOP/s"
    yield from ((row["title"], ratio(row), _rate(row, row["n"] ** 3)) for row in run["integers"])


def narrow(run: Run) -> Table:
    yield "Product", "Speed-up", "Error"
    yield from ((row["title"], ratio(row), error(row)) for row in run["narrow"])


def host(run: Run) -> Table:
    yield "Product", "Milliseconds", "NumPy's milliseconds"
    for row in run["host"]:
        yield row["title"], *(f"{float(f'{1e3 * row[x]:.3g}'):g}" for x in ("seconds", "native_seconds"))


def start_up(run: Run) -> Table:
    yield "What", "Measured"
    yield "The workspace at n = 8192", f"{one(run['fp32'], group='workspace', n=8192)['bytes'] / 2**20:.0f} MiB"
    for row in where(run["fp32"], group="first"):
        yield f"The first call, with a {row['cache']} kernel cache and {row['cores']} cores", f"{row['seconds']:.2f} s"


TABLES: dict[str, Callable[[Run], Table]] = {
    **{x.__name__: x for x in (fp32, fp32_data, real_data, shapes, single_shapes, calls, complex_and_symmetric)},
    **{x.__name__: x for x in (fp64, fp64_rates, fp64_others, science_data, routed_doubles)},
    **{x.__name__: x for x in (integers, narrow, host, start_up)},
}
