// A program that knows nothing of ape, which benchmarks/level3.py runs with and without it.
//
//   level3   reads calls from its input, and prints for each a sample of its result, and then its best time
//
// A call is one line: "ssyrk,0,1,0,4096,256,1" gives the routine; side, uplo and trans as cuBLAS numbers them; the side
// of the square matrix; the other size; and beta. Where beta is not 0, alpha is -1, as in a solver's update.
#include <cublas_v2.h>
#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "c_programs.h"

enum { TURNS = 3, MOST_CALLS = 16, SAMPLES = 64, PERIOD = 1000003 };
static const double TURN_SECONDS = 2e-3, LEAST_SECONDS = 1e-2;

typedef struct {
  char type, name[8];
  int side, uplo, trans, n, other;
  double beta;
} Call;

typedef struct {
  char *values;
  int rows, columns;
} Matrix;

static cublasHandle_t handle;
static void *gaussian[2];  // PERIOD floats, and as many doubles

static bool is(Call call, const char *name) { return !strcmp(call.name, name); }
static bool is_double(Call call) { return strchr("dz", call.type); }
static size_t real_bytes(Call call) { return is_double(call) ? 8 : 4; }
static size_t entry_bytes(Call call) { return real_bytes(call) * (strchr("cz", call.type) ? 2 : 1); }
static size_t bytes_of(Call call, Matrix x) { return entry_bytes(call) * x.rows * x.columns; }

static void copy(void *target, const void *source, size_t bytes) {
  require(cudaMemcpy(target, source, bytes, cudaMemcpyDefault), "A copy");
}

// The values are so small that a triangle of them is well conditioned once its diagonal is 1.
static void draw_values(void) {
  static float floats[PERIOD];
  static double doubles[PERIOD];
  uint64_t state = 1;
  for (int i = 0; i < PERIOD; i++) {
    const double radius = sqrt(-2 * log(fabs(uniform(&state))));
    floats[i] = doubles[i] = radius * cos(M_PI * uniform(&state)) / 512;
  }
  copy(gaussian[0] = allocated(sizeof floats), floats, sizeof floats);
  copy(gaussian[1] = allocated(sizeof doubles), doubles, sizeof doubles);
}

static void fill(Call call, Matrix x, int seed) {
  const size_t bytes = bytes_of(call, x), period = PERIOD * real_bytes(call), first = 1001 * seed * real_bytes(call);
  size_t done = fmin(bytes, period - first);
  copy(x.values, (char *)gaussian[is_double(call)] + first, done);
  for (; done < bytes; done *= 2) copy(x.values + done, x.values, fmin(done, bytes - done));
}

static Matrix new_matrix(Call call, int rows, int columns, int seed) {
  Matrix x = {NULL, rows, columns};
  x.values = allocated(bytes_of(call, x));
  fill(call, x, seed);
  return x;
}

static void set_diagonal_to_one(Call call, Matrix x) {
  const size_t size = real_bytes(call);
  char *ones = malloc(size * x.rows);
  for (int i = 0; i < x.rows; i++) memcpy(ones + i * size, is_double(call) ? (void *)&(double){1} : &(float){1}, size);
  const size_t pitch = (x.rows + 1) * entry_bytes(call);
  require(cudaMemcpy2D(x.values, pitch, ones, size, size, x.rows, cudaMemcpyDefault), "A copy");
  free(ones);
}

#define A (void *)a.values, a.rows
#define B (void *)b.values, b.rows
#define C (void *)c.values, c.rows
#define IN_COMPLEX(f, ...) (call.type == 'c' ? cublasC##f(handle, __VA_ARGS__) : cublasZ##f(handle, __VA_ARGS__))
#define IN_REAL(f, ...) (call.type == 's' ? cublasS##f(handle, __VA_ARGS__) : cublasD##f(handle, __VA_ARGS__))
#define IN_ANY(...) (strchr("cz", call.type) ? IN_COMPLEX(__VA_ARGS__) : IN_REAL(__VA_ARGS__))

