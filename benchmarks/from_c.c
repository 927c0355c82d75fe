// The C program that benchmarks/from_c.py compiles and runs. It prints the numbers that one row needs.
//
//   from_c speed TYPE N TRANSA   the seconds of ape and of cuBLAS, and then their errors
//   from_c host s N ...          for each N, the host's seconds in a repeated call of each, and then their errors
//   from_c first s N             the seconds from apeCreate to the first result, and its error
#include <complex.h>
#include <cublas_v2.h>
#include <cuda_runtime.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "ape.h"

enum { APE, CUBLAS };
enum { PERIOD = 4000037, SAMPLES = 64, ROUNDS = 3, HOST_ROUNDS = 9 };

static apeHandle_t ape;
static cublasHandle_t cublas;
static char type;
static int n, transa;
static size_t parts, part_bytes;
static char *values, *a, *b, *c;  // the first is on the host, and the operands repeat it

static void require(int status, const char *what) {
  if (!status) return;
  fprintf(stderr, "%s failed with status %d. %s\n", what, status, apeGetLastError());
  exit(1);
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + 1e-9 * time.tv_nsec;
}

static void wait_for_the_gpu(void) { require(cudaDeviceSynchronize(), "A kernel"); }

static double part_at(const void *x, size_t i) { return part_bytes == 4 ? ((float *)x)[i] : ((double *)x)[i]; }

// A and B lie side by side, and hold values from N(0,1).
static void allocate(void) {
  const size_t bytes = (size_t)n * n * parts * part_bytes, period = PERIOD * part_bytes;
  values = malloc(period);
  for (size_t i = 0; i < PERIOD; i++) {
    const double x = sqrt(-2 * log(1 - drand48())) * cos(2 * M_PI * drand48());
    if (part_bytes == 4)
      ((float *)values)[i] = (float)x;
    else
      ((double *)values)[i] = x;
  }
  require(cudaMalloc((void **)&a, 3 * bytes), "cudaMalloc");
  b = a + bytes;
  c = b + bytes;
  for (size_t at = 0; at < 2 * bytes; at += period)
    require(cudaMemcpy(a + at, values, 2 * bytes - at < period ? 2 * bytes - at : period, cudaMemcpyDefault), "A copy");
}

static void multiply(int who) {
  static const cuComplex one = {1, 0}, zero = {0, 0};
  static const cuDoubleComplex wide_one = {1, 0}, wide_zero = {0, 0};
  const void *alpha = part_bytes == 4 ? (void *)&one : &wide_one, *beta = part_bytes == 4 ? (void *)&zero : &wide_zero;
  void *left = a, *right = b, *out = c;
#define ARGUMENTS transa, 0, n, n, n, alpha, left, n, right, n, beta, out, n
  if (who == APE)
    require(type == 's'   ? apeSgemm(ape, ARGUMENTS)
            : type == 'd' ? apeDgemm(ape, ARGUMENTS)
            : type == 'c' ? apeCgemm(ape, ARGUMENTS)
                          : apeZgemm(ape, ARGUMENTS),
            "ape");
  else
    require(type == 's'   ? cublasSgemm(cublas, ARGUMENTS)
            : type == 'd' ? cublasDgemm(cublas, ARGUMENTS)
            : type == 'c' ? cublasCgemm(cublas, ARGUMENTS)
                          : cublasZgemm(cublas, ARGUMENTS),
            "cuBLAS");
}

static long double complex operand_at(size_t i) {
  return part_at(values, parts * i % PERIOD) + (parts == 2 ? I * part_at(values, (2 * i + 1) % PERIOD) : 0);
}

// Return the relative error of some entries, in the Frobenius norm.
static double error_of(int who) {
  require(cudaMemset(c, 0xFF, (size_t)n * n * parts * part_bytes), "cudaMemset");
  multiply(who);
  const size_t start_of_b = (b - a) / (parts * part_bytes);  // which stays where it is as n shrinks
  long double error = 0, norm = 0;
  for (size_t sample = 0; sample < SAMPLES; sample++) {
    const size_t i = sample * 7919 % n, j = (n - 1 + sample * 104729) % n;
    long double complex exact = 0;
    for (size_t l = 0; l < (size_t)n; l++) {
      const long double complex x = operand_at(transa ? l + i * n : i + l * n);
      exact += (transa == APE_OP_C ? conjl(x) : x) * operand_at(start_of_b + l + j * n);
    }
    char *found = calloc(2, part_bytes);
    require(cudaMemcpy(found, c + (i + j * n) * parts * part_bytes, parts * part_bytes, cudaMemcpyDefault), "A copy");
    error += powl(cabsl(part_at(found, 0) + I * part_at(found, 1) - exact), 2);
    norm += powl(cabsl(exact), 2);
    free(found);
  }
  return (double)sqrtl(error / norm);
}

// Return the seconds of one call among these many: the host's alone, or until the last result is there.
static double seconds_of(int who, int calls, int waits) {
  wait_for_the_gpu();
  const double start = now();
  for (int i = 0; i < calls; i++) multiply(who);
  if (waits) wait_for_the_gpu();
  return (now() - start) / calls;
}

// The two take turns of about this long, and each keeps its best.
static void race(double best[2], int rounds, double seconds, int most_calls, int waits) {
  int calls[2];
  for (int who = APE; who <= CUBLAS; who++) {
    multiply(who);
    calls[who] = (int)fmin(fmax(seconds / seconds_of(who, 1, 1), 3), most_calls);
    best[who] = INFINITY;
  }
  for (int turn = 0; turn < 2 * rounds; turn++)
    best[turn % 2] = fmin(best[turn % 2], seconds_of(turn % 2, calls[turn % 2], waits));
}

int main(int count, char **arguments) {
  require(count < 4, "Reading the arguments");
  const char *mode = arguments[1];
  type = arguments[2][0];
  parts = type == 'c' || type == 'z' ? 2 : 1;
  part_bytes = type == 's' || type == 'c' ? 4 : 8;
  n = atoi(arguments[3]);
  allocate();
  wait_for_the_gpu();
  const double start = now();
  require(apeCreate(&ape), "apeCreate");
  if (!strcmp(mode, "first")) {
    multiply(APE);
    wait_for_the_gpu();
    const double seconds = now() - start;
    printf("%g %g\n", seconds, error_of(APE));
    return 0;
  }
  require(cublasCreate(&cublas), "cublasCreate");
  double best[2];
  if (!strcmp(mode, "speed")) {
    transa = count > 4 ? atoi(arguments[4]) : 0;
    race(best, ROUNDS, 0.15, 10000, 1);
    printf("%g %g %g %g\n", best[APE], best[CUBLAS], error_of(APE), error_of(CUBLAS));
    return 0;
  }
  for (int i = 3; i < count; i++) {  // the first is the largest
    n = atoi(arguments[i]);
    race(best, HOST_ROUNDS, 0.03, 32, 0);  // so few launches fit the driver's queue
    printf("%g %g %g %g\n", best[APE], best[CUBLAS], error_of(APE), error_of(CUBLAS));
  }
  return 0;
}
