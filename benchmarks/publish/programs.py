"""The tables on whole programs, and on the operations that are made of many products."""

from collections import defaultdict
from collections.abc import Callable

from benchmarks.publish.figures import Run, Table, error, errors, extremes, mean, one, ratio, where
from benchmarks.saved import Document, Row, grouped, speedup

_PACKAGES = {
    "ape": "ape",
    "numpy": "NumPy",
    "torch": "PyTorch",
    "cupy-cuda13x": "CuPy",
    "cupy-cuda12x": "CuPy",
    "jax": "JAX",
    "nvidia-cublas": "cuBLAS",
    "nvidia-cusolver": "cuSOLVER",
}
_PROGRAMS = {
    "gpt2": "GPT-2 medium, training",
    "llama": "Llama 1B, training on 4096 tokens",
    "llama_ckpt": "The same with checkpoints",
    "generate1": "The same Llama decoding one sequence",
    "generate16": "The same for 16 sequences",
    "whisper": "Whisper small's encoder",
    "lstm": "Three layers of LSTM, training",
    "vit_b": "ViT-B, training",
    "resnet50": "ResNet-50, training",
    "convnext_t": "ConvNeXt-T, training",
    "mobilenet_v3": "MobileNetV3, training",
    "unet3d": "A 3-D U-Net, training",
    "e3nn_forces": "An equivariant network, trained on forces",
    "graphsage": "GraphSAGE, training",
    "exact_gp": "A Gaussian process on 16000 points",
    "fno": "A Fourier neural operator, training",
    "cdist_knn": "Nearest neighbours by `cdist`",
}
_JOBS = {
    "sklearn": "scikit-learn's PCA and ridge regression, on a tensor of 50000 x 2048",
    "gpytorch": "GPyTorch's exact Gaussian process on 10000 points, by Cholesky",
    "soap": "Training an MLP of width 2048 with the SOAP optimiser",
    "tebd": "A tensor network: TEBD on a chain of qubits, with complex bonds of 512",
    "jax_ode": "JAX's `odeint`, on 4096 coupled neurons",
    "lstsq": "PyTorch's `lstsq`, on 100000 x 2048",
    "matrix_exp": "PyTorch's `matrix_exp` of a skew-symmetric matrix, n = 6144",
}
_FEATURES = {
    "full": "ViT-B's, not causal",
    "grouped": "Causal, with four heads of queries for each head of keys",
    "repeated": "The same, against PyTorch's fused kernel on repeated keys and values",
    "dropout": "Causal, with dropout",
    "padded": "A boolean mask that hides padding",
    "bias": "An additive mask for each head",
    "outliers": "Causal, with one channel of `v` 1e4 times larger than the rest",
    "hard": "The same at 1e12, which makes every head [hard](attention.md#hard-heads)",
    "decoding": "One query for each head, and four heads for each head of keys",
}
SOLVERS = {
    "cholesky": "`cholesky`, float32",
    "kernel": "The same, of a Gaussian process's kernel matrix",
    "triangular": "`solve_triangular`, float32, with n right-hand sides",
    "solve": "`solve`, float32",
    "solve64": "`solve`, float64",
    "pos64": "`solve`, float64, positive definite",
}
BOTH_PASSES = "both_seconds", "native_both_seconds"
MEDIANS = "median_seconds", "native_median_seconds"
_LEAST = 0.95  # the speed under which a call counts as slowed down


def _source(document: Document) -> tuple[str, str, str]:
    versions = (f"{name} {document['versions'][key]}" for key, name in _PACKAGES.items() if key in document["versions"])
    return document["card"], document["date"], ", ".join(versions)


def setting(run: Run) -> Table:
    """A result that was measured apart from the whole programs gets a row of its own."""
    main, others = run.documents["switch"], defaultdict(list)
    for name, document in run.documents.items():
        if (source := _source(document)) != _source(main):
            others[source].append(f"`{name}`")
    yield "Results", "Measured on", "Date", "Software"
    yield "All but those below" if others else "All", *_source(main)
    yield from ((", ".join(names), *source) for source, names in others.items())


