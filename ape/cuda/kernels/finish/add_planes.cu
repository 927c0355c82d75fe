// out = epilogue(the sum, in order, of the FP64 planes that a streaming kernel or dots.cu wrote).
// One thread takes one entry.
#include "common/planes.cuh"
#include "finish/store.cuh"

extern "C" __global__ void add_planes(KERNEL_ARGUMENTS) {
  grid_dependency_wait();
  const bool down = is_column_major(args.out);
  const u32 inner = down ? args.m : args.n, outer = down ? args.n : args.m;
  for (i64 index = (i64)blockIdx.x * blockDim.x + threadIdx.x; index < args.matrices * inner * outer;
       index += (i64)gridDim.x * blockDim.x) {
    const i64 line = index / inner;
    const int matrix = line / outer, i = down ? index % inner : line % outer, j = down ? line % outer : index % inner;
    double sum = 0;
    _Pragma("unroll 16") for (int plane = 0; plane < args.plane_count; ++plane) sum +=
        partial_sum(call, args, plane, matrix, i, j);
    store_entry(call, args, matrix, i, j, sum);
  }
}
