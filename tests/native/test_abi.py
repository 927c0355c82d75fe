"""The library declares the driver and cuBLAS by hand. These tests compare that with NVIDIA's headers."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from ape.cuda.runtime import cublas
from ape.native import build
from tests.support import front, native
from tests.support.process import run_python

SOURCES = build.FOLDER / "src"

# For each source, pairs of ours and NVIDIA's.
OF_THE_DRIVER = {
    "driver.c": {
        **{f"CUDA_{x}": f"CUDA_ERROR_{x}" for x in ("OUT_OF_MEMORY", "NOT_INITIALIZED", "DEINITIALIZED")},
        "NON_BLOCKING": "CU_STREAM_NON_BLOCKING",
        "CAPTURE_MODE_RELAXED": "CU_STREAM_CAPTURE_MODE_RELAXED",
        "0": "CU_STREAM_CAPTURE_STATUS_NONE",
        "LAUNCH_CLUSTER_DIMENSION": "CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION",
        "LAUNCH_MAY_START_EARLY": "CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION",
    },
    "workspace.c": {
        "NO_DESTRUCTOR_SYNC": "CU_USER_OBJECT_NO_DESTRUCTOR_SYNC",
        "MOVE_REFERENCES": "CU_GRAPH_USER_OBJECT_MOVE",
        "PINNED": "CU_MEM_ALLOCATION_TYPE_PINNED",
        "ON_A_DEVICE": "CU_MEM_LOCATION_TYPE_DEVICE",
        "POOL_RELEASE_THRESHOLD": "CU_MEMPOOL_ATTR_RELEASE_THRESHOLD",
    },
    "kernels.c": {"MOST_DYNAMIC_SHARED_BYTES": "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES"},
}
STRUCTS = {
    ("LaunchAttribute", "CUlaunchAttribute"): {
        "id": "id",
        "value[0]": "value.programmaticStreamSerializationAllowed",
        "value[1]": "value.clusterDim.y",
        "value[2]": "value.clusterDim.z",
    },
    ("LaunchConfig", "CUlaunchConfig"): {
        **{f"{x}[{at}]": f"{x}Dim{axis}" for x in ("grid", "block") for at, axis in enumerate("XYZ")},
        **{"shared_bytes": "sharedMemBytes", "stream": "hStream", "attributes": "attrs", "attribute_count": "numAttrs"},
    },
    ("PoolProperties", "CUmemPoolProps"): {
        "allocation_type": "allocType",
        "handle_types": "handleTypes",
        "location_type": "location.type",
        "device": "location.id",
    },
}
ATTRIBUTES = {
    "major": "COMPUTE_CAPABILITY_MAJOR",
    "minor": "COMPUTE_CAPABILITY_MINOR",
    "sms": "MULTIPROCESSOR_COUNT",
    "clock_khz": "CLOCK_RATE",
    "memory_clock_khz": "MEMORY_CLOCK_RATE",
    "bus_bits": "GLOBAL_MEMORY_BUS_WIDTH",
    "has_memory_pools": "MEMORY_POOLS_SUPPORTED",
    "most_shared_bytes": "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN",
}
OF_CUBLAS = {
    **{x: f"CUDA_{x}" for x in ("R_32F", "R_64F", "C_32F", "C_64F", "R_16I")},
    **{f"COMPUTE_{x}": f"CUBLAS_COMPUTE_{x}" for x in ("32F_PEDANTIC", "64F", "64F_PEDANTIC", "32I")},
    **{f"APE_OP_{x}": f"CUBLAS_OP_{x}" for x in "NTC"},
    **{f"APE_{x}": f"CUBLAS_{x}" for x in ("SIDE_RIGHT", "FILL_MODE_LOWER", "FILL_MODE_UPPER", "DIAG_UNIT")},
    "PEDANTIC": "CUBLAS_PEDANTIC_MATH",
    "ALLOC_FAILED": "CUBLAS_STATUS_ALLOC_FAILED",
    "DISALLOW_REDUCED_PRECISION_REDUCTION": "CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION",
    "DEFAULT_ALGO": "CUBLAS_GEMM_DEFAULT",
}


def folders_with(*headers):
    """Return the compiler's options for these headers, from CPATH, a toolkit or NVIDIA's wheels."""
    toolkits = [Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")), *Path("/usr/local").glob("cuda-*")]
    folders = [*map(Path, filter(None, os.environ.get("CPATH", "").split(os.pathsep)))]
    folders += [x / "include" for x in toolkits] + [x for path in sys.path for x in Path(path).glob("nvidia/*/include")]
    found = [next((x for x in folders if (x / header).exists()), None) for header in headers]
    if not (build.IS_SUPPORTED and all(found)):
        pytest.skip(f"the CUDA toolkit's {headers[0]} is not installed")
    without_halves = "-D__CUDA_FP16_H__", "-D__CUDA_BF16_H__"  # which need headers from yet another package
    return [*without_halves, *(word for x in found for word in ("-isystem", str(x)))]


def parameters(text):
    return [x.strip() for x in re.sub(r"\(\*(\w+)\)\(.*?\)", r"*\1", text).split(",")]


def prototypes(declaring, header, options):
    """Return pairs of the sizes of our parameters and of NVIDIA's."""
    command = [*build.compiler(), *options, "-E", "-xc", "-"]
    theirs = subprocess.run(command, input=f"#include <{header}>", capture_output=True, text=True, check=True).stdout
    ours = re.findall(r"X\((cu\w+),\s*\((.*?)\)\)\s", (SOURCES / declaring).read_text().replace("\\\n", ""), re.DOTALL)
    assert len(ours) > 5
    pairs = []
    for name, listed in ours:
        found = re.search(rf"\b{name}\s*\((.*?)\)\s*;", theirs, re.DOTALL)  # so it is not since renamed, as by _v2
        if not found and name == "cuStreamGetCaptureInfo_v2":  # CUDA 13 declares only _v3, which 12.0 lacks
            continue
        assert found, name
        for both in zip(parameters(listed), parameters(found[1]), strict=True):
            own, other = (re.sub(r"\w+$", "", x) for x in both)
            pairs.append((f"sizeof({own})", f"sizeof({other})"))
    return pairs