def programs(run: Run) -> Table:
    rows, clocks = run["switch"], (("seconds",), MEDIANS, ("precision_seconds",), ("tf32_seconds",))
    yield "Program", "What it is", "`ape run`", "The same, by medians", "`precision`", "TF32", "FLOPs that ape took"
    for name, title in _PROGRAMS.items():
        row = one(rows, name=name)
        yield f"`{name}`", title, *(ratio(row, *x) for x in clocks), f"{row['share']:.0%}"
    yield "**Geometric mean**", "", *(f"**{mean(rows, *x)}**" for x in clocks), ""


def peak_memory(run: Run) -> Table:
    ranked = sorted(run["switch"], key=lambda row: row["bytes"] - row["native_bytes"])
    yield "Peak memory", "Under `ape run`", "In FP32"
    for title, row in ("The largest rise", ranked[-1]), ("The largest fall", ranked[0]):
        yield f"{title}: `{row['name']}`", *(f"{row[x] / 2**30:.2f} GiB" for x in ("bytes", "native_bytes"))


def model_errors(run: Run) -> Table:
    yield "Result", "Error", "PyTorch's error"
    yield from ((row["title"], *errors(row)) for row in run["programs"] if row["title"].startswith("GPT-2"))


def handed_back(run: Run) -> Table:
    yield "A tiny call that ape leaves", "Microseconds without ape", "Microseconds that ape adds"
    for row in where(run["verdicts"], group="handed back"):
        yield (
            row["title"],
            f"{1e6 * row['native_seconds']:.1f}",
            f"{1e6 * (row['seconds'] - row['native_seconds']):.1f}",
        )


def verdicts(run: Run) -> Table:
    yield "Calls under `enable`", "Taken", "Geometric mean speed-up", "The slowest", f"Under {_LEAST}"
    for name in "products", "passes of convolutions":
        rows = where(run["verdicts"], group=name)
        slowed = sum(speedup(row) < _LEAST for row in rows)
        yield f"{rows[0]['of']} random {name}", str(len(rows)), mean(rows), extremes(rows)[0], str(slowed)
    yield "Products whose shapes never repeat", "", ratio(one(run["verdicts"], group="changing")), "", ""


def _passes(row: Row) -> tuple[str, str]:
    """The speed-ups of the forward pass and of both passes. Decoding takes no gradients."""
    return ratio(row), "" if row["feature"] == "decoding" else ratio(row, *BOTH_PASSES)


def attention(run: Run) -> Table:
    rows = where(run["attention"], group="sweep")
    yield "Width", *(f"Length {length}" for length in grouped(rows, "length"))
    for width, own in grouped(rows, "width").items():
        for feature, cells in grouped(own, "feature").items():
            yield f"{width}, {'' if feature == 'causal' else 'not '}causal", *("; ".join(_passes(row)) for row in cells)


def attention_cases(run: Run) -> Table:
    sweep = where(run["attention"], group="sweep")
    yield "Case", "Batch x heads x length x width", "Forward", "Both passes", "Error", "PyTorch's error"
    yield (
        "[All widths and lengths](performance.md#attention): geometric mean, and largest error",
        "",
        mean(sweep),
        mean(sweep, *BOTH_PASSES),
        *errors(*sweep),
    )
    for row in (x for x in run["attention"] if x not in sweep):
        yield (
            _FEATURES[row["feature"]],
            "{batch} x {heads} x {length} x {width}".format(**row),
            *_passes(row),
            *errors(row),
        )


def convolutions(run: Run) -> Table:
    titles = {"networks": "of ResNet-50 and VGG-16, at batch 64", "forms": "in 3-D, 1-D or transposed"}
    yield "Layers", "Forward", "Input's gradient", "Weight's gradient", "All three", "Error", "cuDNN's error"
    for group, title in titles.items():
        passes = grouped(rows := run.passes(group), "makes")
        yield f"{len(passes['output'])} {title}", *map(mean, passes.values()), mean(rows), *errors(*rows)


