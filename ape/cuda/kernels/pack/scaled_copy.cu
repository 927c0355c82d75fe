// out = beta * c, or zeros without a `c`, at any strides. With beta = 1 it copies the bits.
//
// Parameters  ELEMENT, the type of `out`, to which `c` is cast. u16 stands for either 16-bit float, and is never
//             scaled. A complex number is scaled part by part.
#include "common/elements.cuh"
#include "common/layout.cuh"

template <class Real> DEVICE void load(Real &value, const char *from, const Layout &layout, double beta) {
  value = layout.c_type == layout.out_type ? *(const Real *)from : load_as<Real>(from, layout.c_type);
  if (beta != 1) value *= (Real)beta;
}

template <class Real> DEVICE void load(Complex<Real> &value, const char *from, const Layout &layout, double beta) {
  value = load_complex<Real>(from, layout.c_type);
  if (beta != 1) value = {value.real * (Real)beta, value.imaginary * (Real)beta};
}

extern "C" __global__ void scaled_copy(KERNEL_ARGUMENTS) {
  grid_dependency_wait();
  const i64 m = layout.a.rows, n = layout.b.rows;
  for (i64 index = (i64)blockIdx.x * blockDim.x + threadIdx.x; index < layout.matrices * m * n; index += (i64)gridDim.x * blockDim.x) {
    const i64 j = index % n, i = index / n % m, matrix = index / n / m;
    ELEMENT value = {};
    if (call.c) load(value, call.c + offset_of(layout, layout.c, matrix, i, j), layout, call.beta.real);
    *(ELEMENT *)(call.out + offset_of(layout, layout.out, matrix, i, j)) = value;
  }
}
