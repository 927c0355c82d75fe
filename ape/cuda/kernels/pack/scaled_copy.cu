// out = beta * c, or zeros without a `c`, at any strides. With beta = 1 it copies the bits.
//
// Parameters  ELEMENT, the type of `out`, to which `c` is cast. u16 stands for either 16-bit float, and is never
//             scaled. A complex number is scaled part by part, and conjugated if the arguments say so.
#include "common/elements.cuh"
#include "common/arguments.cuh"

template <class Real> DEVICE void load(Real &value, const char *from, const Args &args, double beta) {
  value = args.c_type == args.out_type ? *(const Real *)from : load_as<Real>(from, args.c_type);
  if (beta != 1) value *= (Real)beta;
}

template <class Real> DEVICE void load(Complex<Real> &value, const char *from, const Args &args, double beta) {
  value = load_complex<Real>(from, args.c_type);
  if (args.is_conjugated) value.imaginary = -value.imaginary;
  if (beta != 1) value = {value.real * (Real)beta, value.imaginary * (Real)beta};
}

extern "C" __global__ void scaled_copy(KERNEL_ARGUMENTS) {
  grid_dependency_wait();
  const i64 m = args.m, n = args.n;
  for (i64 index = (i64)blockIdx.x * blockDim.x + threadIdx.x; index < args.matrices * m * n;
       index += (i64)gridDim.x * blockDim.x) {
    const i64 j = index % n, i = index / n % m, matrix = index / n / m;
    ELEMENT value = {};
    if (call.c) load(value, call.c + offset_of(args, args.c, matrix, i, j), args, call.beta.real);
    *(ELEMENT *)(call.out + offset_of(args, args.out, matrix, i, j)) = value;
  }
}
