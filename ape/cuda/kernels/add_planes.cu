// out = epilogue(the sum, in order, of the FP64 planes that streamed.cu wrote). One thread takes one entry.
#include "epilogue.cuh"

extern "C" __global__ void add_planes(KERNEL_ARGUMENTS) {
  await_predecessor();
  const i64 m = layout.a.rows, n = layout.b.rows;
  for (i64 index = (i64)blockIdx.x * blockDim.x + threadIdx.x; index < layout.matrices * m * n; index += (i64)gridDim.x * blockDim.x) {
    const i64 j = index % n, i = index / n % m, matrix = index / n / m;
    double sum = 0;
    _Pragma("unroll 16") for (int plane = 0; plane < layout.plane_count; ++plane) sum += *in_plane<double>(call, layout, plane, matrix, i, j);
    store_entry(call, layout, matrix, i, j, sum);
  }
}
