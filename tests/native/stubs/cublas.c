// The stub cuBLAS. It computes the products of the four float types whose matrices all have memory.
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "stub.h"

enum { NOT_INITIALIZED = 1, ALLOC_FAILED = 3, INVALID_VALUE = 7, EXECUTION_FAILED = 13 };
enum { R_32F, R_64F, R_16F, R_8I, C_32F, C_64F, R_32I = 10, R_16BF = 14 };
enum { FP32 = 68, FP32_PEDANTIC, FP64, FP64_PEDANTIC, INT32, TF32 = 77 };
enum { OP_N, OP_T, OP_C };

typedef struct Handle {
  struct Handle *next;
  unsigned long long context;
  atomic_bool is_busy;
  Stream stream;
  Address workspace;
  i64 workspace_bytes, math_mode;
} Handle;

typedef struct {
  double real, imaginary;
} Number;

// It has these rows and columns once its operation has been applied.
typedef struct {
  Address address;
  i64 type, operation, rows, columns, leading, stride;
} Matrix;

static Handle *_Atomic handles;  // so that none is a leak

static int fault(const char *what) {
  stub_fault(what);
  return INVALID_VALUE;
}

static int enter(Handle *handle) {
  if (!stub_context() || handle->context != stub_context()) return fault("the handle is not of the current context");
  return atomic_exchange(&handle->is_busy, true) ? fault("two threads use one handle") : 0;
}

static int leave(Handle *handle, int result) {
  handle->is_busy = false;
  return result;
}

static i64 bytes_of(i64 type) {
  if (type == R_16F || type == R_16BF) return 2;
  return type == R_8I ? 1 : type == R_64F || type == C_32F ? 8 : type == C_64F ? 16 : 4;
}

static bool is_complex(i64 type) { return type == C_32F || type == C_64F; }

static bool is_double(i64 type) { return type == R_64F || type == C_64F; }

static Number load(Address address, i64 type) {
  const float *floats = (float *)address;
  const double *doubles = (double *)address;
  if (type == R_32I) return (Number){*(int32_t *)address, 0};
  if (is_double(type)) return (Number){doubles[0], is_complex(type) ? doubles[1] : 0};
  return (Number){floats[0], is_complex(type) ? floats[1] : 0};
}

static void store(Address address, i64 type, Number x) {
  for (int part = 0; part <= is_complex(type); part++) {
    const double value = part ? x.imaginary : x.real;
    if (is_double(type))
      ((double *)address)[part] = value;
    else
      ((float *)address)[part] = (float)value;
  }
}

static Number multiply_add(Number x, Number y, Number z) {
  return (Number){x.real * y.real - x.imaginary * y.imaginary + z.real,
                  x.real * y.imaginary + x.imaginary * y.real + z.imaginary};
}

static Address place(const Matrix *x, i64 matrix, i64 row, i64 column) {
  const i64 within = x->operation == OP_N ? row + column * x->leading : column + row * x->leading;
  return x->address + bytes_of(x->type) * (matrix * x->stride + within);
}

static Number entry(const Matrix *x, i64 matrix, i64 row, i64 column) {
  const Number found = load(place(x, matrix, row, column), x->type);
  return (Number){found.real, x->operation == OP_C ? -found.imaginary : found.imaginary};
}

static void compute(Number alpha, const Matrix *a, const Matrix *b, Number beta, const Matrix *c, i64 matrix) {
  const Number zero = {0, 0};
  for (i64 j = 0; j < c->columns; j++) {
    for (i64 i = 0; i < c->rows; i++) {
      Number sum = zero;
      for (i64 l = 0; l < a->columns; l++) sum = multiply_add(entry(a, matrix, i, l), entry(b, matrix, l, j), sum);
      const Number added = beta.real || beta.imaginary ? multiply_add(beta, entry(c, matrix, i, j), zero) : zero;
      store(place(c, matrix, i, j), c->type, multiply_add(alpha, sum, added));
    }
  }
}

