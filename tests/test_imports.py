"""The public surface, and which module may import which."""

import ast
import inspect
import re
from pathlib import Path

import pytest

import ape
from tests.support.process import run_python

LAYERS = [
    "errors",
    "files",
    "formats",
    "native",
    "algos",
    "arrays",
    "epilogue",
    "problem",
    "costs",
    "reference",
    "cuda",
    "planner",
    "dispatch",
    "api",
    "blas",
    "linalg",
    "routing",
    "routing.cupy",
    "routing.jax",
    "routing.aten",
    "jax",
    "torch",
    "measure",
    "cli",
]
ENGINES = {"cublas", "hopper"}
GPU_LIBRARIES = {"cuda", "cupy", "jax", "scipy", "torch"}

ROOT = Path(ape.__file__).parent


def imports_of(path):
    """The dotted name of everything that a file imports, at any depth, as a list of its parts."""
    package = list(path.relative_to(ROOT.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            yield from ([*base, *filter(None, (node.module or "").split(".")), alias.name] for alias in node.names)


IMPORTS = [
    (("ape", *path.relative_to(ROOT).with_suffix("").parts), name)
    for path in sorted(ROOT.rglob("*.py"))
    for name in imports_of(path)
]


def rank(module):
    """What the package itself exports belongs with the last of the public functions."""
    if (adapter := ".".join(module[1:3])) in LAYERS:
        return LAYERS.index(adapter)
    layer = module[1] if len(module) > 1 else "routing"
    if layer in ("__init__", "__version__", *(set(ape.__all__) - {"blas", "linalg"})):
        layer = "routing"
    return LAYERS.index("cli" if layer == "__main__" else layer)


def test_imports_point_to_earlier_layers_only():
    assert [(module, name) for module, name in IMPORTS if name[0] == "ape" and rank(name) > rank(module)] == []


def test_the_engines_never_import_each_other():
    inside = [(module, name) for module, name in IMPORTS if list(module[1:3]) == name[1:3] == ["cuda", "engines"]]
    assert inside
    assert [(module, name) for module, name in inside if name[3] in ENGINES - {module[3]}] == []


def test_the_runtime_never_imports_a_lowering():
    imported = {".".join(name[:3]) for module, name in IMPORTS if module[1:3] == ("cuda", "runtime")}
    assert "ape.cuda.runtime" in imported
    assert imported.isdisjoint({"ape.cuda.lower", "ape.cuda.engines"})


def test_each_map_of_a_package_lists_its_files():
    maps = 0
    for path in ROOT.rglob("__init__.py"):
        rows = re.findall(r"^(\w+(?:, \w+)*)   +(?=\S)", ast.get_docstring(ast.parse(path.read_bytes())), re.MULTILINE)
        if listed := {name for row in rows for name in row.split(", ")}:
            maps += 1
            modules = {x.stem for x in path.parent.glob("*.py")} - {"__init__"}
            modules |= {x.parent.name for x in path.parent.glob("*/__init__.py")}
            assert modules <= listed <= {x.stem for x in path.parent.iterdir()}, path
    assert maps


def test_only_the_compiler_calls_nvrtc():
    assert {module for module, name in IMPORTS if "nvrtc" in name} == {("ape", "cuda", "runtime", "compiler")}


def test_neither_importing_nor_a_small_product_loads_a_gpu_library():
    code = """
        import numpy as np
        import ape

        for algo in ape.Algo:
            x = np.ones((8, 8), {"int16": np.int16, "fp64r": np.float64}.get(algo, np.float32))
            ape.matmul(x, x, algo=algo)
        print(*sys.modules)
    """
    assert {name.partition(".")[0] for name in run_python(code).split()} & GPU_LIBRARIES == set()


def test_the_public_names():
    functions = {
        "apeGemmFP32",
        "apeGemmFP64",
        "apeGemmINT16",
        "attention",
        "blas",
        "conv",
        "conv2d",
        "disable",
        "einsum",
        "enable",
        "explain",
        "gemm_fp32",
        "gemm_fp64",
        "gemm_int16",
        "linalg",
        "matmul",
        "prepare",
        "report",
        "set_workspace_limit",
        "syrk",
        "tensordot",
    }
    classes = {"APEHandler", "Algo", "ApeError", "Explanation", "Prepared"}
    algos = {f"APE_ALGO_{name}" for name in ("AUTO", "AUTO_STRICT", "CUBLAS", "FP32B", "FP32F", "FP32T", "INT16")}
    assert set(ape.__all__) == functions | classes | algos | {"APE_TRANS_N", "APE_TRANS_T"}
    assert all(getattr(ape, name).__doc__ for name in functions | classes)
    assert {getattr(ape, name) for name in algos} == set(ape.Algo) - {
        "fp16x2",
        "tf32",
        "fp64r",
    }  # which the C++ APE lacks
    assert ape.APE_ALGO_CUBLAS is ape.Algo.NATIVE


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (ape.gemm_fp32, "a b c alpha beta trans_a trans_b algo engine out"),
        (ape.apeGemmFP32, "handle transa transb m n k alpha A lda B ldb beta C ldc algo"),
        (ape.apeGemmFP64, "handle transa transb m n k alpha A lda B ldb beta C ldc algo"),
    ],
)
def test_the_order_of_arguments(function, expected):
    assert list(inspect.signature(function).parameters) == expected.split()
