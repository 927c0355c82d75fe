/* Multiply two n by n float matrices with apeSgemm, and check a sample of the entries in double precision. */
#include <ape.h>
#include <cuda_runtime_api.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static void fail(const char *who, const char *why) {
  fprintf(stderr, "%s: %s\n", who, why);
  exit(1);
}

static void check_ape(apeStatus_t status) {
  if (status != APE_STATUS_SUCCESS) fail("ape", apeGetLastError());
}

static void check_cuda(cudaError_t status) {
  if (status != cudaSuccess) fail("CUDA", cudaGetErrorString(status));
}

static float *random_matrix(int64_t n) {
  float *x = calloc(n * n, sizeof(float));
  if (!x) fail("gemm", "the host is out of memory");
  for (int64_t i = 0; i < n * n; i++) x[i] = (float)(2.0 * rand() / RAND_MAX - 1);
  return x;
}

static float *on_device(const float *x, size_t bytes) {
  void *copy;
  check_cuda(cudaMalloc(&copy, bytes));
  check_cuda(cudaMemcpy(copy, x, bytes, cudaMemcpyHostToDevice));
  return copy;
}

static double sampled_error(const float *a, const float *b, const float *c, int64_t n) {
  double errors = 0, values = 0;
  for (int sample = 0; sample < 256; sample++) {
    const int64_t i = rand() % n, j = rand() % n;
    double exact = 0;
    for (int64_t l = 0; l < n; l++) exact += (double)a[i + l * n] * b[l + j * n];
    errors += pow(c[i + j * n] - exact, 2);
    values += pow(exact, 2);
  }
  return sqrt(errors / values);
}

int main(int argc, char **argv) {
  const int64_t n = argc > 1 ? atoi(argv[1]) : 4096;
  if (n < 1) fail("gemm", "n must be a positive integer");

  apeHandle_t handle;
  check_ape(apeCreate(&handle));

  const size_t bytes = sizeof(float) * n * n;
  float *a = random_matrix(n), *b = random_matrix(n), *c = random_matrix(n);
  float *A = on_device(a, bytes), *B = on_device(b, bytes), *C = on_device(c, bytes);

  const float alpha = 1, beta = 0;
  check_ape(apeSgemm(handle, APE_OP_N, APE_OP_N, n, n, n, &alpha, A, n, B, n, &beta, C, n));
  check_cuda(cudaDeviceSynchronize());
  check_cuda(cudaMemcpy(c, C, bytes, cudaMemcpyDeviceToHost));

  const double error = sampled_error(a, b, c, n);
  printf("apeSgemm: relative error %.1e\n", error);

  check_ape(apeDestroy(handle));
  check_cuda(cudaFree(A));
  check_cuda(cudaFree(B));
  check_cuda(cudaFree(C));
  free(a);
  free(b);
  free(c);
  return error < 1e-5 ? 0 : 1;
}