static int check_matrix(const Matrix *x, i64 batch) {
  if (x->operation < OP_N || x->operation > OP_C || x->rows < 1 || x->columns < 1 || batch < 1)
    return fault("a bad operation or size");
  if (x->leading < (x->operation == OP_N ? x->rows : x->columns)) return fault("a leading dimension is too small");
  if (x->address % bytes_of(x->type)) return fault("a matrix is not aligned");
  if (x->type == R_8I && (x->address % 4 || x->leading % 4)) return fault("an int8 matrix is not aligned to 4 bytes");
  if (!stub[STUB_HAS_MEMORY]) return 0;
  const i64 bytes = place(x, batch - 1, x->rows - 1, x->columns - 1) + bytes_of(x->type) - x->address;
  return stub_check_memory(x->address, bytes) ? INVALID_VALUE : 0;
}

static bool are_supported(i64 inputs, i64 result, int arithmetic) {
  if (inputs == R_8I) return result == R_32I && arithmetic == INT32;
  if (inputs == R_16F || inputs == R_16BF) return (result == inputs || result == R_32F) && arithmetic == FP32;
  if (is_double(inputs)) return result == inputs && (arithmetic == FP64 || arithmetic == FP64_PEDANTIC);
  const bool is_single = arithmetic == FP32 || arithmetic == FP32_PEDANTIC || arithmetic == TF32;
  return (inputs == R_32F || inputs == C_32F) && result == inputs && is_single;
}

static int gemm(Handle *handle, Address alpha, Matrix a, Matrix b, Address beta, Matrix c, i64 batch, int arithmetic) {
  const i64 scalar_type = c.type == R_16F || c.type == R_16BF ? R_32F : c.type;
  if (a.type != b.type || !are_supported(a.type, c.type, arithmetic)) return fault("these types do not go together");
  if ((alpha | beta) % bytes_of(scalar_type)) return fault("a scalar is not aligned");
  if (stub_check_stream(handle->stream) || check_matrix(&a, batch) || check_matrix(&b, batch) ||
      check_matrix(&c, batch))
    return INVALID_VALUE;
  if (handle->workspace_bytes && stub_check_memory(handle->workspace, handle->workspace_bytes)) return INVALID_VALUE;
  if (stub_fails_now(STUB_FAILING_GEMM)) return EXECUTION_FAILED;
  const union {
    Number numbers[2];
    i64 words[4];
  } scalars = {{load(alpha, scalar_type), load(beta, scalar_type)}};
  const bool has_memory = stub_has_memory(a.address) && stub_has_memory(b.address) && stub_has_memory(c.address);
  const bool computes = has_memory && a.type == c.type && bytes_of(c.type) >= 4;
  for (i64 i = 0; computes && i < batch; i++) compute(scalars.numbers[0], &a, &b, scalars.numbers[1], &c, i);
  // clang-format off
  const i64 words[] = {a.operation, b.operation, c.rows, c.columns, a.columns,
                       a.address, a.leading, a.stride, b.address, b.leading, b.stride, c.address, c.leading, c.stride,
                       batch, a.type, c.type, arithmetic,
                       handle->workspace, handle->workspace_bytes, handle->math_mode, (i64)handle->stream,
                       scalars.words[0], scalars.words[1], scalars.words[2], scalars.words[3]};
  // clang-format on
  if (stub[STUB_GEMMS]++ % 16 == 0) sched_yield();  // so that threads meet here even on one processor
  stub_tell("gemm", words, LENGTH(words));
  return 0;
}

#pragma GCC visibility push(default)

const char *cublasGetStatusName(int result) {
  return result == ALLOC_FAILED       ? "CUBLAS_STATUS_ALLOC_FAILED"
         : result == EXECUTION_FAILED ? "CUBLAS_STATUS_EXECUTION_FAILED"
                                      : "CUBLAS_STATUS_INVALID_VALUE";
}

int cublasCreate_v2(Handle **handle) {
  if (stub_check_set_up()) return NOT_INITIALIZED;
  if (stub_fails_now(STUB_FAILING_HANDLE) || !(*handle = calloc(1, sizeof **handle))) return ALLOC_FAILED;
  (*handle)->context = stub_context();
  (*handle)->next = atomic_exchange(&handles, *handle);
  stub[STUB_HANDLES]++;
  return 0;
}