def differing(folder, source, header, options, pairs):
    """Return the pairs whose values are not equal."""
    checks = (f'_Static_assert((long)({x}) == (long)({y}), "pair {at} differs");' for at, (x, y) in enumerate(pairs))
    (folder / "abi.c").write_text("\n".join([f'#include "{source}"', f"#include <{header}>", *checks, ""]))
    try:
        native.compile_c(folder / "abi.o", "-c", *options, folder / "abi.c")
    except AssertionError as error:
        return [pairs[int(at)] for at in set(re.findall(r"pair (\d+) differs", str(error)))] or [str(error)]
    return []


@pytest.mark.parametrize("source", OF_THE_DRIVER)
def test_the_drivers_constants(source, tmp_path):
    assert differing(tmp_path, source, "cuda.h", folders_with("cuda.h"), [*OF_THE_DRIVER[source].items()]) == []


def test_the_drivers_structs_attributes_and_functions(tmp_path):
    options = folders_with("cuda.h")
    codes = {name: code for code, name in re.findall(r"\{(\d+), &card->(\w+)\}", (SOURCES / "context.c").read_text())}
    assert codes.keys() == ATTRIBUTES.keys()
    pairs = [(codes[name], f"CU_DEVICE_ATTRIBUTE_{x}") for name, x in ATTRIBUTES.items()]
    for (ours, theirs), fields in STRUCTS.items():
        pairs.append((f"sizeof({ours})", f"sizeof({theirs})"))
        for own, other in fields.items():
            pairs.append((f"offsetof({ours}, {own})", f"offsetof({theirs}, {other})"))
            pairs.append((f"sizeof((({ours} *)0)->{own})", f"sizeof((({theirs} *)0)->{other})"))
    pairs += prototypes("driver.h", "cuda.h", options)
    wrong = "sizeof(LaunchConfig)", "sizeof(CUlaunchAttribute)"
    assert differing(tmp_path, "driver.h", "cuda.h", options, [*pairs, wrong]) == [wrong]


def test_the_constants_and_functions_of_cublas(tmp_path):
    options = folders_with("cublas_api.h", "driver_types.h", "crt/host_defines.h")
    computes = "32F", "32F_PEDANTIC", "64F", "64F_PEDANTIC", "32I", "32F_FAST_TF32"
    pairs = [*OF_CUBLAS.items(), *((x.value, f"CUDA_{x.name}") for x in cublas.DataType)]
    pairs += [(x.value, f"CUBLAS_COMPUTE_{name}") for x, name in zip(cublas.Compute, computes, strict=True)]
    pairs += prototypes("vendor.c", "cublas_v2.h", options)
    assert differing(tmp_path, "vendor.c", "cublas_v2.h", options, pairs) == []


