// A program that knows nothing of ape, which benchmarks/unchanged.py runs with and without it.
//
//   unchanged {gemm,lu,qr} N   prints the best time of a few calls, and a number that sums up the result
#include <cublas_v2.h>
#include <cusolverDn.h>
#include <math.h>
#include <string.h>

#include "c_programs.h"

enum { TURNS = 4 };  // of which the first warms up

static float *random_matrix(size_t count) {
  float *values = malloc(count * sizeof *values), *matrix = allocated(count * sizeof *matrix);
  uint64_t state = 1;
  for (size_t i = 0; i < count; i++) values[i] = uniform(&state);
  require(cudaMemcpy(matrix, values, count * sizeof *values, cudaMemcpyDefault), "A copy");
  free(values);
  return matrix;
}

// Return the mean logarithm of the diagonal's sizes. For either factorisation it follows from the determinant.
static double summary(const float *matrix, int n) {
  float *diagonal = malloc(n * sizeof *diagonal);
  const size_t size = sizeof *diagonal;
  require(cudaMemcpy2D(diagonal, size, matrix, (n + 1) * size, size, n, cudaMemcpyDefault), "A copy");
  double sum = 0;
  for (int i = 0; i < n; i++) sum += log(fabs(diagonal[i]));
  free(diagonal);
  return sum / n;
}

int main(int count, char **arguments) {
  require(count != 3, "Reading the arguments");
  const int n = atoi(arguments[2]), is_gemm = !strcmp(arguments[1], "gemm"), is_lu = !strcmp(arguments[1], "lu");
  const size_t entries = (size_t)n * n;
  const float *a = random_matrix(entries), one = 1, zero = 0;
  float *result = allocated(entries * sizeof *a), *tau = allocated(n * sizeof *tau);
  int *pivots = allocated(n * sizeof *pivots), *info = allocated(sizeof *info), size = 1;
  cublasHandle_t cublas;
  cusolverDnHandle_t solver;
  require(is_gemm ? (int)cublasCreate(&cublas) : (int)cusolverDnCreate(&solver), "Making a handle");
  if (!is_gemm)
    require((is_lu ? cusolverDnSgetrf_bufferSize : cusolverDnSgeqrf_bufferSize)(solver, n, n, result, n, &size),
            "Sizing");
  float *work = allocated(size * sizeof *work);
  double best = INFINITY;
  for (int turn = 0; turn < TURNS; turn++) {
    require(cudaMemcpy(result, a, entries * sizeof *a, cudaMemcpyDefault), "A copy");
    const double start = after_waiting();
    const int calls = is_gemm ? 10 : 1;
    for (int i = 0; i < calls; i++)
      require(is_gemm ? (int)cublasSgemm(cublas, CUBLAS_OP_N, CUBLAS_OP_N, n, n, n, &one, a, n, a, n, &zero, result, n)
              : is_lu ? (int)cusolverDnSgetrf(solver, n, n, result, n, work, pivots, info)
                      : (int)cusolverDnSgeqrf(solver, n, n, result, n, tau, work, size, info),
              arguments[1]);
    const double seconds = (after_waiting() - start) / calls;
    if (turn) best = fmin(best, seconds);
  }
  printf("%g %.17g\n", best, summary(result, n));
  return 0;
}
