"""ape.h compiles without a warning as C and as C++, and the original's names reach the C functions."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from ape.native import build

pytestmark = pytest.mark.skipif(not build.IS_SUPPORTED, reason="libape needs Linux")

CUDA = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda")
COMPILERS = {"c": ("gcc", "-std=c99"), "cpp": ("g++", "-std=c++11")}
STRICT = ("-Wall", "-Wextra", "-Werror", "-pedantic", f"-I{build.FOLDER / 'include'}")

# The C functions, which print what they are given. A negative m fails.
RECORDER = r"""
#include <ape.h>
#include <stdio.h>

struct apeContext { apeStream_t stream; apeAlgo_t algo; };
int handles;
apeStatus_t apeCreate(apeHandle_t *h) { *h = new apeContext(); handles++; return APE_STATUS_SUCCESS; }
apeStatus_t apeDestroy(apeHandle_t h) { delete h; printf("%d kept\n", --handles); return APE_STATUS_SUCCESS; }
apeStatus_t apeSetStream(apeHandle_t h, apeStream_t stream) { h->stream = stream; return APE_STATUS_SUCCESS; }
apeStatus_t apeSetAlgo(apeHandle_t h, apeAlgo_t algo) { h->algo = algo; return APE_STATUS_SUCCESS; }
const char *apeGetLastError(void) { return "m is negative"; }