def header_text(name):
    folder = folders_with(name)[-1]
    return re.sub(r"/\*.*?\*/|//[^\n]*", "", Path(folder, name).read_text(), flags=re.DOTALL)


def test_the_interposers_constants(tmp_path):
    options = folders_with("cublasLt.h", "driver_types.h", "crt/host_defines.h")
    same = "COMPUTE_TYPE SCALE_TYPE POINTER_MODE TRANSA TRANSB TRANSC FILL_MODE EPILOGUE BIAS_POINTER BIAS_BATCH_STRIDE"
    of_a_product = {x: x for x in same.split()} | {"FIRST_SCALE_POINTER": "A_SCALE_POINTER"}
    of_a_product |= {"AMAX_POINTER": "AMAX_D_POINTER", "BIAS_TYPE": "BIAS_DATA_TYPE"}
    if "ATOMIC_SYNC" in header_text("cublasLt.h"):
        of_a_product |= {f"{x}_COUNTERS": f"ATOMIC_SYNC_{x}_COUNTERS_POINTER" for x in ("IN", "OUT")}
    ours = ["TYPE", "ORDER", "ROWS", "COLUMNS", "LEADING", "BATCH_COUNT", "BATCH_STRIDE", "PLANE_OFFSET", "BATCH_MODE"]
    of_a_layout = list(zip(ours, front.OF_A_LAYOUT, strict=True))
    pairs = [(x, f"CUBLASLT_MATMUL_DESC_{y}") for x, y in of_a_product.items()]
    pairs += [(x, f"CUBLASLT_MATRIX_LAYOUT_{y}") for x, y in of_a_layout if f"LAYOUT_{y}" in header_text("cublasLt.h")]
    pairs += [(x, f"CUBLASLT_EPILOGUE_{x}") for x in ("RELU", "BIAS", "GELU")]
    pairs += [("NO_EPILOGUE", "CUBLASLT_EPILOGUE_DEFAULT"), ("FULL", "CUBLAS_FILL_MODE_FULL"), ("R_16F", "CUDA_R_16F")]
    pairs += [("COLUMN_MAJOR", "CUBLASLT_ORDER_COL"), ("ROW_MAJOR", "CUBLASLT_ORDER_ROW")]
    (tmp_path / "with_lt.c").write_text('#include <cublasLt.h>\n#include "../interposer/lt.c"\n')
    assert differing(tmp_path, "with_lt.c", "cublasLt.h", options, pairs) == []
    pairs = [(f"COMPUTE_32F{x}", f"CUBLAS_COMPUTE_32F{x}") for x in ("", "_FAST_16F", "_FAST_TF32")]
    pairs += [(f"CUBLAS_{x}", f"CUBLAS_STATUS_{x}") for x in ("NOT_INITIALIZED", "EXECUTION_FAILED")]
    pairs += [(f"{x}_MATH", f"CUBLAS_{x}_MATH") for x in ("DEFAULT", "TENSOR_OP", "PEDANTIC")]
    pairs += [("TF32_MATH", "CUBLAS_TF32_TENSOR_OP_MATH")]
    emulating = ("BF16X9_MATH", "FP32_EMULATED_BF16X9"), ("FIXED_POINT_MATH", "FP64_EMULATED_FIXEDPOINT")
    pairs += [(x, f"CUBLAS_{y}_MATH") for x, y in emulating if y in header_text("cublas_api.h")]
    assert differing(tmp_path, "../interposer/switch.c", "cublasLt.h", options, pairs) == []


# The names that each letter of a signature has in the headers, in lower case.
LETTERS = {
    **{"T": "transa?", "U": "transb", "s": "side", "u": "uplo", "d": "diag", "g": "group_count"},
    **{"m": "m(_array)?", "n": "n(_array)?", "k": "k(_array)?", "z": "batchcount|batchsize|group_size"},
    **{"t": "computetype", "x": "alpha", "y": "beta", **{x: f"{x}(array)?" for x in "abc"}},
    **{"A": "atype|datatypea", "B": "btype", "C": "ctype", "p": "lda", "q": "ldb", "r": "ldc"},
    **{"P": "stridea", "Q": "strideb", "R": "stridec"},
}
TYPES = {"R_32F": "float", "R_64F": "double", "C_32F": "cuComplex", "C_64F": "cuDoubleComplex", "R_16F": "__half"}


