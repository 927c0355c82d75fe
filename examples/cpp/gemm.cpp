// A program in the style of the original APE: one n by n product by each FP32 algorithm, checked in double precision.
#include <cmath>
#include <cuda_runtime.h>
#include <iostream>
#include <random>
#include <vector>

#include "ape.h"

namespace {

using Matrix = std::vector<float>;

std::mt19937 generator;

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

Matrix random_matrix(size_t n) {
  std::uniform_real_distribution<float> uniform(-1, 1);
  Matrix x(n * n);
  for (float &value : x) value = uniform(generator);
  return x;
}

float *on_device(const Matrix &x) {
  float *copy;
  check(cudaMalloc(&copy, x.size() * sizeof(float)));
  check(cudaMemcpy(copy, x.data(), x.size() * sizeof(float), cudaMemcpyHostToDevice));
  return copy;
}

double sampled_error(const Matrix &a, const Matrix &b, const Matrix &c, size_t n) {
  double errors = 0, values = 0;
  for (int sample = 0; sample < 256; sample++) {
    const size_t i = generator() % n, j = generator() % n;
    double exact = 0;
    for (size_t l = 0; l < n; l++) exact += double(a[i + l * n]) * b[l + j * n];
    errors += std::pow(c[i + j * n] - exact, 2);
    values += std::pow(exact, 2);
  }
  return std::sqrt(errors / values);
}

bool is_accurate(int n, ape::ApeAlgo algo) {
  Matrix a = random_matrix(n), b = random_matrix(n), c = random_matrix(n);
  float *A = on_device(a), *B = on_device(b), *C = on_device(c);

  const float alpha = 1, beta = 0;
  ape::apeGemmFP32(ape::APE_TRANS_N, ape::APE_TRANS_N, n, n, n, &alpha, A, n, B, n, &beta, C, n, algo);
  check(cudaDeviceSynchronize());
  check(cudaMemcpy(c.data(), C, c.size() * sizeof(float), cudaMemcpyDeviceToHost));
  for (float *x : {A, B, C}) check(cudaFree(x));

  const double error = sampled_error(a, b, c, n);
  std::cout << ape::getApeAlgoName(algo) << ": relative error " << error << "\n";
  return error < 1e-5;
}

}  // namespace

int main(int argc, char **argv) try {
  const int n = argc > 1 ? std::atoi(argv[1]) : 4096;
  if (n < 1) throw std::invalid_argument("n must be a positive integer");

  ape::apeInit();
  bool has_passed = true;
  for (ape::ApeAlgo algo : {ape::APE_ALGO_AUTO, ape::APE_ALGO_AUTO_STRICT, ape::APE_ALGO_CUBLAS, ape::APE_ALGO_FP32F,
                            ape::APE_ALGO_FP32B, ape::APE_ALGO_FP32T})
    has_passed &= is_accurate(n, algo);
  return has_passed ? 0 : 1;
} catch (const ape::ApeError &error) {
  std::cerr << "ape: " << error.what() << "\n";
  return 1;
} catch (const std::exception &error) {
  std::cerr << "gemm: " << error.what() << "\n";
  return 1;
}