def slowest_convolutions(run: Run) -> Table:
    rows = run["convolutions"]
    yield f"The {len(rows)} passes", f"Under {_LEAST}", "The slowest", "Which that is"
    for title, clock in ("Through `ape.torch`", "seconds"), ("Under `enable`", "routed_seconds"):
        slowest, slowed = min(rows, key=lambda row: speedup(row, clock)), sum(speedup(x, clock) < _LEAST for x in rows)
        yield title, str(slowed), ratio(slowest, clock), f"{slowest['layer']}: {slowest['makes']}"


def _solvers(run: Run, clock: str) -> Table:
    def cell(problem: str, n: int) -> str:
        return "; ".join(
            ratio(one(run["solvers"], framework=x, problem=problem, n=n), clock) for x in ("torch", "cupy")
        )

    sizes = grouped(run["solvers"], "n")
    yield "Call", *(f"n = {n}" for n in sizes)
    yield from ((title, *(cell(problem, n) for n in sizes)) for problem, title in SOLVERS.items())


def refinement(run: Run) -> Table:
    rows = where(run["solvers"], framework="cupy", problem="solve64")
    methods = {"ape": "", "cuSOLVER, refining from FP32": "ds_gesv_", "cuSOLVER, refining from TF32": "dx_gesv_"}
    yield "`solve`, float64", *(f"n = {row['n']}" for row in rows), "Residual at the last size"
    for title, prefix in methods.items():
        notes = (", not converged" if x.get(f"{prefix}iterations", 0) < 0 else "" for x in rows)
        cells = (ratio(x, f"{prefix}seconds") + note for x, note in zip(rows, notes, strict=True))
        yield title, *cells, error(rows[-1], field=f"{prefix}error")


def decompositions(run: Run) -> Table:
    yield (
        "Call",
        "Matrix",
        "Speed-up",
        "Under `enable`",
        "That of `gesvdp`",
        "Error",
        "PyTorch's error",
        "`gesvdp`'s error",
    )
    for row in where(run["decompositions"], group="large"):
        title = f"`{row['call']}`, {row['m']} x {row['n']}", "Gaussian" if row["condition"] == 1 else "Ill-conditioned"
        is_svd = row["call"] == "svd"
        rival, wrong = (ratio(row, "gesvdp_seconds"), error(row, field="gesvdp_error")) if is_svd else ("", "")
        yield *title, ratio(row), ratio(row, "routed_seconds"), rival, *errors(row), wrong


def routed_decompositions(run: Run) -> Table:
    yield "Call", "Taken", "PyTorch", "CuPy"
    for row in where(run["decompositions"], group="routed", framework="torch"):
        other = one(run["decompositions"], framework="cupy", **{x: row[x] for x in ("call", "dtype", "m", "n")})
        call = "`svd` with square factors" if row["call"] == "full_svd" else f"`{row['call']}`"
        title = f"{call}, {row['dtype']}, {row['m']} x {row['n']}"
        yield title, "Yes" if row["taken"] else "No", ratio(row), ratio(other)


def science(run: Run) -> Table:
    yield "Program", "Speed-up", "Error", "The peer's error"
    yield from ((row["title"], ratio(row), *errors(row)) for row in run["science"])


def jobs(run: Run) -> Table:
    yield "Job", "What it is", "Precision", "Speed-up", "Error", "Error without ape"
    for name, title in _JOBS.items():
        row = one(run["jobs"], name=name)
        accuracy = errors(row) if row["dtype"] == "float32" else (error(row), "")
        yield f"`{name}`", title, row["dtype"], ratio(row), *accuracy


TABLES: dict[str, Callable[[Run], Table]] = {
    "solvers": lambda run: _solvers(run, "seconds"),
    "routed_solvers": lambda run: _solvers(run, "routed_seconds"),
    **{x.__name__: x for x in (setting, programs, peak_memory, model_errors, handed_back, verdicts, attention)},
    **{x.__name__: x for x in (attention_cases, convolutions, slowest_convolutions, refinement, science)},
    **{x.__name__: x for x in (decompositions, routed_decompositions, jobs)},
}
