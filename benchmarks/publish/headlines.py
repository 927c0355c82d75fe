"""The README's figures. Each is one of the manual's."""

from benchmarks.publish.figures import Run, Table, errors, extremes, mean, one, ratio, where
from benchmarks.publish.programs import BOTH_PASSES
from benchmarks.saved import Rows


def _line(
    title: str, section: str, speedups: list[str], checked: Rows | None = None, page: str = "performance"
) -> tuple[str, ...]:
    accuracy = "{}, against {}".format(*errors(*checked)) if checked else ""
    return f"[{title}](docs/{page}.md#{section})", "; ".join(f"{x}x" for x in speedups), accuracy


def summary(run: Run) -> str:
    rows, card = run["switch"], run.documents["switch"]["card"]
    (slowest, fastest), losses = extremes(rows), sum(row["tf32_seconds"] < row["seconds"] for row in rows)
    return (
        f"On an {card}, one switch makes [{len(rows)} whole PyTorch programs](#figures) **{mean(rows)} times as fast "
        f"as in FP32, at full precision**.\nThat is the geometric mean, and they range from {slowest} to {fastest}. "
        f"TF32, which gives up precision, makes them {mean(rows, 'tf32_seconds')} times as fast,\n"
        f"and beats ape in {losses} of them."
    )


def accuracy(run: Run) -> str:
    row = one(run["jobs"], name="matrix_exp")
    ours, theirs = errors(row)
    return (
        "Where rounding errors compound, the accuracy shows. On [a random skew-symmetric matrix of 6144 rows]"
        f"(docs/performance.md#scientific-libraries),\nPyTorch's `matrix_exp` has a relative error of {theirs} in "
        f"plain FP32. Under ape its error is {ours}, and it runs {ratio(row)} times as fast."
    )


def headlines(run: Run) -> Table:
    programs, sweep = run["switch"], where(run["attention"], group="sweep")
    square = one(run["fp32"], group="square", n=8192, layout="NN")
    layers = run.passes("networks")
    doubles = [one(run["fp64"], group="large", types=x, size=[8192] * 3, kind="normal") for x in ("fp64", "complex128")]
    solvers = where(run["solvers"], framework="torch", n=32768, problem=("cholesky", "triangular", "solve"))
    scripts = [one(run["science"], title=name) for name in ("A CuPy script", "A JAX MLP")]
    yield "What", "Speed-up", "Largest relative error: ours, and the peer's"
    title = f"{len(programs)} PyTorch programs under `ape run`: geometric mean; slowest; fastest"
    yield _line(title, "whole-programs", [mean(programs), *extremes(programs)])
    yield _line(
        "A CuPy script; a JAX MLP at the highest precision",
        "whole-programs",
        [*map(ratio, scripts)],
        scripts,
    )
    jobs = run["jobs"]
    title = f"{len(jobs)} jobs from scientific libraries: geometric mean; slowest; fastest"
    yield _line(title, "scientific-libraries", [mean(jobs), *extremes(jobs)])
    from_c = [one(run["unchanged"], caller="c", problem=problem) for problem in ("gemm", "lu", "qr")]
    yield _line("An unchanged C program: SGEMM; LU; QR", "compiled-programs", [*map(ratio, from_c)])
    yield _line("A float32 product, n = 8192", "large-products", [ratio(square)], [square])
    yield _line(
        "DeepBench's shapes, replayed in a CUDA graph: geometric mean",
        "other-shapes",
        [mean(run["deepbench"])],
        page="benchmarks",
    )
    yield _line("Attention: forward; both passes", "attention", [mean(sweep), mean(sweep, *BOTH_PASSES)], sweep)
    yield _line("The convolutions of ResNet-50 and VGG-16, with gradients", "convolutions", [mean(layers)], layers)
    yield _line("A float64; a complex128 product, n = 8192", "large-products", [*map(ratio, doubles)], doubles)
    yield _line(
        "Cholesky; triangular; general systems, float32, n = 32768",
        "solvers",
        [ratio(x, "routed_seconds") for x in solvers],
    )
    factors = [one(run["decompositions"], call=x, n=4096, condition=1) for x in ("svd", "qr")]
    yield _line("The SVD of 4096 x 4096; the QR of 32768 x 4096", "svd-and-qr", [*map(ratio, factors)], factors)
    int16 = one(run["integers"], title="int16 to int64, against a cast and DGEMM")
    yield _line(
        "An exact int16 product, n = 8192, against a cast and DGEMM", "other-types", [ratio(int16)], page="benchmarks"
    )