#define GEMM(name, Scalar, In) \
  apeStatus_t name(apeHandle_t h, apeOperation_t ta, apeOperation_t tb, int64_t m, int64_t n, int64_t k, \
                   const Scalar *alpha, const In *A, int64_t lda, const In *B, int64_t ldb, const Scalar *beta, \
                   Scalar *C, int64_t ldc) { \
    if (m < 0 || !alpha) return APE_STATUS_INVALID_VALUE; \
    printf(#name " stream %ld algo %d: %d %d", (long)h->stream, h->algo, ta, tb); \
    for (long x : {m, n, k, (long)*alpha, (long)*A, lda, (long)*B, ldb, (long)*beta, (long)*C, ldc}) \
      printf(" %ld", x); \
    puts(""); \
    return APE_STATUS_SUCCESS; \
  }
GEMM(apeSgemm, float, float)
GEMM(apeDgemm, double, double)
GEMM(apeGemmInt16, int32_t, int16_t)
"""

# Every way in which programs for the original spell its names.
ORIGINAL = """
#include "ape.h"
#include <iostream>

static_assert(ape::APE_TRANS_N == 0 && ape::APE_TRANS_T == 1, "");
static_assert(ape::APE_ALGO_AUTO == 1 && ape::ApeAlgo::APE_ALGO_AUTO_STRICT == 2 && ape::APE_ALGO_INT16 == 7, "");

void qualified(ape::ApeTrans trans, ape::ApeAlgo algo, float *x, double *y, int16_t *z, int32_t *w) {
  ape::apeInit();
  ape::apeInit(0);
  ape::apeInit(1ULL << 30);
  ape::apeGemmFP32(trans, ape::APE_TRANS_N, 1, 1, 1, x, x, 1, x, 1, x, x, 1, algo);
  ape::apeGemmFP64(trans, trans, 1, 1, 1, y, y, 1, y, 1, y, y, 1, ape::APE_ALGO_CUBLAS);
  apeGemmINT16(trans, trans, 1, 1, 1, z, z, 1, z, 1, w, w, 1);
  std::cout << ape::getApeAlgoName(algo) << getApeAlgoName(algo).c_str();
}

using namespace ape;

void unqualified(ApeAlgo algo, float *x, apeStream_t stream) {
  APEHandler handler;
  apeInit(&handler, 0);
  apeInit(handler, 0, stream);
  for (ApeAlgo other : {APE_ALGO_AUTO, APE_ALGO_AUTO_STRICT, APE_ALGO_FP32F, APE_ALGO_FP32B, APE_ALGO_FP32T, algo})
    apeGemmFP32(handler, APE_TRANS_T, APE_TRANS_N, 1, 1, 1, x, x, 1, x, 1, x, x, 1, other);
  std::cout << getApeAlgoName(APE_ALGO_INT16);
}

int main() {}
"""


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")


def compiled(folder, language, *sources, flags=()):
    need(COMPILERS[language][0])
    paths = [folder / f"source{number}.{language}" for number in range(len(sources))]
    for path, source in zip(paths, sources, strict=True):
        path.write_text(source)
    command = [*COMPILERS[language], *STRICT, *paths, *flags, "-o", folder / "program"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return folder / "program"


def recorded(folder, statements):
    """Run C++ statements over the recorder, and return the lines that they print."""
    program = compiled(folder, "cpp", f"{RECORDER}\nusing namespace ape;\nint main() {{ {statements} }}\n")
    return subprocess.run([program], capture_output=True, text=True, check=True).stdout.splitlines()


@pytest.mark.parametrize("language", COMPILERS)
def test_every_declared_function_links(tmp_path, language):
    header = (build.FOLDER / "include/ape.h").read_text()
    names = re.findall(r"^(?:apeStatus_t |const char \*)(ape\w+)\(", header, re.M)
    assert {"apeCreate", "apeGetLastError", "apeZgemmStridedBatched", "apeGemmInt16"} <= set(names)
    table = ", ".join(f"(Function){name}" for name in names)
    source = f"#include <ape.h>\ntypedef void (*Function)(void);\nFunction all[] = {{{table}}};\n"
    folder = build.LIBRARY.parent
    flags = f"-L{folder}", f"-Wl,-rpath,{folder}", "-lape"
    subprocess.run([compiled(tmp_path, language, source, "int main(void) { return 0; }\n", flags=flags)], check=True)


@pytest.mark.parametrize("language", COMPILERS)
@pytest.mark.parametrize("header", ["cuda_runtime.h", "cublas_v2.h"])
@pytest.mark.parametrize("order", [1, -1], ids=["before", "after"])
def test_it_stands_beside_cudas_headers(tmp_path, language, header, order):
    if not (CUDA / "include" / header).exists():
        pytest.skip(f"the CUDA toolkit's {header} is not installed")
    includes = "".join(f"#include <{name}>\n" for name in ["ape.h", header][::order])
    source = includes + "apeStatus_t use(apeHandle_t h, cudaStream_t s) { return apeSetStream(h, s); }\n"
    compiled(tmp_path, language, source, flags=("-c", "-isystem", CUDA / "include"))


def test_the_originals_programs_compile_and_link(tmp_path):
    others = '#include "ape.hpp"\n', 'extern "C" {\n#include "ape.h"\n}\n'
    compiled(tmp_path, "cpp", ORIGINAL, *others, flags=[build.LIBRARY])


@pytest.mark.parametrize(
    ("function", "called", "narrow", "wide"),
    [
        ("apeGemmFP32", "apeSgemm", "float", "float"),
        ("apeGemmFP64", "apeDgemm", "double", "double"),
        ("apeGemmINT16", "apeGemmInt16", "int16_t", "int32_t"),
    ],
)
def test_the_arguments_reach_the_c_function(tmp_path, function, called, narrow, wide):
    arguments = "2, 3, 4, &alpha, &a, 7, &b, 9, &beta, &c, 12"
    lines = recorded(
        tmp_path,
        f"""{narrow} alpha = -5, a = 6, b = 8;
        {wide} beta = 10, c = 11;
        APEHandler handler;
        apeInit(&handler, 0, (apeStream_t)64);
        {function}(handler, APE_TRANS_T, APE_TRANS_N, {arguments}, APE_ALGO_AUTO_STRICT);
        {function}(APE_TRANS_N, APE_TRANS_T, {arguments}, APE_ALGO_CUBLAS);
        {function}(APE_TRANS_N, APE_TRANS_N, {arguments});""",
    )
    starts = "stream 64 algo 2: 1 0", "stream 0 algo 3: 0 1", "stream 0 algo 1: 0 0"
    assert lines[1::2] == [f"{called} {start} 2 3 4 -5 6 7 8 9 10 11 12" for start in starts]
    assert lines[::2] == ["1 kept"] * 4  # with none, each call would give its workspace back


@pytest.mark.parametrize("arguments", ["-1, 1, 1, &x", "1, 1, 1, nullptr"], ids=["size", "alpha"])
def test_a_failure_throws_its_status_and_text(tmp_path, arguments):
    lines = recorded(
        tmp_path,
        f"""int16_t x = 1;
        int32_t y = 1;
        try {{
          apeGemmINT16(APE_TRANS_N, APE_TRANS_N, {arguments}, &x, 1, &x, 1, &y, &y, 1);
        }} catch (const std::runtime_error &error) {{
          printf("%d %s", dynamic_cast<const ApeError &>(error).status, error.what());
        }}""",
    )
    assert lines == ["1 kept", "1 m is negative"]


def test_each_algo_has_its_name(tmp_path):
    names = re.findall(r"^  APE_ALGO_(\w+) =", (build.FOLDER / "include/ape.h").read_text(), re.M)
    algos = ", ".join([*(f"ape::APE_ALGO_{name}" for name in names), "ApeAlgo()"])
    assert recorded(tmp_path, f"for (ApeAlgo x : {{{algos}}}) puts(getApeAlgoName(x).c_str());") == [*names, "UNKNOWN"]