static int run(Call call, Matrix a, Matrix b, Matrix c) {
  const double doubles[] = {call.beta ? -1 : 1, 0, call.beta, 0};
  const float floats[] = {doubles[0], 0, call.beta, 0};
  const void *alpha = is_double(call) ? (void *)doubles : floats, *beta = (char *)alpha + 2 * real_bytes(call);
  const int m = c.rows, n = c.columns, k = call.other, side = call.side, uplo = call.uplo, trans = call.trans;
  if (is(call, "gemm")) return IN_ANY(gemm, trans, CUBLAS_OP_N, m, n, k, alpha, A, B, beta, C);
  if (is(call, "symm")) return IN_ANY(symm, side, uplo, m, n, alpha, A, B, beta, C);
  if (is(call, "hemm")) return IN_COMPLEX(hemm, side, uplo, m, n, alpha, A, B, beta, C);
  if (is(call, "syrk")) return IN_ANY(syrk, uplo, trans, n, k, alpha, A, beta, C);
  if (is(call, "herk")) return IN_COMPLEX(herk, uplo, trans, n, k, alpha, A, beta, C);
  if (is(call, "syr2k")) return IN_ANY(syr2k, uplo, trans, n, k, alpha, A, B, beta, C);
  if (is(call, "her2k")) return IN_COMPLEX(her2k, uplo, trans, n, k, alpha, A, B, beta, C);
  if (is(call, "trmm")) return IN_ANY(trmm, side, uplo, trans, CUBLAS_DIAG_NON_UNIT, m, n, alpha, A, B, C);
  if (is(call, "trsm")) return IN_ANY(trsm, side, uplo, trans, CUBLAS_DIAG_NON_UNIT, m, n, alpha, A, C);
  return CUBLAS_STATUS_NOT_SUPPORTED;
}

static void print_sample(Call call, Matrix x) {
  const size_t size = real_bytes(call), step = bytes_of(call, x) / size / SAMPLES - 37;
  union {
    float floats[SAMPLES];
    double doubles[SAMPLES];
  } sample;
  require(cudaMemcpy2D(&sample, size, x.values, step * size, size, SAMPLES, cudaMemcpyDefault), "A copy");
  for (int i = 0; i < SAMPLES; i++) printf(" %.17g", is_double(call) ? sample.doubles[i] : sample.floats[i]);
}

static double timed(Call call, Matrix a, Matrix b, Matrix c, int calls) {
  fill(call, c, 2);
  const double start = after_waiting();
  for (int i = 0; i < calls; i++) require(run(call, a, b, c), call.name);
  return (after_waiting() - start) / calls;
}

static void measure(Call call) {
  const bool has_k = is(call, "gemm") || strchr(call.name, 'k'), is_wide = has_k ? call.trans : call.side;
  const int n = call.n, rows = is_wide ? call.other : n, columns = is_wide ? n : call.other;
  const Matrix a = has_k ? new_matrix(call, rows, columns, 0) : new_matrix(call, n, n, 0);
  const Matrix b = is(call, "gemm") ? new_matrix(call, call.other, n, 1) : new_matrix(call, rows, columns, 1);
  const Matrix c = has_k ? new_matrix(call, n, n, 2) : new_matrix(call, rows, columns, 2);
  if (is(call, "trsm")) set_diagonal_to_one(call, a);
  timed(call, a, b, c, 1);  // which plans
  double best = timed(call, a, b, c, 1);
  print_sample(call, c);
  const double start = after_waiting();
  for (int turn = 1; turn < TURNS || after_waiting() - start < LEAST_SECONDS; turn++)
    best = fmin(best, timed(call, a, b, c, fmin(MOST_CALLS, ceil(TURN_SECONDS / best))));
  printf(" %g\n", best);
  require(cudaFree(a.values) || cudaFree(b.values) || cudaFree(c.values), "cudaFree");
}

int main(void) {
  require(cublasCreate(&handle), "Making a handle");
  draw_values();
  for (char line[80]; fgets(line, sizeof line, stdin); fflush(stdout)) {
    Call x;
    const int fields = sscanf(line, "%c%7[^,],%d,%d,%d,%d,%d,%lf", &x.type, x.name, &x.side, &x.uplo, &x.trans, &x.n,
                              &x.other, &x.beta);
    require(fields != 8, "Reading a call");
    measure(x);
  }
  return 0;
}
