"""The README's figures. Each is one of docs/performance.md's."""

from benchmarks.publish.figures import Run, Table, errors, extremes, mean, one, ratio, where
from benchmarks.publish.programs import BOTH_PASSES
from benchmarks.saved import Row, Rows


def _line(title: str, section: str, speedups: list[str], checked: Rows | None = None) -> tuple[str, ...]:
    accuracy = "{}, against {}".format(*errors(*checked)) if checked else ""
    return f"[{title}](docs/performance.md#{section})", "; ".join(f"{x}x" for x in speedups), accuracy


def _titled(rows: Rows, words: str) -> Row:
    return next(row for row in rows if words in row["title"])


def summary(run: Run) -> str:
    rows, card = run["switch"], run.documents["switch"]["card"]
    return (
        f"On an {card}, one switch makes [{len(rows)} whole PyTorch programs](#figures) **{mean(rows)} times as fast "
        f"at full precision**, in the\ngeometric mean. TF32, which gives up precision, makes them "
        f"{mean(rows, 'tf32_seconds')} times as fast."
    )


def headlines(run: Run) -> Table:
    programs, sweep = run["switch"], where(run["attention"], group="sweep")
    square = one(run["fp32"], group="square", n=8192, layout="NN")
    layers, syrk = run.passes("networks"), _titled(run["programs"], "SSYRK")
    doubles = [one(run["fp64"], group="large", types=x, size=[8192] * 3, kind="normal") for x in ("fp64", "complex128")]
    solvers = where(run["solvers"], framework="torch", n=32768, problem=("cholesky", "triangular", "solve"))
    scripts = [_titled(run["science"], name) for name in ("CuPy", "JAX")]
    yield "What", "Speed-up", "Relative error: ours, and the peer's"
    title = f"{len(programs)} PyTorch programs under `enable`: geometric mean; slowest; fastest"
    yield _line(title, "whole-programs", [mean(programs), *extremes(programs)])
    yield _line("A CuPy script; a JAX MLP", "cupy-jax-and-tensor-networks", [*map(ratio, scripts)], scripts)
    yield _line("A float32 product, n = 8192", "large-fp32-products", [ratio(square)], [square])
    yield _line(
        "DeepBench's shapes, replayed in a CUDA graph: geometric mean", "other-shapes", [mean(run["deepbench"])]
    )
    yield _line("Attention: forward; both passes", "attention", [mean(sweep), mean(sweep, *BOTH_PASSES)], sweep)
    yield _line("The convolutions of ResNet-50 and VGG-16, with gradients", "convolutions", [mean(layers)], layers)
    yield _line("`syrk`, n = 8192, against SSYRK", "complex-and-symmetric-products", [ratio(syrk)], [syrk])
    yield _line("A float64; a complex128 product, n = 8192", "fp64", [*map(ratio, doubles)], doubles)
    yield _line("Cholesky; triangular; general systems, float32, n = 32768", "solvers", [*map(ratio, solvers)])
    yield _line("An exact int16 product, n = 8192", "integers", [ratio(_titled(run["integers"], "int16 to int64"))])