int cublasSetMathMode(Handle *handle, int mode) {
  if (enter(handle)) return INVALID_VALUE;
  handle->math_mode = mode;
  return leave(handle, 0);
}

int cublasSetStream_v2(Handle *handle, Stream stream) {
  if (enter(handle)) return INVALID_VALUE;
  handle->stream = stream;
  handle->workspace = handle->workspace_bytes = 0;
  return leave(handle, 0);
}

int cublasSetWorkspace_v2(Handle *handle, Address workspace, size_t bytes) {
  if (workspace % 256) return fault("the workspace is not aligned to 256 bytes");
  if (enter(handle)) return INVALID_VALUE;
  handle->workspace = workspace;
  handle->workspace_bytes = (i64)bytes;
  return leave(handle, 0);
}

int cublasGemmStridedBatchedEx(Handle *handle, int transa, int transb, int m, int n, int k, const void *alpha,
                               Address a, int a_type, int lda, i64 stride_a, Address b, int b_type, int ldb,
                               i64 stride_b, const void *beta, Address c, int c_type, int ldc, i64 stride_c, int batch,
                               int arithmetic, int algo) {
  if (algo != -1) return fault("an unknown algorithm");
  if (enter(handle)) return INVALID_VALUE;
  const Matrix left = {a, a_type, transa, m, k, lda, stride_a}, right = {b, b_type, transb, k, n, ldb, stride_b};
  const Matrix result = {c, c_type, OP_N, m, n, ldc, stride_c};
  return leave(handle, gemm(handle, (Address)alpha, left, right, (Address)beta, result, batch, arithmetic));
}

#ifndef cublasGemmEx  // or else vendor.c has the other routines
// These compute nothing. They tell their name, and then alpha, the state of the handle, and their other words.
static int routine(const char *name, const i64 given[16]) {
  Handle *handle = (Handle *)given[0];
  if (enter(handle)) return INVALID_VALUE;
  const char *kind = name + strlen("cublasS");
  const i64 *alpha = (i64 *)given[kind[0] == 't' ? 7 : 5];
  i64 words[20] = {alpha[0], alpha[1], handle->math_mode, (i64)handle->stream, handle->workspace};
  memcpy(words + 5, given + 1, 15 * sizeof *given);
  stub_tell(name, words, LENGTH(words));
  return leave(handle, stub_check_stream(handle->stream) ? INVALID_VALUE : 0);
}

#define ROUTINE(name)                                                                                               \
  int name(i64 a, i64 b, i64 c, i64 d, i64 e, i64 f, i64 g, i64 h, i64 i, i64 j, i64 k, i64 l, i64 m, i64 n, i64 o, \
           i64 p) {                                                                                                 \
    return routine(#name, (const i64[]){a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p});                           \
  }
#define KINDS(prefix, mm, k) \
  ROUTINE(prefix##mm##mm_v2_64) ROUTINE(prefix##k##k_v2_64) ROUTINE(prefix##k##2k_v2_64) ROUTINE(prefix##k##kx_64)
#define OF_A_TYPE(prefix) KINDS(prefix, sy, syr) ROUTINE(prefix##trmm_v2_64) ROUTINE(prefix##trsm_v2_64)
OF_A_TYPE(cublasS)
OF_A_TYPE(cublasD)
OF_A_TYPE(cublasC)
OF_A_TYPE(cublasZ)
KINDS(cublasC, he, her)
KINDS(cublasZ, he, her)
#endif

int cublasGemmEx(Handle *handle, int transa, int transb, int m, int n, int k, const void *alpha, Address a, int a_type,
                 int lda, Address b, int b_type, int ldb, const void *beta, Address c, int c_type, int ldc,
                 int arithmetic, int algo) {
  return cublasGemmStridedBatchedEx(handle, transa, transb, m, n, k, alpha, a, a_type, lda, 0, b, b_type, ldb, 0, beta,
                                    c, c_type, ldc, 0, 1, arithmetic, algo);
}