def declared(text, name):
    """Return the types and the lower-case names of a function's parameters, or None."""
    found = re.search(rf"\b{name}\s*\((.*?)\)\s*;", text, re.DOTALL)
    listed = (re.fullmatch(r"(.*?)\s*(\w+)(\[\])?", x, re.DOTALL) for x in parameters(found[1])) if found else None
    return listed and [(x[1] + "*" * bool(x[3]), x[2].lower()) for x in listed]


@pytest.mark.parametrize(("library", "header"), [("CUBLAS", "cublas_api.h"), ("CUSOLVER", "cusolverDn.h")])
def test_the_interposers_signatures(library, header):
    text, command = header_text(header), [*build.compiler(), f"-I{build.FOLDER}", "-E", "-P", "-xc", "-"]
    source = '#include "interposer/entries.h"\n#define X(...) @ __VA_ARGS__\nENTRIES(X)'
    table = subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout
    entries = [x for x in map(parameters, table.replace('" "', "").split("@")[1:]) if x[1] == library]
    assert len(entries) > 20
    for name, _, kind, _, dtype, bits, signature, _ in entries:
        if not (listed := declared(text, name)):
            assert name in ("cusolverDnXsyevBatched", "cusolverDnXgeev") or kind == "GROUPED"  # since CUDA 12.6 or so
            continue
        assert len(listed) <= 24, name
        assert not any(re.fullmatch(r"(const )?(float|double|cu\w*Complex)", x) for x, _ in listed), name
        for letter, (c_type, parameter) in zip(signature.strip('"'), listed[1:], strict=False):
            assert letter == "." or re.fullmatch(LETTERS[letter], parameter), (name, letter)
            if letter in "mnkzpqr":
                wanted = {"32": "int", "64": "int64_t"}[bits]
                assert c_type == (f"const {wanted}*" if kind == "GROUPED" else wanted), (name, letter)
            assert letter not in "PQR" or c_type == "long long int", (name, letter)
        present = {letter for letter, pattern in LETTERS.items() if any(re.fullmatch(pattern, x) for _, x in listed)}
        assert present & set(LETTERS if kind == "ROUTED" else "mnkzsA") <= set(signature), name
        if dtype != "ANY_TYPE":
            assert (
                next(x for x, y in listed if y in ("alpha", "alpha_array", "a")).count(TYPES[dtype]) or "her" in name
            ), name


def test_every_form_of_gemm_has_an_entry():
    names = set(re.findall(r"\bcublas[SDCZH]?[gG]emm\w*(?=\s*\()", header_text("cublas_api.h")))
    assert len(names) > 40
    library = build.INTERPOSER.read_bytes()
    assert {name for name in names if f"\0{name}\0".encode() not in library} == set()


def test_the_arguments_of_cublas_lt():
    names = [x for _, x in declared(header_text("cublasLt.h"), "cublasLtMatmul")]
    assert " ".join(names[1:12]) == "computedesc alpha a adesc b bdesc beta c cdesc d ddesc"
    assert names[15:] == ["stream"]


def test_the_stubs_attributes_have_the_sizes_and_defaults_of_the_real_ones():
    """The stub refuses a query of any other size."""
    beside = Path(folders_with("cublasLt.h")[-1]).parent
    if not (paths := sorted(beside.glob("lib*/libcublasLt.so.1[23]"))):
        pytest.skip("cuBLASLt is not installed")
    code = f"""
        from ctypes import *
        library, product, layout = CDLL("{paths[0]}"), c_void_p(), c_void_p()
        library.cublasLtMatmulDescCreate(byref(product), 68, 0)
        library.cublasLtMatrixLayoutCreate(byref(layout), 0, *[c_int64(1)] * 3)
        for query, descriptor, table in (
            (library.cublasLtMatmulDescGetAttribute, product, {front.OF_A_PRODUCT}),
            (library.cublasLtMatrixLayoutGetAttribute, layout, {front.OF_A_LAYOUT}),
        ):
            for name, (number, size, default) in table.items():
                value, written = (c_int32 if size == 4 else c_int64)(), c_size_t()
                status = query(descriptor, number, byref(value), c_size_t(size), byref(written))
                if (status, written.value, value.value) != (0, size, default):
                    print(name)
    """
    of_some_releases = {"BATCH_MODE", "ATOMIC_SYNC_IN_COUNTERS_POINTER", "ATOMIC_SYNC_OUT_COUNTERS_POINTER"}
    assert set(run_python(code).split()) <= of_some_releases
