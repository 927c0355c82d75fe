"""The library declares the driver and cuBLAS by hand. These tests compare that with NVIDIA's headers."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from ape.cuda.runtime import cublas
from ape.native import build
from tests.support import native

SOURCES = build.FOLDER / "src"

# For each source, pairs of ours and NVIDIA's.
OF_THE_DRIVER = {
    "driver.c": {
        **{f"CUDA_{x}": f"CUDA_ERROR_{x}" for x in ("OUT_OF_MEMORY", "NOT_INITIALIZED", "DEINITIALIZED")},
        "CAPTURE_MODE_RELAXED": "CU_STREAM_CAPTURE_MODE_RELAXED",
        "0": "CU_STREAM_CAPTURE_STATUS_NONE",
        "LAUNCH_CLUSTER_DIMENSION": "CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION",
        "LAUNCH_MAY_START_EARLY": "CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION",
    },
    "counters.c": {"NON_BLOCKING": "CU_STREAM_NON_BLOCKING"},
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
