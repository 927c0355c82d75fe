"""One large product by every method: ape's, cuBLAS's, and those of JAX and Triton where they are installed.

JAX runs its split presets. Triton runs a plain kernel of ours, with the best of four tilings and `tl.dot`'s splits.
"""

from collections.abc import Iterator

import torch
from matplotlib.figure import Figure

from ape.measure.accuracy import relative_error
from benchmarks.drawing import OURS, THEIRS
from benchmarks.saved import Row, Rows
from benchmarks.setting import Setting
from paper_repro import methods, plots
from paper_repro.experiment import Experiment, main

_LIBRARIES = {"ape": (OURS, "o"), "JAX": ("#0072b2", "^"), "Triton": ("#009e73", "v")}


def measure(at: Setting) -> Iterator[Row]:
    n = at.size(8192, 256)
    a, b = at.normal(2, n, n)
    exact = a.double() @ b.double()
    ours, others = methods.of_ape(at, "auto", "fp32b", "fp32t", "fp16x2"), methods.of_other_libraries(at)
    for name, method in (ours | methods.of_pytorch(at, with_tf32=True) | others).items():
        try:
            step = method(a, b)
            result = torch.from_dlpack(step())
        except Exception as error:  # another library's release may lack a preset
            if name not in others:
                raise
            yield {"method": name, "failed": type(error).__name__}
            continue
        row = {"method": name, "n": n, "error": relative_error(result, exact)}
        yield row | {"seconds": methods.seconds(at, step, 0.3)}


def plot(rows: Rows, figure: Figure) -> None:
    figure.set_size_inches(9, 5.4)
    axes = figure.subplots()
    points = {row["method"]: (plots.teraflops(row), row["error"]) for row in rows if "error" in row}
    if failed := [f"{row['method']} ({row['failed']})" for row in rows if "failed" in row]:
        axes.set_title(f"Failed to run: {', '.join(failed)}", fontsize=8)
    native = points[methods.NATIVE]
    axes.set(yscale="log", xlim=(0, 1.18 * max(x for x, _ in points.values())), ylim=(5e-8, 1e-3))
    axes.axhspan(5e-8, native[1], color=OURS, alpha=0.07, linewidth=0)
    axes.text(axes.get_xlim()[1] * 0.99, native[1] * 0.85, "At least as accurate as SGEMM", ha="right", va="top")
    for name, point in points.items():
        colour, marker = _LIBRARIES.get(name.split()[0], (THEIRS, "s"))
        is_auto, label = name == "ape auto", "cuBLAS SGEMM" if name == methods.NATIVE else name
        axes.scatter(*point, s=170 if is_auto else 45, color=colour, marker=marker, zorder=3)
        text = f"{label}: {point[0] / native[0]:.1f}x SGEMM" if is_auto else label
        axes.annotate(
            text,
            point,
            (11 if is_auto else 6, 0),
            textcoords="offset points",
            va="center",
            color=colour,
            size=12 if is_auto else 9,
        )
    axes.set_xlabel(f"TFLOP/s of whole calls, n = {rows[0]['n']}, N(0,1) data (faster to the right)")
    axes.set_ylabel("Relative Frobenius error against FP64 (better below)")


EXPERIMENT = Experiment("accuracy_against_speed", "Accuracy against speed", measure, plot)

if __name__ == "__main__":
    main([EXPERIMENT], __doc__)
