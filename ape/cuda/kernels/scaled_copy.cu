// out = beta * c, or zeros without a `c`, at any strides. With beta = 1 it copies the bits.
//
// Parameters  ELEMENT, the type of `out`, and of `c` unless that holds integers.
#include "elements.cuh"
#include "layout.cuh"

extern "C" __global__ void scaled_copy(KERNEL_ARGUMENTS) {
  await_predecessor();
  const i64 m = layout.a.rows, n = layout.b.rows;
  for (i64 index = (i64)blockIdx.x * blockDim.x + threadIdx.x; index < layout.matrices * m * n; index += (i64)gridDim.x * blockDim.x) {
    const i64 j = index % n, i = index / n % m, matrix = index / n / m;
    ELEMENT value = call.c ? load_as<ELEMENT>(call.c + offset_of(layout, layout.c, matrix, i, j), layout.c_type) : 0;
    if (call.c && call.beta.real != 1) value *= (ELEMENT)call.beta.real;
    *(ELEMENT *)(call.out + offset_of(layout, layout.out, matrix, i, j)) = value;
  }
}
