// out = a * b, with one thread for each entry and nothing shared: the plainest baseline.
//
// Parameters  LEFT, RIGHT and RESULT, the element types. SUM is float, or u64 for integers, which wrap.
using u64 = unsigned long long;
using i64 = long long;

struct Half {
  unsigned short bits;
  __device__ Half(float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
  __device__ operator float() const {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
  }
};

struct Bfloat {
  unsigned short bits;
  __device__ Bfloat(float x) { asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
  __device__ operator float() const { return __uint_as_float((unsigned)bits << 16); }
};

template <class Element> struct Matrix {
  char *address;
  i64 row_stride, column_stride;  // in bytes
  __device__ Element &at(i64 i, i64 j) const { return *(Element *)(address + i * row_stride + j * column_stride); }
};

struct Product {
  Matrix<LEFT> a;
  Matrix<RIGHT> b;
  Matrix<RESULT> out;
  i64 m, n, k;
};

__device__ float multiply_add(float x, float y, float sum) { return fmaf(x, y, sum); }
__device__ u64 multiply_add(u64 x, u64 y, u64 sum) { return x * y + sum; }

extern "C" __global__ void naive(const Product product) {
  const i64 index = (i64)blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= product.m * product.n) return;
  const i64 i = index / product.n, j = index % product.n;
  SUM sum = 0;
  for (i64 step = 0; step < product.k; ++step) {
    sum = multiply_add((SUM)product.a.at(i, step), (SUM)product.b.at(step, j), sum);
  }
  product.out.at(i, j) = (RESULT)sum;
}
